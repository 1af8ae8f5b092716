"""Applies a fact about a pod to all that the planner keeps for it: its hold, plan, nomination, room and queue entry."""

from msgspec.structs import replace

from moorage.events.facts import PodDeleted, PodSeen
from moorage.events.view import View
from moorage.model.pods import Pod
from moorage.scheduling._binding.dispatcher import Dispatcher
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.events import ClusterEvent, NodePoolChanged
from moorage.scheduling._cluster.holds import Hold
from moorage.scheduling._cluster.nodes import Kin
from moorage.scheduling._controllers.conflicts import Conflicts
from moorage.scheduling._controllers.fencing import Fencer
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._controllers.labels import LabelReaders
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
        dispatcher: Dispatcher,
    ) -> None:
        self._view, self._handle, self._prebind = view, handle, prebind
        self._gangs, self._fencer, self._conflicts, self._resizer = gangs, fencer, conflicts, resizer
        self._dispatcher, self._suspects = dispatcher, fencer.suspects
        self._labels = LabelReaders(handle.ledger, handle.placer.plugins, view.facts)
        handle.ledger.events.subscribe(self._on_other_pool, (NodePoolChanged,))

    def on_fact(self, fact: PodSeen | PodDeleted) -> None:
        uid, pod = (fact.pod.ref.uid, fact.pod) if isinstance(fact, PodSeen) else (fact.pod.uid, None)
        self._labels.record(fact)
        hold = self._handle.holds.get(uid)
        if hold and pod and pod.version == hold.decision.version:
            return  # the write can still succeed
        self._fencer.unfenced.discard(uid)
        if not (pod and self._takes_as_unchanged(pod, hold)):
            if plan := self._prebind.plan_of(uid):
                self._prebind.abandon(plan)
            self._handle.nominator.withdraw(uid)
            self._start_afresh(fact, uid, pod)
        if self._suspects.refresh(uid):
            self._handle.assumed.check_reservations([uid])

    def work(self) -> None:
        """Frees the room of the pods whose Bindings were all refused, and that cannot be fenced either."""
        refused, self._dispatcher.refused = self._dispatcher.refused, []
        for uid in refused:
            pod = self._view.facts.pod(uid)
            assert pod is not None
            self._start_afresh(PodSeen(pod), uid, pod)
            self._suspects.refresh(uid)

    def enqueue(self, pod: Pod, *, failed: bool = False) -> None:
        """Puts the pod in the queue if it waits for this planner, and takes it out otherwise."""
        handle = self._handle
        if handle.ownership.owns_pending(pod):
            handle.requeuer.add_or_update(pod, self._view.sequence, failed=failed)
            handle.assumed.check_reservations([pod.ref.uid])
        else:
            handle.queue.remove(pod.ref.uid)

    def _start_afresh(self, fact: PodSeen | PodDeleted, uid: str, pod: Pod | None) -> None:
        """Ends the pod's hold, and takes its room and its place in the queue from the fact."""
        handle, ledger = self._handle, self._handle.ledger
        hold, was_bound = handle.holds.end(uid), uid in ledger.bound
        if hold and hold.refused and uid in ledger.pods and handle.queue.get(uid):
            handle.requeuer.note_failed_node(uid, ledger.pods[uid].node)
        if not (pod and uid in ledger.pods and handle.ownership.owns_pending(pod) and self._gangs.is_under_way(pod)):
            ledger.record(fact)
        if was_bound and uid not in ledger.bound:
            handle.moves.on_gone(uid)
        if pod and uid in ledger.bound and not was_bound:
            self._conflicts.on_bound(pod)
        if hold and pod and pod.gang:
            self._gangs.unreviewed.add(pod.gang_name)  # its siblings may have kept their room only for its sake
        self._resizer.record(uid, pod)
        if pod:
            self.enqueue(pod, failed=bool(hold and hold.failure))
        else:
            handle.queue.remove(uid)

    def _takes_as_unchanged(self, pod: Pod, hold: Hold | None) -> bool:
        """A change that no rule reads leaves the pod its plan, nomination, backoff and placement, and wakes nobody.

        Returns whether nothing more is to be done about the fact.
        """
        uid, handle, ledger = pod.ref.uid, self._handle, self._handle.ledger
        before, entry = handle.queue.get(uid) or (ledger.bound.get(uid), None)
        if not (before and self._labels.are_alike(before, pod)) or handle.topology.tells_apart(before, pod):
            return False
        if entry is None and (hold or pod.is_resized or pod.labels == before.labels):
            return False
        if pod.labels != before.labels and (info := ledger.pods.get(uid)):
            ledger.set_pod(uid, info._replace(kin=Kin.of(pod)._replace(nominated=info.kin.nominated)))
        if entry is None:
            ledger.bound[uid] = pod
            return True
        if plan := self._prebind.plan_of(uid):
            if pod.extended_claim != before.extended_claim or uid in plan.asked:
                self._prebind.note_changed([uid])
        elif not (hold and self._is_still_in_place(uid) and self._dispatcher.renew(hold, pod)):
            if pod.labels != before.labels:
                handle.queue.put(replace(before, labels=pod.labels), entry)
            if handle.nominator.of(uid):
                handle.holds.end(uid)
                self.enqueue(pod)
            return bool(handle.nominator.of(uid))
        handle.queue.put(pod, entry)
        return True

    def _is_still_in_place(self, uid: str) -> bool:
        """Whether the pod's node is known to be ours still, and no other scheduler has taken the room."""
        if not (self._view.complete and (info := self._handle.ledger.pods.get(uid))):
            return False
        node = self._handle.ledger.nodes[info.node]
        has = node.node.allocatable
        return node.exists and not any(0 < has.get(name, 0) < node.used.get(name, 0) for name in info.requests)

    def _on_other_pool(self, event: ClusterEvent) -> None:
        """The change that another pool's planner makes to a pod is a fence, and must not be outlived."""
        nodes = self._handle.ledger.nodes
        for uid in (uid for name in event.nodes or () if name in nodes for uid in nodes[name].pods):
            self._dispatcher.forbid_renewal(uid)
