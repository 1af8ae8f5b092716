"""Publishes the node's latest report of each kind: when it changes, and again for whoever may have missed it."""

import asyncio
from collections.abc import Callable, Hashable

from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.bus.writer import Writer
from moorage.events.base import ENFORCER
from moorage.events.nodes import Report
from moorage.runtime.tasks import wait_for
from moorage.runtime.trouble import Trouble


class Reporter:
    def __init__(self, bus: Bus, audience: Callable[[], Hashable]) -> None:
        """`audience` returns a value that changes when a registrar that has not heard the reports takes over."""
        self.latest: dict[type[Report], Report] = {}
        self.news = asyncio.Event()
        self._bus = bus
        self._audience = audience

    def note(self, report: Report) -> None:
        if report != self.latest.get(type(report)):
            self.latest[type(report)] = report
            self.news.set()

    async def run(self, trouble: Trouble, every_seconds: float) -> None:
        heard_by: Hashable = None
        published: list[Report] = []
        while True:
            await wait_for(self.news, every_seconds)
            try:
                log = await self._bus.open_log(create=False)
                reports, audience = list(self.latest.values()), (log.id, self._audience())
                await Writer(log, ENFORCER).append(
                    *(each for each in reports if audience != heard_by or each not in published)
                )
                heard_by, published = audience, reports
            except BusError as error:
                await trouble.pause(error)
                self.news.set()
