"""Volcano's action enqueue: admits a PodGroup once its queue is open and can promise it its `minResources`.

A promise keeps no room. It only holds back other groups, so that the first pods of many, such as Spark's drivers, do
not fill the cluster and then wait for the rest.
"""

from collections import Counter
from collections.abc import Callable

from moorage.model.gangs import GroupApi, PodGroup
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.model.quantities import describe_amount
from moorage.scheduling._gangs.status import serves_podless
from moorage.scheduling._handle import Handle
from moorage.scheduling._quota.tree import QueueInfo
from moorage.scheduling._results import QUEUES, Unplaced, gang_topic

_Promises = dict[QueueInfo | None, Counter[str]]
"""By queue, or None for the groups in none, what its admitted groups do not yet use of their `minResources`."""


class Enqueuer:
    def __init__(self, handle: Handle) -> None:
        self.admitted: set[str] = set()
        """The gangs that have been admitted, and whose status does not show it yet."""
        self.review: Callable[[str], None] = lambda _gang: None
        """Called with each gang whose admission may have changed."""
        self._handle, self._quotas = handle, handle.quotas
        self._pending: dict[str, PodGroup] = {}
        self._with_minimum: dict[str, PodGroup] = {}
        self._promised: _Promises | None = None

    @property
    def has_waiting(self) -> bool:
        return bool(self._pending) and not self._pending.keys().isdisjoint(self._with_minimum.keys())

    def record(self, gang: str, group: PodGroup | None) -> None:
        self._pending.pop(gang, None)
        self._with_minimum.pop(gang, None)
        if group and group.status.phase in ("", "Pending"):
            self._pending[gang] = group
        else:
            self.admitted.discard(gang)
        if group and group.min_resources:
            self._with_minimum[gang] = group

    def review_pending(self) -> None:
        for gang in sorted(self._pending):
            self.review(gang)

    def is_admitted(self, group: PodGroup) -> bool:
        if (
            group.gang not in self._pending
            or group.gang in self.admitted
            or self._handle.gangs.members(group.gang).bound
        ):
            return True
        return not (group.min_resources or _is_shut(self._queue_of(group)))

    def pool_of(self, group: PodGroup) -> str | None:
        """The pool whose planner admits the group, if its queue decides that."""
        queue = self._queue_of(group) if group.api is GroupApi.VOLCANO else None
        return queue.pool if queue and queue.exists and not queue.is_shared else None

    def refusal(self, pod: Pod) -> Unplaced | None:
        """Why the pod must wait for its PodGroup."""
        is_volcanos = pod.gang and pod.gang.api is GroupApi.VOLCANO
        if not (is_volcanos and (group := self._with_minimum.get(pod.gang_name))) or self.is_admitted(group):
            return None
        return Unplaced(self.why_pending(group), awaits=(gang_topic(group.gang), QUEUES))

    def why_pending(self, group: PodGroup) -> Condition:
        """Why a group is not admitted."""
        if not group.min_resources or (not self._handle.gangs.members(group.gang) and _is_shut(self._queue_of(group))):
            queue = self._queue_of(group)
            why = (queue and (queue.closed or queue.problem)) or f"The {queue} is a parent of other queues"
            return Condition.of(PendingReason.QUOTA, f"{why}.")
        if self._promised is None:
            self._promised = self._promises()
        why = self._why_not(group, self._promised) or "it has yet to be admitted"
        return Condition.of(PendingReason.QUOTA, f"The PodGroup {group.gang} waits for its minResources: {why}.")

    def begin_step(self) -> None:
        self._promised = None

    def work(self) -> None:
        """Admits the waiting groups that fit, oldest first."""
        groups = (self._with_minimum[gang] for gang in self._pending.keys() & self._with_minimum.keys())
        waiting = sorted((g for g in groups if not self.is_admitted(g)), key=lambda each: (each.created, each.gang))
        promises = self._promises() if waiting else {}
        for group in waiting:
            if self._is_ours(group) and not (_is_shut(self._queue_of(group)) or self._why_not(group, promises)):
                self.admitted.add(group.gang)
                self._promise(group, promises)
                self.review(group.gang)

    def _queue_of(self, group: PodGroup) -> QueueInfo | None:
        """That of its pods, who may be in one by their labels. Without any, the one that they would be in."""
        members = self._handle.gangs.members(group.gang)
        return self._quotas.membership.queue_of(members[0]) if members else self._quotas.queue_of_group(group)

    def _is_ours(self, group: PodGroup) -> bool:
        config, ownership, members = self._handle.config, self._handle.ownership, self._handle.gangs.members(group.gang)
        if members:
            return ownership.owns_bound(members[0]) if members[0].node else ownership.owns_pending(members[0])
        if not serves_podless(group, config, self._handle.gangs.owners_schedulers(group)):
            return False
        pool = self.pool_of(group)
        return pool == config.pool if pool else ownership.owns_node("")

    def _promises(self) -> _Promises:
        promises: _Promises = {}
        for gang, group in self._with_minimum.items():
            members = self._handle.gangs.members(gang)
            is_over = group.status.phase == "Completed" or (members and members.finished == len(members))
            if not is_over and self.is_admitted(group) and self._is_ours(group):
                self._promise(group, promises)
        return promises

    def _promise(self, group: PodGroup, promises: _Promises) -> None:
        unused = Counter(group.min_resources) - self._quotas.usage.by_gang.get(group.gang, Counter())
        for level in _levels(self._queue_of(group)):
            promises.setdefault(level, Counter()).update(unused)

    def _why_not(self, group: PodGroup, promises: _Promises) -> str:
        quotas = self._quotas
        for level in _levels(self._queue_of(group)):
            for resource, amount in sorted(group.min_resources.items()):
                most = quotas.capacity(resource)  # pods in no queue are taken off it already
                most = min(most, level.spec.limit.get(resource, most)) if level else most
                used = quotas.usage.tallies[level].used[resource] if level else 0
                if (taken := used + promises.get(level, Counter())[resource]) + amount > most:
                    needs, has, gone = (describe_amount(resource, each) for each in (amount, most, taken))
                    where = f"the {level} can have {has}" if level else f"the cluster has {has} left"
                    return f"it needs {needs} of {resource}, {where}, and {gone} is in use or promised to other groups"
        return ""


def _levels(queue: QueueInfo | None) -> tuple[QueueInfo | None, ...]:
    return queue.path if queue and queue.path else (None,)


def _is_shut(queue: QueueInfo | None) -> bool:
    return queue is not None and bool(queue.closed or queue.problem or not queue.is_leaf)
