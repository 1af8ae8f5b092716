"""Batches work under load (a "rush"), by holding it to a common tick (a "beat"). At other times it delays nothing.

A message that travels alone wakes nats-server and every reader of the log, and that costs more than handling it.
"""

import asyncio
import time
from collections.abc import Callable

BEAT_SECONDS = 0.02
_CALM_PER_SECOND = 200
_BURST = 50
"""How many items may come at once, above the calm rate, before batching starts."""


class Pace:
    """A leaky bucket that detects a high rate of work, and then makes its callers wait for a common tick."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._drained_at = 0.0
        """When the bucket, which leaks at `_CALM_PER_SECOND`, will be empty."""

    @property
    def in_rush(self) -> bool:
        return self._drained_at - self._clock() > _BURST / _CALM_PER_SECOND

    def count(self, items: int = 1) -> None:
        now = self._clock()
        filled = max(self._drained_at, now) + items / _CALM_PER_SECOND
        self._drained_at = min(filled, now + 2 * _BURST / _CALM_PER_SECOND)

    async def keep(self, items: int = 1) -> None:
        """Counts the items. Under load it then waits for the next tick, which is the same for all callers."""
        self.count(items)
        if self.in_rush:
            await asyncio.sleep(BEAT_SECONDS - self._clock() % BEAT_SECONDS)
