"""Keeps a planner's placements on the nodes of its own node pool."""

from collections.abc import Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import SAME_FOR_ALL_PODS, Plugin


class NodePool(Plugin):
    name = "pool"
    events = (NodeChanged,)

    def key(self, pod: Pod) -> Hashable | None:
        return SAME_FOR_ALL_PODS if self.config.pools.names else None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        if (pool := self.config.pools.of_node(node.node.labels)) == self.config.pool:
            return None
        return Refusal("in another pool", f"it is in {pool}, and the pod in {self.config.pool}")
