"""The framework: the interface of a plugin, and the statement in which placements are tried."""
