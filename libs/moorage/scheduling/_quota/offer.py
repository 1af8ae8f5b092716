"""What the nodes of a planner's pool offer in all, including DRA devices by class."""

from collections import Counter

from moorage.model._queues import DEVICE_CLASS
from moorage.model.quantities import BILLION
from moorage.scheduling._cluster.events import ClusterEvent, DevicesChanged, NodeChanged
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership


class Offer:
    """It sums nothing until it is first asked, and after that only what has changed."""

    def __init__(self, ledger: Ledger, ownership: Ownership) -> None:
        self._ledger, self._ownership = ledger, ownership
        self._total: Counter[str] = Counter()
        self._by_node: dict[str, dict[str, int]] = {}
        self._changed: set[str] = set()
        self._devices: dict[str, Counter[str]] = {}
        """By class, its count under "" and each of its consumable capacities."""
        ledger.events.subscribe(self._on_change, (NodeChanged, DevicesChanged))

    def of(self, resource: str) -> int:
        while self._changed:
            self._read_node(self._changed.pop())
        inventory = self._ledger.claims.inventory
        if not (inventory.classes and "/" in resource):
            return self._total[resource]
        capacity, is_class, name = resource.partition(DEVICE_CLASS)
        if is_class and name in inventory.classes:
            served = self._total[inventory.classes[name].extended_resource] if not capacity else 0
            return self._of_class(name)[capacity.removesuffix(".")] + served
        backing = inventory.class_for(resource)
        return self._total[resource] + (self._of_class(backing)[""] if backing else 0)

    def _on_change(self, event: ClusterEvent) -> None:
        if isinstance(event, NodeChanged):
            for name in event.nodes or ():
                counts = name in self._by_node or ((node := self._ledger.nodes.get(name)) and node.exists)
                (self._changed.add if counts else self._changed.discard)(name)
        else:
            self._devices.clear()

    def _read_node(self, name: str) -> None:
        node, before = self._ledger.nodes.get(name), self._by_node.pop(name, None)
        self._total.subtract(before or {})
        if node and node.exists and self._ownership.owns_node(name):
            self._by_node[name] = node.node.allocatable
            self._total.update(node.node.allocatable)
        if (before is None) == (name in self._by_node):
            self._devices.clear()

    def _of_class(self, name: str) -> Counter[str]:
        if name not in self._devices:
            inventory, found = self._ledger.claims.inventory, Counter[str]()
            units = (unit for pool in inventory.pools.values() for unit in pool.units)
            for unit in (each for each in units if not each.reach.node or each.reach.node in self._by_node):
                if unit.is_selected_by(inventory.classes[name].selectors, on_error=False):
                    found[""] += 1
                    for key, amount in zip(unit.device.capacity, unit.capacity, strict=False):
                        found[key.rpartition("/")[2]] += amount // BILLION
            self._devices[name] = found
        return self._devices[name]
