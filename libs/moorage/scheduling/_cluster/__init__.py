"""The cluster as the planner sees it: who holds what on each node, and the events that report changes."""
