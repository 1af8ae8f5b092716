"""The bounds on a step's work and the delays that several parts of the planner share."""

STEP_BUDGET = 64
"""How many scheduling attempts, or items of one controller, a step handles, so that facts are read between steps."""
STEP_WORK = 6_000
"""The work after which a step begins no further attempt.

The unit is one look at a node, or one pod taken out of the ledger or put back. Work is charged whether or not a cache
spared it, so that a replay cuts each step at the same place.
"""
LARGE_GANG = 64
"""A job of more pods is large: it is refused by its slots alone, and backs off by the work that its attempt took."""
RETRY_MS = 1_000
"""The first delay after a failure. It doubles up to `LONGEST_RETRY_MS`."""
LONGEST_RETRY_MS = 60_000
PATIENCE_MS = 2_000
"""How long a pod waits for something that is usually quick, such as its claim being created, before it is told."""
WRITE_WINDOW = 32
"""How many writes to the claims of large jobs are in flight at a time.

Any other claim's write waits behind these. It is also how many Bindings a job can have before they take turns.
"""
