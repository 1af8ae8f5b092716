"""Standing: how much a queue borrows, as a share of the cluster and for its weight. Lower goes first."""

from collections.abc import Callable, Collection, Iterable
from itertools import takewhile

from moorage.model.quantities import BILLION, PODS, Resources
from moorage.scheduling._quota.tree import QueueInfo

ONE = 1 << 256
"""A standing is a fraction, kept as a multiple of 1/ONE and rounded down.

Two fractions with denominators below 2**128 differ by more than that, so comparisons are exact.
"""


class Standings:
    def __init__(self, capacity: Callable[[str], int]) -> None:
        self._capacity = capacity

    def of(self, queue: QueueInfo, use: Resources, more: Resources | None = None) -> int:
        """The queue's standing if it had this use, and that much more."""
        spec, highest, more = queue.spec, 0, more or {}
        for resource in queue.parent.governed or {*use, *more} - {PODS}:
            borrowed = use.get(resource, 0) + more.get(resource, 0) - queue.deserved.get(resource, 0)
            if borrowed > 0 and (capacity := self._capacity(resource)):
                highest = max(highest, borrowed * ONE // (spec.shared_weight.get(resource) or capacity * spec.weight))
        return highest

    def governed(self, queue: QueueInfo, resources: Iterable[str]) -> Collection[str]:
        """Those of the resources that count in the standing of the queue and its siblings."""
        named = queue.parent.governed
        return [each for each in resources if (each in named if named else each != PODS) and self._capacity(each)]


def from_billionths(history: int) -> int:
    return history * ONE // BILLION


class Moves:
    """The queues whose standing may have changed, for several readers who each look from time to time."""

    def __init__(self) -> None:
        self.count = 0
        self._latest: dict[QueueInfo, int] = {}

    def add(self, queue: QueueInfo) -> None:
        self.count += 1
        self._latest.pop(queue, None)
        self._latest[queue] = self.count

    def since(self, count: int) -> Iterable[QueueInfo]:
        return (queue for queue, _ in takewhile(lambda each: each[1] > count, reversed(self._latest.items())))

    def clear(self) -> None:
        self._latest.clear()
