"""Bounds on what the nodes have free, which rule out most pods on a full cluster without a run of the filters."""

from collections.abc import Collection, Iterable

from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger


class FreeRoom:
    """It remembers what it has worked out, so it lasts only while the ledger does not change."""

    def __init__(self, ledger: Ledger, nodes: Collection[str] | None) -> None:
        """`nodes` are those that `is_exceeded_by` is about. None stands for all."""
        self._ledger, self._nodes, self._position = ledger, nodes, ledger.all_changes.position
        self._most: dict[str, int] = {}
        self._slots: dict[tuple[str, int], int] = {}

    def is_current_for(self, nodes: Collection[str] | None) -> bool:
        return self._position == self._ledger.all_changes.position and self._nodes == nodes

    def is_exceeded_by(self, pod: Pod) -> bool:
        """Whether the pod requests more of some resource than any of the nodes has free."""
        for resource, amount in self._requests(pod):
            if resource not in self._most:
                self._most[resource] = self._ledger.most_free(resource, self._nodes)
            if amount > self._most[resource]:
                return True
        return False

    def lacks_slots(self, pod: Pod, count: int) -> bool:
        """Whether the whole cluster has too little of some resource for so many such pods."""
        table = self._ledger.table
        for request in self._requests(pod):
            if request not in self._slots:
                resource, amount = request
                self._slots[request] = int(
                    (table.free(resource, table.exists.nonzero()[0]) // max(amount, 1)).clip(max=2**20).sum()
                )
            if request[1] and self._slots[request] < count:
                return True
        return False

    def _requests(self, pod: Pod) -> Iterable[tuple[str, int]]:
        """Backwards, so that extended resources, the scarcest, come early. Those that DRA may serve are left out."""
        inventory = self._ledger.claims.inventory
        requests = reversed(pod.requests.items())
        return (
            [each for each in requests if not inventory.class_for(each[0])]
            if pod.extended and inventory.classes
            else requests
        )
