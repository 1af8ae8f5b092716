"""The domain model, as immutable values: quantities, CPU sets, pods, nodes and placements."""
