"""The cluster at one point of the log, and moving it through time."""

import asyncio
from contextlib import aclosing

from msgspec.structs import replace

from moorage.auditor._journal import Journal, Traffic
from moorage.auditor.picture.cluster import Cluster
from moorage.auditor.picture.traffic import LIFETIME_MS, TrafficBook
from moorage.events.base import Event
from moorage.events.control import PlannerStarted
from moorage.events.facts import NODES, Deleted, Identity, Seen
from moorage.events.nodes import TrafficReported
from moorage.events.objects import QueueSeen
from moorage.events.records import Record
from moorage.events.subjects import pattern
from moorage.events.view import View
from moorage.history.inquiry import config_at
from moorage.history.moments import END, Moment
from moorage.history.sources import Source
from moorage.history.state import base_for, locate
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
        self.journal = Journal(view.sequence)
        self._traffic: dict[str, Traffic] = {}
        self._due: dict[Identity, Seen | Deleted] = {}
        self._is_moving = False
        self._queue_names: set[Identity] = set()

    @classmethod
    async def load(cls, source: Source, moment: Moment = END) -> "Scene":
        sequence = await locate(source, moment)
        view = await asyncio.to_thread(View, source.id, await base_for(source, sequence))
        config, base = await config_at(source, sequence) or PlannerConfig(), view.sequence
        scene = cls(view, config.zone_attributes, await _time_of(source, sequence))
        scene._config = config
        since = Moment(time_ms=(await _time_of(source, base) or scene.time_ms) - LIFETIME_MS)
        async for record in source.between(pattern(TrafficReported), since, Moment(sequence=base)):
            if isinstance(report := record.event, TrafficReported) and record.origin and record.origin.log == source.id:
                scene._traffic[report.node] = Traffic(report.node, report, record.time_ms)
        async for record in source.read(after=base, until=sequence):
            scene._take(record)
        await scene._index()
        scene._index_traffic()
        return scene

    @property
    def doubt(self) -> str:
        """Why the scene may be wrong. Empty if the view is complete."""
        listing = "the watcher has not yet listed everything" if self.view.facts.unlisted else ""
        return self.view.too_new or self.view.fault or listing

    @property
    def is_rewound(self) -> bool:
        return self._is_moving or self.view.sequence < self.journal.last

    async def apply(self, record: Record) -> None:
        """Takes in the next record. The scene must be at the end of its journal."""
        self.time_ms = record.time_ms
        for event in self._take(record):
            if isinstance(event, PlannerStarted):
                await self._configure(event.config)
            elif isinstance(event, TrafficReported):
                self.cluster.traffic.record(event, record.time_ms)
            else:
                await self._show(event)

    async def move(self, source: Source, sequence: int) -> None:
        """Goes to a sequence from `journal.first` on: by the journal as far as that reaches, and then by the log.

        A move within the journal may be cancelled; the next one finishes its work.
        """
        if (reached := min(sequence, self.journal.last)) != self.view.sequence:
            self.time_ms, self.view.sequence = await _time_of(source, reached), reached
            for state in self.journal.move_to(reached):
                if isinstance(state, Traffic):
                    self._traffic[state.node] = state
                else:
                    self._due[state.identity()] = state
            self._is_moving = True
        while self._due:
            for news in self.view.facts.apply(self._due.popitem()[1]):
                await self._show(news)
            if len(self._due) % _FACTS_PER_TURN == 0:
                await asyncio.sleep(0)
        if self._is_moving:
            self._index_traffic()
            self._is_moving = False
        if sequence > reached:
            async for record in source.read(after=reached, until=sequence):
                await self.apply(record)
        await self.tidy()

    def queues(self) -> list[QueueState]:
        return self._queues.states() if self._queues and self._queue_names else []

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
        self._queue_names = {fact.identity() for fact in self.view.facts if isinstance(fact, QueueSeen)}
        if self._queue_names:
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

    def _take(self, record: Record) -> list[Event]:
        """Applies a record to the view, notes in the journal how to undo it, and returns what is new."""
        event, doubt = record.event, self.doubt
        before = self.view.facts.get(event.identity()) if isinstance(event, Seen | Deleted) else None
        news = self.view.apply(record)
        self.journal.last = record.sequence
        if doubt or self.doubt or isinstance(event, PlannerStarted):
            self.journal.start_over(record.sequence)
        elif news and isinstance(event, Seen):
            self.journal.add(record.sequence, before or event.deletion(), event)
        elif before and news and isinstance(event, Deleted):
            self.journal.add(record.sequence, before, event)
        if news and isinstance(event, TrafficReported):
            now = Traffic(event.node, event, record.time_ms)
            self.journal.add(record.sequence, self._traffic.get(event.node) or Traffic(event.node), now)
            self._traffic[event.node] = now
        return news

    async def _show(self, event: Event) -> None:
        if isinstance(event, QueueSeen):
            self._queue_names.add(event.identity())
        elif isinstance(event, Deleted):
            self._queue_names.discard(event.identity())
        if isinstance(event, QueueSeen) and not self._queues:
            await self._index_queues()
        else:
            self.cluster.apply(event)
            if self._queues:
                self._queues.apply(event)

    def _index_traffic(self) -> None:
        self.cluster.traffic = TrafficBook()
        for node, report, time_ms in sorted(self._traffic.values(), key=lambda each: each.time_ms):
            if report and self.view.facts.get((NODES, node)):
                self.cluster.traffic.record(report, time_ms)


async def _tidy(cluster: Cluster) -> None:
    while cluster.tidy(_NODES_PER_TURN):  # noqa: ASYNC110  # it works, and does not wait
        await asyncio.sleep(0)


async def _time_of(source: Source, sequence: int) -> int:
    async with aclosing(source.read(after=max(sequence - 1, 0), until=sequence)) as records:
        async for record in records:
            return record.time_ms
    return 0
