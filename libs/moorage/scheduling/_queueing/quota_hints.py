"""Wakes the waiting jobs that their queue now admits, or for which it may now reclaim."""

from moorage.model.config import PlannerConfig
from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.model.quantities import Resources
from moorage.scheduling._queueing.admission import Admission
from moorage.scheduling._queueing.equivalence import EquivalenceClasses
from moorage.scheduling._queueing.nominator import Nominator
from moorage.scheduling._queueing.queue import SchedulingQueue, Stage
from moorage.scheduling._queueing.signatures import BEHIND, leaf_in
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.reclaim import has_lender, rules_of
from moorage.scheduling._quota.tree import QueueInfo
from moorage.scheduling._quota.usage import Tally
from moorage.scheduling._results import QUEUES


class QuotaHints:
    def __init__(
        self,
        config: PlannerConfig,
        quotas: Quotas,
        queue: SchedulingQueue,
        nominator: Nominator,
        admission: Admission,
        classes: EquivalenceClasses,
    ) -> None:
        self._quotas, self._queue, self._nominator, self._admission = quotas, queue, nominator, admission
        self._classes = classes
        self._blocked: dict[str, tuple[Pod, Tally, int]] = {}
        """By signature, its first pod and the queue whose limit was in its way, with that one's count of changes."""
        self._rules = rules_of(config.reclaim) if config.preemption else ()

    def after_tree_change(self) -> None:
        """Moves the pods whose queue is another now, and gives each waiting signature of a queue one attempt."""
        queue = self._queue
        for entry in list(queue):
            pod = queue[entry.uid][0]
            has_moved = entry.stage is Stage.UNSCHEDULABLE and queue.leaf_of(pod) != leaf_in(entry.shape)
            if has_moved or entry.stage is Stage.ACTIVE:
                queue.activate_pod(entry.uid)
        queue.activate(QUEUES)
        self._queue.awake.update(signature for signature, _, _ in self._sleeping())

    def wake_all(self) -> None:
        self._queue.awake.update(signature for signature, _ in self._queue.sleeping())

    def wake_admitted(self) -> None:
        """Wakes the signatures that were over a limit and no longer are, and notes those that have come to be."""
        queue, before, self._blocked, changed = self._queue, self._blocked, {}, []
        tallies = set(self._quotas.usage.tallies.values()) if before else ()
        for signature, pod in self._classes.sleeping_alone():
            known = before.get(signature)
            is_as_before = known and known[0] is pod and known[1].changes == known[2] and known[1] in tallies
            if known and is_as_before and signature in queue.over_limit:
                self._blocked[signature] = known
            else:
                changed.append((signature, pod))
        for signature, leaf, pod in self._in_queues(changed):
            if self._nominator.of(pod.ref.uid):
                refusal = queue[pod.ref.uid][1].refusal
                queue.awake.update([signature] if refusal and refusal.reason == PendingReason.QUOTA else [])
            elif not self._is_admitted(signature, leaf, pod):
                queue.set_over_limit(signature, is_over=True)
            elif signature in queue.over_limit:
                queue.set_over_limit(signature, is_over=False)
                queue.awake.add(signature)

    def wake_reclaimers(self) -> int:
        """Returns how many signatures it has looked at."""
        sleeping = [each for each in self._sleeping() if not each[0].startswith(BEHIND)] if self._rules else []
        self._queue.awake.update(signature for signature, _, pod in sleeping if self.may_reclaim(pod))
        return len(sleeping)

    def may_reclaim(self, pod: Pod) -> bool:
        """Whether a search for victims in other queues could help the waiting pod's job. It may err toward yes."""
        if not (pod.constraints.preempts and (leaf := self._quotas.leaf_of(pod))):
            return False
        if share := self._quotas.usage.shares.get(pod.ref.uid):  # room is kept for it, so it counts already
            demand = dict.fromkeys(share.amounts, 0)
        elif not self._admission.fits_leaf(leaf, demand := self._demand(pod)):
            return False
        return any(has_lender(self._quotas, leaf, demand, rule) for rule in self._rules[-1:])

    def _is_admitted(self, signature: str, leaf: QueueInfo, pod: Pod) -> bool:
        if signature.startswith(BEHIND):
            return self._admission.earlier_job(leaf, [pod]) is None
        if not (leaf.limited or self._quotas.tree.guaranteed or pod.protected):
            return True
        excess = self._quotas.excess(leaf, self._demand(pod), protected=pod.protected and not pod.gang)
        if excess and not (excess.is_at_root or pod.gang or pod.claims):
            tally = self._quotas.usage.tallies[excess.queue]
            self._blocked[signature] = pod, tally, tally.changes
        return excess is None

    def _demand(self, pod: Pod) -> Resources:
        return self._queue[pod.ref.uid][1].demand or self._quotas.demand([pod])

    def _sleeping(self) -> list[tuple[str, QueueInfo, Pod]]:
        return self._in_queues(self._queue.sleeping())

    def _in_queues(self, sleeping: list[tuple[str, Pod]]) -> list[tuple[str, QueueInfo, Pod]]:
        """Those of the signatures that are in queues, but for those that only wait for their victims to go."""
        queues, found = self._quotas.tree.queues, []
        for signature, pod in sleeping:
            nomination = self._nominator.of(pod.ref.uid)
            if (leaf := queues.get(leaf_in(signature))) and leaf.path and not (nomination and nomination.evicts):
                found.append((signature, leaf, pod))
        return found
