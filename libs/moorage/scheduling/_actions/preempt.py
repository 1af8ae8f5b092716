"""The action preempt: makes room for a job at the cost of pods of lower priority."""

from contextlib import suppress

from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Action, Attempt
from moorage.scheduling._actions.preemptor import Preemptor, may_evict
from moorage.scheduling._preemption.policy import EvictionPolicy
from moorage.scheduling._preemption.priority import LowerPriority, LowerPriorityNominations


class Preempt(Action):
    def run(self, attempt: Attempt) -> bool:
        preemptor = Preemptor(self.handle, self.prebind, attempt)
        if not preemptor.job.pods:
            return False
        with self.handle.ledger.without_nominees_below(preemptor.job.priority):
            policy = self._policy(attempt, preemptor.job.pods)
        has_room = policy is not None and preemptor.make_room(policy)
        was_cut_short = self.handle.queue[preemptor.job.pods[0].ref.uid][1].resume_at
        attempt.is_postponed |= bool(attempt.why_not_evict or was_cut_short)
        attempt.is_postponed &= not (has_room and policy is LowerPriority)
        return has_room

    def applies_to(self, pod: Pod) -> bool:
        return may_evict(pod, self.handle.config) and self._outranks_some(pod)

    def could_start(self, pod: Pod, node: str) -> bool:
        """Whether the pod would fit on the node without all pods of lower priority."""
        handle, info = self.handle, self.handle.ledger.nodes.get(node)
        if info and info.exists and not handle.nominator.of(pod.ref.uid):
            with suppress(Exception):  # the pod's next attempt meets the error, and reports it
                return handle.placer.fits_without(pod, info, lambda other: other.priority < pod.priority)
        return False

    def _outranks_some(self, pod: Pod) -> bool:
        if not self.handle.ledger.has_priority_below(pod.priority):
            return False
        leaf = self.handle.quotas.leaf_of(pod)
        return leaf is None or self.handle.quotas.has_lower_priority(leaf, pod.priority)

    def _policy(self, attempt: Attempt, pods: list[Pod]) -> type[EvictionPolicy] | None:
        handle, earlier = self.handle, attempt.nomination
        outranks = self._outranks_some(min(pods, key=lambda pod: pod.priority))
        if not all(may_evict(pod, handle.config) for pod in pods):
            return LowerPriorityNominations if outranks and handle.nominator else None
        if not (outranks or (earlier and earlier.evicts)):
            return None
        attempt.why_not_evict = handle.limiter.why_not_evict
        # While evictions are stopped, a search can still find room that is being freed or is kept for others.
        return None if attempt.why_not_evict and not (earlier or handle.nominator) else LowerPriority
