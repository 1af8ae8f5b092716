"""Equivalence classes: the signatures of different queues whose pods need the same room.

Room that is freed is offered to a class once, and from there to one queue at a time, in the order between queues. So it
costs about the same with a thousand waiting queues as with one.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from moorage.model.pods import Pod
from moorage.model.selectors import Requirement
from moorage.scheduling._queueing.queue import QueuedPodInfo, SchedulingQueue, Stage
from moorage.scheduling._queueing.signatures import BEHIND, NOMINEE, leaf_in
from moorage.scheduling._quota.order import Head, QueueOrder
from moorage.scheduling._quota.quotas import Quotas


class _Key(NamedTuple):
    signature: str
    priority: int
    node_groups: tuple[Requirement, ...]


class EquivalenceClass:
    def __init__(self, key: _Key, quotas: Quotas, head_of: Callable[[str], Head]) -> None:
        self.key = key
        self.members: dict[str, str] = {}
        """The signatures, by the keys of their queues."""
        self.changed: set[str] = set()
        self.order = QueueOrder(quotas, lambda leaf: head_of(self.members[leaf]) if leaf in self.members else None)


class EquivalenceClasses:
    """Only lone pods that their queues admit are in one. The classes follow from the queue, and are not saved."""

    def __init__(self, quotas: Quotas, queue: SchedulingQueue, as_head: Callable[[Pod], Head]) -> None:
        self.offered: set[str] = set()
        """The signatures that are awake on behalf of their classes."""
        self._quotas, self._queue, self._as_head = quotas, queue, as_head
        self._classes: dict[_Key, EquivalenceClass] = {}
        self._class_of: dict[str, EquivalenceClass] = {}
        self._shared: set[str] = set()
        """The signatures whose class has others too."""
        self._tree: object = None

    def sleeping_alone(self) -> list[tuple[str, Pod]]:
        """The sleeping signatures that share their class with no other, each with its first pod."""
        self._refresh()
        return self._queue.sleeping(but=self._shared) if len(self._shared) < self._queue.signature_count else []

    def shared(self) -> Iterator[tuple[EquivalenceClass, Pod]]:
        """Each class of several signatures, with a pod that stands for all."""
        self._refresh()
        for each in self._classes.values():
            if len(each.members) > 1:
                yield each, self._queue.first_pod(next(iter(each.members.values())))

    def without_limits(self) -> AbstractContextManager[None]:
        """The context in which one pod can be tried for its whole class."""
        return self._quotas.enforcing(limits=False)

    def offer(self, to: EquivalenceClass) -> None:
        """Wakes the signature whose queue goes first."""
        if uid := to.order.first(to.changed):
            self._queue.awake.add(signature := self._queue[uid][1].shape)
            self.offered.add(signature)

    def class_on_offer(self, entry: QueuedPodInfo) -> EquivalenceClass | None:
        """The class on whose behalf the pod is awake, if it is."""
        if entry.stage is not Stage.UNSCHEDULABLE or entry.shape not in self.offered:
            return None
        self._refresh()
        return self._class_of.get(entry.shape)

    def pass_on(self, to: EquivalenceClass, before: QueuedPodInfo) -> None:
        """After the attempt of a pod on offer: unless it found no room, the class's next one gets its turn."""
        queue, found = self._queue, self._queue.get(before.uid)
        is_refused = found and found[1].stage is Stage.UNSCHEDULABLE and found[1].shape == before.shape
        self.offered.discard(before.shape)
        queue.awake.discard(before.shape)
        self._refresh()
        if (not is_refused or before.shape in queue.over_limit) and (current := self._classes.get(to.key)):
            self.offer(current)

    def renew_offers(self) -> None:
        """An offer ends if its signature has gone or fallen asleep in another way. Its class then gets a new one."""
        if lapsed := self.offered - self._queue.awake:
            self.offered -= lapsed
            self._refresh()
            bases = {each.partition("@")[0] for each in lapsed}
            for each in [each for key, each in self._classes.items() if key.signature in bases]:
                self.offer(each)

    def _refresh(self) -> None:
        changed = self._queue.changed_signatures
        if self._tree is not self._quotas.tree:
            self._tree = self._quotas.tree
            changed.update(self._queue.signatures_of_queues())
        while changed:
            signature = changed.pop()
            key, before, leaf = self._key(signature), self._class_of.get(signature), leaf_in(signature)
            if before and before.key != key:
                self._leave(before, signature)
            if key:
                if key not in self._classes:
                    self._classes[key] = EquivalenceClass(key, self._quotas, self._head)
                joined = self._class_of[signature] = self._classes[key]
                joined.members[leaf] = signature
                joined.changed.add(leaf)
                if len(joined.members) > 1:
                    self._shared.update(joined.members.values() if len(joined.members) == 2 else [signature])

    def _leave(self, left: EquivalenceClass, signature: str) -> None:
        del self._class_of[signature], left.members[leaf_in(signature)]
        left.changed.add(leaf_in(signature))
        for each in (signature, *(left.members.values() if len(left.members) == 1 else ())):
            if each in self._shared:
                self._shared.remove(each)
                self._queue.unschedulable_plugins.pop(each, None)  # no hint has kept it up to date
        if not left.members:
            del self._classes[left.key]

    def _key(self, signature: str) -> _Key | None:
        queue, (own, _, name) = self._queue, signature.partition("@")
        leaf = self._quotas.tree.queues.get(name)
        if not (leaf and leaf.path and not leaf.children and queue.has_signature(signature)):
            return None
        pod = queue.first_pod(signature)
        if pod.gang or pod.has_inter_pod_constraints or own.startswith((BEHIND, NOMINEE)):
            return None
        return None if signature in queue.over_limit else _Key(own, pod.priority, leaf.spec.required_nodes)

    def _head(self, signature: str) -> Head:
        return self._as_head(self._queue.first_pod(signature))
