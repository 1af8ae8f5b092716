"""Refuses a node whose CPUs are all pinned or reserved: it has none for another pod, even one without requests."""

from collections.abc import Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.numa.occupancy import shared_pool
from moorage.scheduling._cluster.events import NodeChanged, PodRemoved
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import SAME_FOR_ALL_PODS, CostlyPlugin


class SharedPool(CostlyPlugin):
    name = "shared-pool"
    events = (NodeChanged, PodRemoved)
    by_node_class = True

    def key(self, pod: Pod) -> Hashable:
        return SAME_FOR_ALL_PODS

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        machine = node.machine
        if (
            machine is None
            or not machine.has_cpu_ids
            or (machine.cpus & ~machine.unshared).bit_count() > node.most_pinned
        ):
            return None
        if not shared_pool(machine, node.occupancy):
            return Refusal("no shared CPU is left", "every CPU is pinned or reserved")
        return None
