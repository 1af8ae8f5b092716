"""The cluster at one point of the log, and moving it forward."""

import asyncio
from contextlib import aclosing

from msgspec.structs import replace

from moorage.auditor.picture.cluster import Cluster
from moorage.auditor.picture.traffic import LIFETIME_MS
from moorage.events.control import PlannerStarted
from moorage.events.nodes import TrafficReported
from moorage.events.objects import QueueSeen
from moorage.events.records import Record
from moorage.events.subjects import pattern
from moorage.events.view import View
from moorage.history.inquiry import config_at
from moorage.history.moments import END, Moment
from moorage.history.sources import Source
from moorage.history.state import state_at
from moorage.model.config import PlannerConfig
from moorage.scheduling._queue_book import QueueBook
from moorage.scheduling._quota.report import QueueState

_FACTS_PER_TURN = 500
_NODES_PER_TURN = 50
"""How many facts or nodes to handle before yielding to the event loop, a few milliseconds of work.

`moorage run` has the planner on the same loop.
"""


class Scene:
    """The view and the displayed cluster at one sequence of the log."""

    def __init__(self, view: View, zone_attributes: tuple[str, ...], time_ms: int) -> None:
        self.view = view
        self.cluster = Cluster((), zone_attributes)
        self.time_ms = time_ms
        """The time of the last message that the scene has taken in."""
        self._zone_attributes = zone_attributes
        self._config = PlannerConfig(zone_attributes=zone_attributes)
        self._queues: QueueBook | None = None
        """It costs as much as a planner's ledger, so it is only kept once there is a queue."""

    @classmethod
    async def load(cls, source: Source, moment: Moment = END) -> "Scene":
        view = await state_at(source, moment)
        config = await config_at(source, view.sequence) or PlannerConfig()
        scene = cls(view, config.zone_attributes, await _time_of(source, view.sequence))
        scene._config = config
        await scene._index()
        since = Moment(time_ms=scene.time_ms - LIFETIME_MS)
        async for record in source.between(pattern(TrafficReported), since, Moment(sequence=view.sequence)):
            if record.origin and record.origin.log == source.id:
                scene._note_traffic(record)
        return scene

    @property
    def doubt(self) -> str:
        """Why the scene may be wrong. Empty if the view is complete."""
        listing = "the watcher has not yet listed everything" if self.view.facts.unlisted else ""
        return self.view.too_new or self.view.fault or listing

    async def apply(self, record: Record) -> None:
        self.time_ms = record.time_ms
        for event in self.view.apply(record):
            if isinstance(event, PlannerStarted):
                await self._configure(event.config)
            elif isinstance(event, QueueSeen) and not self._queues:
                await self._index_queues()
            elif isinstance(event, TrafficReported):
                self._note_traffic(record)
            else:
                self.cluster.apply(event)
                if self._queues:
                    self._queues.apply(event)

    def queues(self) -> list[QueueState]:
        return self._queues.states() if self._queues else []

    async def tidy(self) -> None:
        await _tidy(self.cluster)

    async def _index(self) -> None:
        cluster = Cluster((), self._zone_attributes)
        for count, fact in enumerate(self.view.facts, 1):
            cluster.apply(fact)
            if count % _FACTS_PER_TURN == 0:
                await asyncio.sleep(0)
        await _tidy(cluster)
        cluster.traffic, self.cluster = self.cluster.traffic, cluster
        await self._index_queues()

    async def _index_queues(self) -> None:
        if any(isinstance(fact, QueueSeen) for fact in self.view.facts):
            queues = QueueBook(self._config)
            for count, fact in enumerate(self.view.facts, 1):
                queues.apply(fact)
                if count % _FACTS_PER_TURN == 0:
                    await asyncio.sleep(0)
            self._queues = queues

    async def _configure(self, config: PlannerConfig) -> None:
        before, self._config = self._config, config
        if config.zone_attributes != self._zone_attributes:
            self._zone_attributes = config.zone_attributes
            await self._index()
        elif replace(config, pool=before.pool) != before:
            await self._index_queues()

    def _note_traffic(self, record: Record) -> None:
        if isinstance(record.event, TrafficReported):
            self.cluster.traffic.record(record.event, record.time_ms)


async def _tidy(cluster: Cluster) -> None:
    while cluster.tidy(_NODES_PER_TURN):  # noqa: ASYNC110  # it works, and does not wait
        await asyncio.sleep(0)


async def _time_of(source: Source, sequence: int) -> int:
    async with aclosing(source.read(after=max(sequence - 1, 0), until=sequence)) as records:
        async for record in records:
            return record.time_ms
    return 0
