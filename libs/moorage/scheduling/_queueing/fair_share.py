"""Joins the scheduling queue to the order between queues."""

from collections.abc import Callable

from moorage.model.pods import Pod
from moorage.model.quantities import Resources
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._quota.order import Head, QueueOrder, rank_of
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.tree import parting


class FairShare:
    def __init__(self, quotas: Quotas, queue: SchedulingQueue, job_of: Callable[[Pod], Job]) -> None:
        self._quotas, self._queue, self._job_of = quotas, queue, job_of
        self._order = QueueOrder(quotas, self._head)
        self._gang_demands: dict[str, Resources] = {}
        self._unsettled: set[str] = set()
        """The leaves whose next job's demand depends on other objects than its pod."""
        queue.leaf_of, queue.first_of_queues = self.leaf_key, self._first

    def begin_step(self) -> None:
        self._quotas.begin_step()
        self._gang_demands.clear()
        self._queue.changed_leaves |= self._unsettled
        self._unsettled.clear()

    def leaf_key(self, pod: Pod) -> str:
        leaf = self._quotas.leaf_of(pod)
        return leaf.key if leaf and not leaf.children else ""

    def goes_before_holder(self, job: Job, holder: Pod) -> bool:
        """Whether the job comes before a pod that has room kept for it, and so counts in its queue already."""
        quotas, pod = self._quotas, job.pods[0]
        own, other = quotas.leaf_of(pod), quotas.leaf_of(holder)
        if not (own and other and (parted := parting(own, other))):
            return self._queue.goes_before(pod.ref.uid, holder.ref.uid)
        heads = self._as_head(pod, quotas.demand(job.minimum)), self._as_head(holder, {})
        tallies = quotas.usage.tallies
        ours, theirs = (rank_of(quotas, q, tallies[q].staying, head) for q, head in zip(parted, heads, strict=True))
        return ours < theirs

    def _first(self) -> str | None:
        return self._order.first(self._queue.changed_leaves) if self._quotas.has_queues else None

    def _head(self, leaf: str) -> Head | None:
        if (found := self._queue.head(leaf)) is None:
            return None
        if (pod := found[0]).gang or pod.claims:
            self._unsettled.add(leaf)
        if not pod.gang:
            return self._as_head(pod, self._quotas.demand([pod]))
        if pod.gang_name not in self._gang_demands:
            self._gang_demands[pod.gang_name] = self._quotas.demand(self._job_of(pod).minimum)
        return self._as_head(pod, self._gang_demands[pod.gang_name])

    def _as_head(self, pod: Pod, demand: Resources) -> Head:
        return Head((pod.created, self._queue[pod.ref.uid][1].arrival, pod.ref.name), pod.ref.uid, demand)
