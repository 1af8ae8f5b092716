"""Liveness and readiness. A restart cures a stuck event loop; it does not bring NATS or the API server back."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from moorage.runtime.telemetry.metrics import Observed

STUCK_SECONDS = 30.0

_READY = Observed("moorage_ready", "1 while the service works or stands by", ["component"])
_obstacles: dict[object, tuple[str, Callable[[], str]]] = {}


@contextmanager
def ready_unless(component: str, obstacle: Callable[[], str]) -> Iterator[None]:
    """Registers a service's readiness check while the block runs.

    `obstacle` returns why the service cannot work, or an empty string. It runs in another thread, so it must only read.
    """
    _obstacles[key := object()] = component, obstacle
    try:
        with _READY.read_by(lambda: {(component,): not obstacle()}):
            yield
    finally:
        del _obstacles[key]


def why_not_ready() -> str:
    """A line for each service of this process that is not ready."""
    services = list(_obstacles.values())
    lines = [f"{component}: {why}" for component, obstacle in services if (why := obstacle())]
    return "\n".join(lines) if services else "no service is running yet"


class Pulse:
    """A heartbeat on the event loop, by which another thread can tell that the loop is stuck."""

    def __init__(self, stuck_seconds: float) -> None:
        self._stuck_seconds = stuck_seconds
        self._at = time.monotonic()

    async def beat(self) -> None:
        while True:
            self._at = time.monotonic()
            await asyncio.sleep(self._stuck_seconds / 30)

    def why_not_live(self) -> str:
        silence = time.monotonic() - self._at
        return f"the event loop has not run for {silence:.0f} s" if silence > self._stuck_seconds else ""
