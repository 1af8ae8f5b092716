"""Follows the hierarchies and the pods that rules bind together, wakes those whom a change concerns, and warns."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moorage.events.base import Event
from moorage.events.decisions import ProblemFound, Step
from moorage.model.pools import DEFAULT_POOL
from moorage.scheduling._handle import Handle
from moorage.scheduling._hierarchies.catalog import Hierarchies
from moorage.scheduling._results import HIERARCHIES
from moorage.scheduling._topology.index import TopologyIndex


class TopologyController:
    reads = (*TopologyIndex.reads, *Hierarchies.reads)

    def __init__(self, handle: Handle) -> None:
        self.changed: set[str] = set()
        """The topics that have changed since the last step."""
        self.told: set[str] = set()
        """The problems that stand, and have been reported."""
        self._handle, self._index = handle, handle.topology

    def load(self, live: Iterable[Event]) -> None:
        """Takes in the facts that the planner starts with."""
        for fact in live:
            if not self._index.hierarchies.record(fact):
                self._index.record(fact)

    def review_all(self) -> None:
        self.changed.update([HIERARCHIES] * any(self._index.hierarchies.objects.values()))

    def on_fact(self, fact: Event) -> None:
        hierarchies, queue = self._index.hierarchies, self._handle.queue
        if isinstance(fact, TopologyIndex.reads):
            self.changed.update(filter(queue.is_awaited, self._index.record(fact)))
        elif hierarchies.record(fact) and (
            queue.is_awaited(HIERARCHIES) or self.told or any(hierarchies.objects.values())
        ):
            self.changed.add(HIERARCHIES)

    def work(self, step: Step) -> Iterator[Event | None]:
        if self.changed:
            for topic in sorted(self.changed):
                self._handle.queue.wake(topic)
            if HIERARCHIES in self.changed and self._handle.config.pool == DEFAULT_POOL:
                yield from self._report(step)
            self.changed.clear()
            yield None

    def _report(self, step: Step) -> Iterator[Event]:
        problems = {message: each for each, message in self._index.hierarchies.problems()}
        for message, each in problems.items():
            if message not in self.told:
                yield ProblemFound(step, message, "", hierarchy=replace(each, levels=(), members=(), labels={}))
        self.told.clear()
        self.told.update(problems)
