"""Feeds the log's facts to the follower of other schedulers, and appends its reports."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

from moorage.bus.checkpoints import latest_view
from moorage.events.base import SHADOW, Event
from moorage.events.facts import Deleted, Seen
from moorage.events.records import Record
from moorage.events.view import View
from moorage.model.config import PlannerConfig
from moorage.runtime.leadership import Term, lead
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import side_by_side
from moorage.scheduling._shadow.follower import Follower

logger = logging.getLogger("moorage.shadow")

_STEP_SECONDS = 0.25
_BATCHES_AHEAD = 16


async def run(settings: Settings, config: PlannerConfig, rack_label: str) -> None:
    """Follows the schedulers that the configuration names."""

    async def serve(term: Term) -> None:
        view, batches = await latest_view(term.log), asyncio.Queue[list[Record]](_BATCHES_AHEAD)
        shell = _Shell(view, term.started_at, lambda now_ms: Follower(view.facts, config, rack_label, now_ms))

        async def read() -> None:
            async with aclosing(term.log.follow(after=view.sequence)) as following:
                async for batch in following:
                    await batches.put(list(batch))

        async def compare() -> None:
            while True:
                batch: list[Record] = []
                with suppress(TimeoutError):
                    async with asyncio.timeout(_STEP_SECONDS):
                        batch = await batches.get()
                # In a thread, so that a large gang does not hold up the watcher on the same event loop.
                await term.writer.append(*await asyncio.to_thread(shell.take, batch))

        logger.info("writing nothing to Kubernetes; the schedulers to follow are %s", ", ".join(config.scheduler_names))
        await side_by_side(read(), compare(), term.guard(view))

    await lead(SHADOW, settings, serve)


class _Shell:
    """Keeps a follower for as long as the view is complete. What is bound during a list is not compared."""

    def __init__(self, view: View, started_at: int, new_follower: Callable[[int], Follower]) -> None:
        self._view, self._started_at, self._new_follower = view, started_at, new_follower
        self._follower: Follower | None = None
        self._clock = 0, time.monotonic()
        """The log's time at its latest message, and the local time when that was read."""

    def take(self, batch: list[Record]) -> list[Event]:
        reports: list[Event] = []
        for record in batch:
            facts = [each for each in self._view.apply(record) if isinstance(each, Seen | Deleted)]
            self._clock = record.time_ms, time.monotonic()
            if self._follower and self._view.complete:
                for fact in facts:
                    self._follower.apply(fact, record.time_ms)
            elif self._follower:
                reports, self._follower = reports + self._follower.step(record.time_ms), None
            elif self._view.complete and record.sequence >= self._started_at:
                self._follower = self._new_follower(record.time_ms)
                logger.info("following")
        now_ms = self._clock[0] + (0 if batch else int((time.monotonic() - self._clock[1]) * 1000))
        return reports + (self._follower.step(now_ms) if self._follower else [])
