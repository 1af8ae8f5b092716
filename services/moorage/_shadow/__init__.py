"""Shadow mode's service. It takes the planner's place, and writes only to the log."""
