"""Reports a lasting failure in one line, not in a traceback for every retry."""

import asyncio
import logging
import random
import time

from moorage.bus.errors import BusError
from moorage.kube.errors import KubeError
from moorage.runtime.telemetry.metrics import FAILURES

PASSING = (BusError, KubeError)
"""The errors that may be temporary, which a service survives. Any other is a defect, and ends the process."""

_REMIND_SECONDS = 60
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3.0


class Trouble:
    """Counts a service's failures, logs each distinct one at most once a minute, and backs off between retries."""

    def __init__(self, logger: logging.Logger) -> None:
        """Failures are counted for the service that the logger is named after."""
        self._logger = logger
        component = logger.name.removeprefix("moorage.").partition(".")[0]
        self._failures = {cause: FAILURES.labels(component, cause) for cause in ("nats", "kubernetes", "other")}
        self._said: dict[str, float] = {}
        self._pause = 0.0
        self._paused_at = 0.0

    def count(self, error: BaseException | None = None) -> None:
        """Counts a failure without logging it, for a caller that logs it in its own words."""
        cause = "nats" if isinstance(error, BusError) else "kubernetes" if isinstance(error, KubeError) else "other"
        self._failures[cause].inc()

    def report(self, error: Exception) -> None:
        self.count(error)
        now = time.monotonic()
        self._said = {message: at for message, at in self._said.items() if now - at < _REMIND_SECONDS}
        if str(error) not in self._said:
            self._said[str(error)] = now
            self._logger.warning("%s; trying again", error)

    async def pause(self, error: Exception) -> None:
        """Reports the error and sleeps. The pause grows each time, until the failures have stopped for a while."""
        self.report(error)
        if time.monotonic() - self._paused_at > 3 * _LONGEST_PAUSE_SECONDS:
            self._pause = 0
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        self._paused_at = time.monotonic()
        await asyncio.sleep(self._pause * random.uniform(0.5, 1))
