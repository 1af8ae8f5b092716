"""Gathers work into beats during a rush, and delays nothing otherwise.

A message that travels alone wakes nats-server and every reader of the log, and that costs more than handling it.
"""

import asyncio
import time
from collections.abc import Callable

BEAT_SECONDS = 0.02
_CALM_PER_SECOND = 200
_BURST = 50
"""So many may come at once, over that rate, before it is a rush."""


class Pace:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._drained_at = 0.0
        """When a bucket that leaks at the calm rate will be empty."""

    @property
    def in_rush(self) -> bool:
        return self._drained_at - self._clock() > _BURST / _CALM_PER_SECOND

    async def keep(self, items: int = 1) -> None:
        """Counts the items. In a rush it then waits for the next beat, which is the same for all callers."""
        now = self._clock()
        filled = max(self._drained_at, now) + items / _CALM_PER_SECOND
        self._drained_at = min(filled, now + 2 * _BURST / _CALM_PER_SECOND)
        if self.in_rush:
            await asyncio.sleep(BEAT_SECONDS - now % BEAT_SECONDS)
