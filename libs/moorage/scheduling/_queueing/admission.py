"""Whether a job's queue lets it be placed now, and if not, the reason that its pods show."""

from collections.abc import Sequence

from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.model.quantities import Resources
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._queueing.nominator import Nominator
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._queueing.signatures import BEHIND
from moorage.scheduling._quota.devices import OVER_LIMIT
from moorage.scheduling._quota.limits import Excess
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.tree import QueueInfo
from moorage.scheduling._results import QUEUES, Unplaced, Verdicts


class Admission:
    def __init__(self, quotas: Quotas, queue: SchedulingQueue, nominator: Nominator, placer: Placer) -> None:
        self._quotas, self._queue, self._nominator, self._placer = quotas, queue, nominator, placer

    def refusal(self, pods: Sequence[Pod], least: int = 1, bound: Sequence[Pod] = ()) -> Unplaced | None:
        """Why no `least` of these pods can be admitted. `bound` are the other members of their gang."""
        quotas = self._quotas
        if not quotas.objects:
            return None
        leaves = {quotas.leaf_of(each): each for each in (*bound, *pods)}
        if len(leaves) > 1:
            where = [f"{pod.ref.name} in {f'the {leaf}' if leaf else 'none'}" for leaf, pod in leaves.items()]
            message = f"A gang must be in one queue, but it has {where[0]} and {where[1]}."
            return Unplaced.because(PendingReason.INVALID, message, QUEUES)
        if (leaf := next(iter(leaves))) is None:
            return None
        if earlier := self.earlier_job(leaf, pods):
            message = f"The {leaf} is first in, first out, and an earlier job waits: {earlier.ref}."
            return Unplaced.because(PendingReason.QUOTA, message)._replace(signature=BEHIND)
        if not (leaf.limited or quotas.tree.guaranteed or pods[0].protected):
            return None
        demand = quotas.demand(pods, least)
        excess = quotas.excess(leaf, demand, protected=all(each.protected for each in pods))
        if excess is None or (excess.is_at_root and not self._may_have_room(pods[0], excess)):
            return None
        return Unplaced.because(PendingReason.QUOTA, f"{excess}.")._replace(over_limit=True)

    def earlier_job(self, leaf: QueueInfo, pods: Sequence[Pod]) -> Pod | None:
        """In a queue that passes no job over, a pod of a job that waits ahead of these and has no victims yet."""
        own, queue = {each.ref.uid for each in pods}, self._queue
        for other in queue.waiting_in(leaf.key) if leaf.spec.fifo else ():
            if not all(queue.goes_before(other.ref.uid, uid) for uid in own):
                break
            nomination = self._nominator.of(other.ref.uid)
            if not (nomination and nomination.evicts):
                return other
        return None

    def fits_leaf(self, leaf: QueueInfo, demand: Resources) -> bool:
        """Whether the leaf's own limit admits the demand, whatever those above it say."""
        used = self._quotas.usage.tallies[leaf].used
        return all(used[each] + demand[each] <= limit for each, limit in leaf.spec.limit.items() if demand.get(each))

    def relabelled(self, verdicts: Verdicts) -> Verdicts:
        """A pod that some node would take but for a limit waits for quota, and is no reason to add nodes."""
        changed = {id(each): _by_quota(each) for each in verdicts.values() if isinstance(each, Unplaced)}
        return {uid: changed.get(id(each), each) for uid, each in verdicts.items()}

    def _may_have_room(self, pod: Pod, excess: Excess) -> bool:
        """Whether it is only other queues' guarantees that are in the way, and not a lack of nodes."""
        quotas = self._quotas
        if quotas.usage.tallies[excess.queue].used[excess.resource] + excess.rise > excess.limit:
            return False
        with quotas.enforcing(limits=False):
            return self._placer.refusing_plugins(pod, None) is None


def _by_quota(refusal: Unplaced) -> Unplaced:
    if not (refusal.condition.lacks_room and any(each.reason == OVER_LIMIT for each in refusal.groups)):
        return refusal
    return refusal._replace(condition=Condition.of(PendingReason.QUOTA, refusal.condition.message), over_limit=True)
