"""The action defragment: moves pods that opt in to other free room, so that a waiting job fits."""

from collections import Counter

from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Action, Attempt
from moorage.scheduling._actions.preemptor import Preemptor, may_evict
from moorage.scheduling._preemption.moving import Movable, MoveSearch


class Defragment(Action):
    """It comes before reclaim and preempt, since a moved pod loses only its progress, and not its room."""

    def run(self, attempt: Attempt) -> bool:
        earlier = attempt.nomination
        is_under_way = earlier is not None and earlier.moves
        if not (is_under_way or self.applies_to(attempt.pod)) or (earlier and earlier.evicts and not is_under_way):
            return False
        preemptor = Preemptor(self.handle, self.prebind, attempt)
        if not preemptor.job.pods:
            return False
        is_admitted = not any(each.over_limit for each in attempt.short_of_room.values())
        if not (is_under_way or (is_admitted and self._has_room_in_all(preemptor.job.minimum))):
            return False
        attempt.why_not_evict = self.handle.limiter.why_not_evict
        if preemptor.make_room(Movable, search=MoveSearch):
            attempt.is_postponed = False
            return True
        attempt.is_postponed |= bool(attempt.why_not_evict or attempt.victims_next)
        return False

    def applies_to(self, pod: Pod) -> bool:
        handle = self.handle
        has_movable = handle.ledger.movable or handle.quotas.has_movable
        return bool(has_movable) and handle.config.defragmentation and may_evict(pod, handle.config)

    def could_start(self, pod: Pod, node: str) -> bool:
        return self.could_start_anywhere(pod)

    def could_start_anywhere(self, pod: Pod) -> bool:
        """Room that frees on any node may be the place that a moved pod has lacked."""
        return self._has_room_in_all([pod])

    def _has_room_in_all(self, pods: list[Pod]) -> bool:
        """Moves free nothing in sum, which rules them out cheaply on a full cluster."""
        table, inventory = self.handle.ledger.table, self.handle.ledger.claims.inventory
        rows, requests = table.exists.nonzero()[0], sum((Counter(pod.requests) for pod in pods), Counter[str]())
        counted = (name for name in requests if not inventory.class_for(name))
        return all(int(table.free(name, rows).clip(min=0).sum()) >= requests[name] for name in counted)
