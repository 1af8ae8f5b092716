"""The enforcer's loops. Enforcing never waits for the bus, and a change never waits for a routine check."""

import asyncio
import logging
import time
from contextlib import closing, suppress

from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.bus.writer import Writer
from moorage.enforcer.inbox import Inbox
from moorage.enforcer.network import Network
from moorage.events.base import ENFORCER
from moorage.events.nodes import NetworkReported
from moorage.model.desired import DesiredState, NetworkReport
from moorage.model.network import describe_rate
from moorage.runtime.tasks import first_to_end, side_by_side, wait_for
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.enforcer")

_CHECKS_PER_FETCH = 2
_MOST_CHECKS_PUT_OFF = 3


class Enforcer:
    def __init__(self, node: str, nats_url: str, network: Network, check_seconds: float) -> None:
        self.reported: NetworkReported | None = None
        self._node = node
        self._network = network
        self._check_seconds = check_seconds
        self._trouble = Trouble(logger)
        self._bus = Bus(nats_url, ENFORCER, self._trouble.report)
        self._wake, self._has_report = asyncio.Event(), asyncio.Event()
        self._inbox = Inbox(self._bus, node, self._wake.set)
        self._checked_at = self._check_due_at = 0.0

    async def run(self) -> None:
        with closing(self._network.tc):
            async with self._bus:
                await side_by_side(
                    self._network.tc.watch_links(self._check_now),
                    self._inbox.run(self._trouble, _CHECKS_PER_FETCH * self._check_seconds),
                    self._enforce(),
                    self._report(),
                )

    def _check_now(self) -> None:
        self._check_due_at = 0
        self._wake.set()

    async def _enforce(self) -> None:
        """A change is applied to what is remembered of the kernel. Reading it anew, which finds drift, takes longer."""
        await self._wake.wait()  # for the watch on interfaces, without which nothing may be redirected
        applied = None
        while True:
            await wait_for(self._wake, self._check_due_at - time.monotonic())
            if (latest := self._inbox.latest) is None:
                self._check_due_at = time.monotonic() + self._check_seconds
                await self._network.tc.resume()
                continue
            overdue = time.monotonic() - self._checked_at > _MOST_CHECKS_PUT_OFF * self._check_seconds
            if time.monotonic() >= self._check_due_at and (latest is applied or overdue):
                await (self._check(latest[1]) if overdue else first_to_end(self._check(latest[1]), self._woken()))
            origin, desired = applied = self._inbox.latest or latest
            self._note(NetworkReported(self._node, (origin.epoch, origin.number), await self._network.apply(desired)))

    async def _check(self, desired: DesiredState) -> None:
        due_at, self._check_due_at = self._check_due_at, time.monotonic() + self._check_seconds
        try:
            if desired.shapes() or not self._network.tc.is_idle:
                with suppress(OSError):  # applying meets it too, and reports it
                    await self._network.tc.survey()
            self._checked_at = time.monotonic()
        except asyncio.CancelledError:
            self._check_due_at = due_at
            raise

    async def _woken(self) -> None:
        await self._wake.wait()

    def _note(self, reported: NetworkReported) -> None:
        if _said(reported.report) != (_said(self.reported.report) if self.reported else None):
            logger.log(logging.WARNING if reported.report.problems else logging.INFO, "%s", _said(reported.report))
        if reported != self.reported:
            self.reported = reported
            self._has_report.set()

    async def _report(self) -> None:
        """Once for each change, and again in a log that has been replaced."""
        published = None
        while True:
            try:
                if reported := self.reported:
                    log = await self._bus.open_log(create=False)
                    if published != (log.id, reported):
                        await Writer(log, ENFORCER).append(reported)
                        published = log.id, reported
                await wait_for(self._has_report, _CHECKS_PER_FETCH * self._check_seconds)
            except BusError as error:
                await self._trouble.pause(error)


async def fetch_desired(node: str, nats_url: str) -> DesiredState | None:
    async with Bus(nats_url, ENFORCER) as bus:
        inbox = Inbox(bus, node, lambda: None)
        await inbox.fetch()
        return inbox.latest[1] if inbox.latest else None


def _said(report: NetworkReport) -> str:
    shaped = [f"{each.direction} of {each.name} at {describe_rate(each.rate)}" for each in report.uplinks]
    head = f"network QoS is {report.state}" + f" by {report.policy}" * bool(report.policy and not report.problems)
    return "; ".join([head, *shaped, *report.problems, *report.notes])
