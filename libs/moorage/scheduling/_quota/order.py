"""The order between queues: from the root down, the child whose next job has the best claim."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sortedcontainers import SortedList

from moorage.model.quantities import Resources
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.tree import QueueInfo, Tree


class Head(NamedTuple):
    """A queue's next job."""

    age: tuple[Any, ...]
    uid: str
    demand: Resources


class Rank(NamedTuple):
    """A queue's place among its siblings, with its next job. Lower goes first."""

    borrows: bool
    minus_priority: int
    standing: int
    head: Head


def rank_of(quotas: Quotas, queue: QueueInfo, use: Resources, head: Head) -> Rank:
    standing = quotas.standings.of(queue, use, head.demand)
    return Rank(standing > 0, -queue.spec.priority, standing + quotas.history(queue), head)


class QueueOrder:
    """Keeps each queue's rank, and works out anew only those on the path of a leaf that has changed."""

    def __init__(self, quotas: Quotas, head_of: Callable[[str], Head | None]) -> None:
        """`head_of` gives the next job of a leaf, by its key."""
        self._quotas, self._head_of = quotas, head_of
        self._tree: Tree | None = None
        self._heads: dict[QueueInfo, Head | None] = {}
        self._ranks: dict[QueueInfo, Rank] = {}
        self._children: dict[QueueInfo, SortedList[Rank]] = {}

    def first(self, changed: set[str]) -> str | None:
        """The uid of the pod that goes next. `changed`, which it empties, has the leaves whose next job may be new."""
        quotas, tree, tallies = self._quotas, self._quotas.tree, self._quotas.usage.tallies
        if tree is not self._tree:
            self._tree, self._heads, self._ranks, self._children = tree, {}, {}, {}
            changed.update(tree.queues)
        for key in changed:
            if (leaf := tree.queues.get(key)) and leaf.path and not leaf.children:
                self._heads[leaf] = self._head_of(key)
                quotas.moved.add(leaf)
        changed.clear()
        stale = {each for queue in quotas.moved if queue in tallies for each in queue.path}
        quotas.moved.clear()
        for queue in sorted(stale, key=_depth, reverse=True):
            head = self._best(queue) if queue.children else self._heads.get(queue)
            if before := self._ranks.pop(queue, None):
                self._children[queue.parent].remove(before)
            if head:
                rank = self._ranks[queue] = rank_of(quotas, queue, tallies[queue].staying, head)
                if queue.parent not in self._children:
                    self._children[queue.parent] = SortedList()
                self._children[queue.parent].add(rank)
        return best.uid if (best := self._best(tree.root)) else None

    def _best(self, parent: QueueInfo) -> Head | None:
        return ranks[0].head if (ranks := self._children.get(parent)) else None


def _depth(queue: QueueInfo) -> int:
    return len(queue.path)
