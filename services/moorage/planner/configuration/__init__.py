"""The planner's configuration file: its format, its validation, and reloading it when it changes."""
