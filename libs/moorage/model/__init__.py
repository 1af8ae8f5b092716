"""The words of the field as immutable values: quantities, CPU sets, pods, nodes and placements."""
