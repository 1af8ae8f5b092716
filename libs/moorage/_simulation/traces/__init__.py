"""Runs a trace of jobs through the real planner in virtual time, for `moorage simulate`.

`scenario` makes a `Trace` from a table of jobs, and `from_log` from the log. `sharing` changes its queues, `playback`
runs it, and `figures` sums up.
"""
