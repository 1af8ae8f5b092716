"""Assumed pods: pending pods that the ledger already counts on a node, as kube-scheduler's cache does."""

from collections.abc import Iterable

from sortedcontainers import SortedSet

from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._queueing.nominator import Nominator
from moorage.scheduling._queueing.queue import SchedulingQueue


class AssumedPods:
    def __init__(self, ledger: Ledger, queue: SchedulingQueue, nominator: Nominator) -> None:
        self.unswept: SortedSet[str] = SortedSet()
        """The uids of unplaced pods for which a claim may still be reserved. `PreBind.sweep` releases those."""
        self._ledger, self._queue, self._nominator = ledger, queue, nominator

    def pod(self, uid: str) -> Pod:
        """A pod that the ledger counts: bound, assumed, nominated, or standing in for a moved pod's replacement."""
        return self._ledger.bound.get(uid) or (self._ledger.kept.get(uid) or self._queue[uid])[0]

    def is_unplaced(self, uid: str) -> bool:
        """Whether the pod is queued and holds at most a nomination, so that no Binding for it is in flight."""
        return self._queue.get(uid) is not None and (uid not in self._ledger.pods or bool(self._nominator.of(uid)))

    def needs_no_claims(self, uid: str) -> bool:
        """Whether the pod is unplaced, and no earlier Binding for it can land either."""
        return self.is_unplaced(uid) and uid not in self._ledger.held_back.nodes_of

    def forget(self, uid: str) -> None:
        """Frees the room of an assumed pod that has no Binding in flight. A nomination is left as it is."""
        if not self._nominator.of(uid) and (before := self._ledger.set_pod(uid, None)):
            self._ledger.report_removed(before)
            self.check_reservations([uid])

    def check_reservations(self, uids: Iterable[str]) -> None:
        """Notes those of the pods that are unplaced and have claims reserved for them."""
        for uid in uids:
            if uid in self._ledger.claims.reserved and self.needs_no_claims(uid):
                self.unswept.add(uid)
