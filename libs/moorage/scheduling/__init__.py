"""The planner, as a function of the log: ledger, queue, statement and plugins. `planner.Planner` is the way in."""

from moorage._compat import keep_old_modules

keep_old_modules(__name__)
