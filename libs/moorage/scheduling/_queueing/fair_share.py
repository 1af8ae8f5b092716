"""Joins the scheduling queue to the order between queues."""

from collections.abc import Callable

from moorage.model.pods import Pod
from moorage.model.quantities import Resources
from moorage.scheduling._cluster.events import ClaimChanged, ClusterEvent
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._queueing.equivalence import EquivalenceClasses
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._quota.demand import claim_keys
from moorage.scheduling._quota.order import Head, QueueOrder, rank_of
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.tree import parting


class FairShare:
    def __init__(self, ledger: Ledger, quotas: Quotas, queue: SchedulingQueue, job_of: Callable[[Pod], Job]) -> None:
        self._quotas, self._queue, self._job_of = quotas, queue, job_of
        self._order = QueueOrder(quotas, self._head)
        self._gang_demands: dict[str, Resources] = {}
        self._unsettled: set[str] = set()
        """The leaves whose next job is a gang, whose demand depends on all its members."""
        self._leaves_by_claim: dict[str, set[str]] = {}
        """By claim, the leaves whose next job uses it."""
        self.classes = EquivalenceClasses(quotas, queue, lambda pod: self._as_head(pod, quotas.size(pod)))
        ledger.events.subscribe(self._on_claim_changed, (ClaimChanged,))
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
        if not self._quotas.has_queues:
            return None
        self.classes.renew_offers()
        return self._order.first(self._queue.changed_leaves)

    def _on_claim_changed(self, event: ClusterEvent) -> None:
        if isinstance(event, ClaimChanged):
            self._queue.changed_leaves.update(self._leaves_by_claim.pop(event.claim, ()))

    def _head(self, leaf: str) -> Head | None:
        if (found := self._queue.head(leaf)) is None:
            return None
        if not (pod := found[0]).gang:
            for key in claim_keys(pod) if pod.claims else ():
                self._leaves_by_claim.setdefault(key, set()).add(leaf)
            return self._as_head(pod, self._quotas.size(pod))
        self._unsettled.add(leaf)
        if pod.gang_name not in self._gang_demands:
            self._gang_demands[pod.gang_name] = self._quotas.demand(self._job_of(pod).minimum)
        return self._as_head(pod, self._gang_demands[pod.gang_name])

    def _as_head(self, pod: Pod, demand: Resources) -> Head:
        return Head((pod.created, self._queue[pod.ref.uid][1].arrival, pod.ref.name), pod.ref.uid, demand)
