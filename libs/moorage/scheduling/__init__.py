"""The planner, as a function of the log: ledger, queue, statement and plugins. `planner.Planner` is the way in."""
