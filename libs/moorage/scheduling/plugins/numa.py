"""The pod's NUMA policy and CPU pinning, against the node's zones and rules. With devices, `devices` does this."""

from collections.abc import Hashable

from moorage.model.placements import Placement, Refusal
from moorage.model.pods import Pod
from moorage.scheduling import locality
from moorage.scheduling.asks import ask_of
from moorage.scheduling.leaning import Leaning
from moorage.scheduling.nodes import NodeState
from moorage.scheduling.plugins.base import CostlyPlugin
from moorage.scheduling.tables import Numbers, Rows


class Numa(CostlyPlugin):
    name = "numa"
    weight = 1

    def key(self, pod: Pod) -> Hashable | None:
        if (pod.numa.wants_locality or self.ledger.nodes_with_rules) and not ask_of(pod, self.ledger.claims):
            return pod.numa, tuple(pod.requests.items())
        return None

    def filter(self, pod: Pod, node: NodeState) -> Refusal | None:
        zones = locality.zones_for(pod, node)
        return zones if isinstance(zones, Refusal) else None

    def verdict(self, pod: Pod, node: NodeState) -> Refusal | int:
        zones = locality.zones_for(pod, node)
        return zones if isinstance(zones, Refusal) else locality.score(pod, node, zones)

    def ceiling(self, pod: Pod, node: NodeState) -> int:
        return locality.ceiling(pod, node)

    def ceilings(self, pod: Pod, rows: Rows) -> Numbers:
        return locality.ceilings(pod, self.ledger, rows)

    def on_allocate(self, pod: Pod, node: NodeState, placement: Placement) -> Placement:
        if ask_of(pod, self.ledger.claims):
            return placement
        return locality.grant(pod, node, _certain_zones(pod, node, self.lean(pod, node)), placement)


def _certain_zones(pod: Pod, node: NodeState, leaning: Leaning | None = None) -> locality.Zones | None:
    zones = locality.zones_for(pod, node, leaning)
    if isinstance(zones, Refusal):
        raise ValueError(f"{node.name} cannot take the pod: {zones.detail}")
    return zones
