"""The loop that keeps the network shaped. A change never waits for a routine check."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress

from moorage.enforcer.network import Network
from moorage.model.desired import DesiredState, NetworkReport
from moorage.runtime.tasks import first_to_end, side_by_side, wait_for

Version = tuple[int, int]

_MOST_CHECKS_PUT_OFF = 3


class Shaper:
    def __init__(
        self, network: Network, check_seconds: float, report: Callable[[Version, NetworkReport], None]
    ) -> None:
        self._network = network
        self._check_seconds = check_seconds
        self._report = report
        self._wanted: tuple[Version, DesiredState] | None = None
        self._wake, self._watching, self._is_current = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._checked_at = self._check_due_at = 0.0

    def want(self, version: Version, desired: DesiredState) -> None:
        if (version, desired) != self._wanted:
            self._wanted = version, desired
            self._is_current.clear()
            self._wake.set()

    async def caught_up(self) -> None:
        if self._wanted and self._wanted[1].shapes():
            await self._is_current.wait()

    async def run(self) -> None:
        with closing(self._network.tc):
            await side_by_side(self._network.tc.watch_links(self._check_now), self._enforce())

    def _check_now(self) -> None:
        self._check_due_at = 0
        self._watching.set()
        self._wake.set()

    async def _enforce(self) -> None:
        """Applies each desired state, and checks for drift in between.

        A change is applied against the cached kernel state, since reading that anew, which finds drift, takes longer.
        """
        await self._watching.wait()  # without the watch on interfaces, nothing may be redirected
        applied = None
        while True:
            await wait_for(self._wake, self._check_due_at - time.monotonic())
            if (wanted := self._wanted) is None:
                self._check_due_at = time.monotonic() + self._check_seconds
                await self._network.tc.resume()
                continue
            overdue = time.monotonic() - self._checked_at > _MOST_CHECKS_PUT_OFF * self._check_seconds
            if time.monotonic() >= self._check_due_at and (wanted is applied or overdue):
                await (self._check(wanted[1]) if overdue else first_to_end(self._check(wanted[1]), self._woken()))
            version, desired = applied = self._wanted or wanted
            self._report(version, await self._network.apply(desired))
            if applied is self._wanted:
                self._is_current.set()

    async def _check(self, desired: DesiredState) -> None:
        due_at, self._check_due_at = self._check_due_at, time.monotonic() + self._check_seconds
        try:
            if desired.shapes() or not self._network.tc.is_idle:
                with suppress(OSError):  # `apply` meets the same error, and reports it
                    await self._network.tc.survey()
            self._checked_at = time.monotonic()
        except asyncio.CancelledError:
            self._check_due_at = due_at
            raise

    async def _woken(self) -> None:
        await self._wake.wait()
