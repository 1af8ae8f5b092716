"""Fits the pod's NUMA policy and CPU pinning to the node's zones. For a pod with devices, `devices` does this."""

from collections.abc import Collection, Hashable

from moorage.model.placements import Placement, Refusal
from moorage.model.pods import Pod
from moorage.scheduling._alignment import locality
from moorage.scheduling._alignment.slots import slots_in_zones
from moorage.scheduling._cluster.device_requests import device_requests_of
from moorage.scheduling._cluster.events import NodeChanged, PodRemoved
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.allocation_hint import AllocationHint
from moorage.scheduling._framework.plugin import CostlyPlugin


class Numa(CostlyPlugin):
    name = "numa"
    events = (NodeChanged, PodRemoved)
    weight = 1
    by_node_class = True

    def key(self, pod: Pod) -> Hashable | None:
        if (pod.numa.wants_locality or self.ledger.nodes_with_rules) and not device_requests_of(
            pod, self.ledger.claims
        ):
            return pod.numa, tuple(pod.requests.items())
        return None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        zones = locality.zones_for(pod, node)
        return zones if isinstance(zones, Refusal) else None

    def verdict(self, pod: Pod, node: NodeInfo) -> Refusal | int:
        zones = locality.zones_for(pod, node)
        return zones if isinstance(zones, Refusal) else locality.score(pod, node, zones)

    def slots(self, pod: Pod, node: NodeInfo, leaving: Collection[str] | None) -> int:
        return slots_in_zones(pod, node, leaving)

    def ceiling(self, pod: Pod, node: NodeInfo) -> int:
        return locality.ceiling(pod, node)

    def ceilings(self, pod: Pod, rows: Rows) -> Numbers:
        return locality.ceilings(pod, self.ledger, rows)

    def on_allocate(self, pod: Pod, node: NodeInfo, placement: Placement) -> Placement:
        if device_requests_of(pod, self.ledger.claims):
            return placement
        return locality.grant(pod, node, _certain_zones(pod, node, self.lean(pod, node)), placement)


def _certain_zones(pod: Pod, node: NodeInfo, hint: AllocationHint | None = None) -> locality.Zones | None:
    zones = locality.zones_for(pod, node, hint)
    if isinstance(zones, Refusal):
        raise ValueError(f"{node.name} cannot take the pod: {zones.detail}")
    return zones
