"""Shadow mode's logic: decides on other schedulers' pods in trials that are undone, and compares."""
