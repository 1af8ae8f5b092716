"""A cordoned node takes only the pods that tolerate the taint `node.kubernetes.io/unschedulable`."""

from collections.abc import Hashable

from moorage.model.nodes import Taint
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import SAME_FOR_ALL_PODS, Plugin

_CORDONED = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Cordon(Plugin):
    name = "cordon"
    events = (NodeChanged,)

    def key(self, pod: Pod) -> Hashable | None:
        return None if pod.constraints.tolerates(_CORDONED) else SAME_FOR_ALL_PODS

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        return Refusal("cordoned") if node.node.cordoned else None
