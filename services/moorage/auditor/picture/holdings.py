"""The pods and devices on each node, and who holds the devices, updated one fact at a time."""

from collections.abc import Collection, Sequence

from moorage.dra.inventory import Inventory
from moorage.dra.pools import Pool, PoolId, Unit
from moorage.events import facts
from moorage.events.base import Event
from moorage.model.claims import Claim
from moorage.model.nodes import Node, Topology
from moorage.model.pods import Pod


class Holdings:
    def __init__(self, zone_attributes: Sequence[str]) -> None:
        self.nodes: dict[str, Node] = {}
        self.topologies: dict[str, Topology] = {}
        self._pods: dict[str, dict[str, Pod]] = {}
        self._inventory = Inventory(zone_attributes)
        self._pools: dict[str, set[PoolId]] = {}
        self._claims: dict[str, Claim] = {}

    def pods_on(self, node: str) -> Collection[Pod]:
        return self._pods.get(node, {}).values()

    def devices_on(self, node: str) -> list[tuple[Unit, list[Claim]]]:
        """The devices that are attached to a node, each with the claims that hold it."""
        found = []
        for pool_id in sorted(self._pools.get(node, ())):
            holders: dict[str, dict[str, Claim]] = {}
            for claim, results in self._inventory.usage.get(pool_id, {}).items():
                for result in results:
                    holders.setdefault(result.device, {})[claim] = self._claims[claim]
            units = (unit for unit in self._inventory.pools[pool_id].units if unit.reach.node == node)
            found += [(unit, list(holders.get(unit.device.name, {}).values())) for unit in units]
        return found

    def set_pod(self, node: str, uid: str, pod: Pod | None) -> None:
        if pod:
            self._pods.setdefault(node, {})[uid] = pod
        elif self._pods.get(node, {}).pop(uid, None) and not self._pods[node]:
            del self._pods[node]

    def apply(self, fact: Event) -> set[str]:
        """Takes in any fact but a pod's, and returns the nodes that it affects."""
        changed = self._note(self._inventory.record(fact))
        match fact:
            case facts.NodeSeen(node):
                self.nodes[node.name] = node
                changed.add(node.name)
            case facts.NodeDeleted(name):
                self.nodes.pop(name, None)
                changed.add(name)
            case facts.TopologySeen(topology):
                self.topologies[topology.node] = topology
                changed.add(topology.node)
            case facts.TopologyDeleted(name):
                self.topologies.pop(name, None)
                changed.add(name)
            case facts.ClaimSeen(claim):
                changed |= self._set_claim(str(claim.ref), claim)
            case facts.ClaimDeleted(ref):
                changed |= self._set_claim(str(ref), None)
        return changed

    def _set_claim(self, name: str, claim: Claim | None) -> set[str]:
        before = self._inventory.held_by(name)
        self._claims.pop(name, None)
        self._claims |= {name: claim} if claim and claim.allocation else {}
        self._inventory.set_held(name, claim.allocation.results if claim and claim.allocation else ())
        units = map(self._inventory.unit, before + self._inventory.held_by(name))
        return {unit.reach.node for unit in units if unit}

    def _note(self, pools: list[Pool]) -> set[str]:
        """Updates which pools each node has, and returns the nodes affected.

        `pools` holds the changed pools, in both their old and new forms.
        """
        for pool in pools:
            current = self._inventory.pools.get(pool.id)
            for node in pool.nodes:
                others = self._pools.pop(node, set()) - {pool.id}
                if now := others | {pool.id} if current and node in current.nodes else others:
                    self._pools[node] = now
        return {node for pool in pools for node in pool.nodes}
