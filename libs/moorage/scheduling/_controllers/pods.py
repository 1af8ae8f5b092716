"""Applies a fact about a pod to all that the planner keeps for it: its hold, plan, nomination, room and queue entry."""

from moorage.events.facts import PodDeleted, PodSeen
from moorage.events.view import View
from moorage.model.pods import Pod
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._controllers.conflicts import Conflicts
from moorage.scheduling._controllers.fencing import Fencer
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._controllers.resizing import Resizer
from moorage.scheduling._handle import Handle


class PodController:
    reads = (PodSeen, PodDeleted)

    def __init__(
        self,
        view: View,
        handle: Handle,
        prebind: PreBind,
        gangs: GangController,
        fencer: Fencer,
        conflicts: Conflicts,
        resizer: Resizer,
    ) -> None:
        self._view, self._handle, self._prebind = view, handle, prebind
        self._gangs, self._fencer, self._conflicts, self._resizer = gangs, fencer, conflicts, resizer

    def on_fact(self, fact: PodSeen | PodDeleted) -> None:
        uid, pod = (fact.pod.ref.uid, fact.pod) if isinstance(fact, PodSeen) else (fact.pod.uid, None)
        handle, ledger = self._handle, self._handle.ledger
        hold = handle.holds.get(uid)
        if hold and pod and pod.version == hold.decision.version:
            return  # the write can still succeed
        if self._keeps_plan(uid, pod) or self._keeps_nomination(uid, pod):
            return
        handle.holds.end(uid)
        self._fencer.unfenced.discard(uid)
        was_bound = uid in ledger.bound
        if not (pod and uid in ledger.pods and handle.ownership.owns_pending(pod) and self._gangs.is_under_way(pod)):
            ledger.record(fact)
        if pod and uid in ledger.bound and not was_bound:
            self._conflicts.on_bound(pod)
        if hold and pod and pod.gang:
            self._gangs.unreviewed.add(pod.gang_name)  # its siblings may have kept their room only for its sake
        self._resizer.record(uid, pod)
        if pod:
            self.enqueue(pod, failed=bool(hold and hold.failure))
        else:
            handle.queue.remove(uid)

    def enqueue(self, pod: Pod, *, failed: bool = False) -> None:
        """Puts the pod in the queue if it waits for this planner, and takes it out otherwise."""
        handle = self._handle
        if handle.ownership.owns_pending(pod):
            handle.requeuer.add_or_update(pod, self._view.sequence, failed=failed)
            handle.assumed.check_reservations([pod.ref.uid])
        else:
            handle.queue.remove(pod.ref.uid)

    def _keeps_plan(self, uid: str, pod: Pod | None) -> bool:
        """A plan survives Moorage's own writes to its pod. Any other change abandons it."""
        if not (plan := self._prebind.plan_of(uid)):
            return False
        before, entry = self._handle.queue[uid]
        if pod and pod.is_much_as(before):
            self._handle.queue.put(pod, entry)
            self._prebind.note_changed([uid])
            return True
        self._prebind.abandon(plan)
        return False

    def _keeps_nomination(self, uid: str, pod: Pod | None) -> bool:
        """A nomination survives Moorage's own writes to its pod. Any other change withdraws it."""
        if not self._handle.nominator.of(uid):
            return False
        if pod and pod.is_much_as(self._handle.queue[uid][0]):
            self.enqueue(pod)
            return True
        self._handle.nominator.withdraw(uid)
        return False
