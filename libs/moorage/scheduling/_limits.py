"""The bounds on a step's work and the delays that several parts of the planner share."""

STEP_BUDGET = 64
"""How many scheduling attempts, or items of one controller, a step handles, so that facts are read between steps."""
RETRY_MS = 1_000
"""The first delay after a failure. It doubles up to `LONGEST_RETRY_MS`."""
LONGEST_RETRY_MS = 60_000
PATIENCE_MS = 2_000
"""How long a pod waits for something that is usually quick, such as its claim being created, before it is told."""
