"""The order between queues: from the root down, the child whose next job has the best claim."""

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Any, NamedTuple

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
        self._heads: dict[QueueInfo, Head] = {}
        self._ranks: dict[QueueInfo, Rank] = {}
        self._children: dict[QueueInfo, list[Rank]] = {}
        """By parent, in order."""
        self._with_new_head: set[QueueInfo] = set()
        self._moves_seen = 0

    def first(self, changed: set[str]) -> str | None:
        """The uid of the pod that goes next. `changed`, which it empties, has the leaves whose next job may be new."""
        if (tree := self._quotas.tree) is not self._tree:
            self._tree, self._heads, self._ranks, self._children = tree, {}, {}, {}
            self._with_new_head.clear()
            changed.update(tree.queues)
        for key in changed:
            if (leaf := tree.queues.get(key)) and leaf.path and not leaf.children:
                self._heads.pop(leaf, None)
                if head := self._head_of(key):
                    self._heads[leaf] = head
                self._with_new_head.add(leaf)
        changed.clear()
        if len(self._heads) <= 1:
            return next((head.uid for head in self._heads.values()), None)
        self._rank_anew()
        return best.uid if (best := self._best(tree.root)) else None

    def _rank_anew(self) -> None:
        quotas, ranks, tallies = self._quotas, self._ranks, self._quotas.usage.tallies
        stale = {each for queue in quotas.moves.since(self._moves_seen) for each in queue.path if each in ranks}
        stale.update(each for leaf in self._with_new_head for each in leaf.path)
        self._moves_seen = quotas.moves.count
        self._with_new_head.clear()
        for queue in sorted(stale, key=_depth, reverse=True):
            head = self._best(queue) if queue.children else self._heads.get(queue)
            siblings = self._children.setdefault(queue.parent, [])
            if before := ranks.pop(queue, None):
                del siblings[bisect_left(siblings, before)]
            if head:
                rank = ranks[queue] = rank_of(quotas, queue, tallies[queue].staying, head)
                insort(siblings, rank)

    def _best(self, parent: QueueInfo) -> Head | None:
        return ranks[0].head if (ranks := self._children.get(parent)) else None


def _depth(queue: QueueInfo) -> int:
    return len(queue.path)
