"""Network hierarchies: how the nodes nest in racks, blocks and other domains, by each project's objects."""
