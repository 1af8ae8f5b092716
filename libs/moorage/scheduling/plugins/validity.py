"""Refuses a pod or node with a hard rule that cannot be read or evaluated, so that no such rule is ignored."""

from collections.abc import Hashable

from moorage.model.placements import PendingReason, Refusal
from moorage.model.pods import Pod
from moorage.model.waivers import Waiver
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import SAME_FOR_ALL_PODS, Plugin
from moorage.scheduling._results import Unplaced
from moorage.scheduling._waivers import unwaived

UNSUPPORTED_ON_NODE = "the node has a rule that Moorage does not evaluate"


class Validity(Plugin):
    name = "validity"
    events = (NodeChanged,)

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        if pod.problem:
            return Unplaced.because(PendingReason.INVALID, pod.problem)
        affinity = pod.constraints.reservation
        if affinity and affinity.problem and Waiver.RESERVATIONS not in self.config.waivers:
            return Unplaced.because(PendingReason.INVALID, affinity.problem)
        if pod.topology and pod.topology.problem and Waiver.NETWORK_TOPOLOGY not in self.config.waivers:
            return Unplaced.because(PendingReason.INVALID, pod.topology.problem)
        return unwaived(pod.constraints.reliances, self.config)

    def key(self, pod: Pod) -> Hashable:
        return SAME_FOR_ALL_PODS

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        if node.node.problem:
            return Refusal("invalid node settings", node.node.problem)
        if node.node.reliances and (refusal := unwaived(node.node.reliances, self.config, "the node")):
            return Refusal(UNSUPPORTED_ON_NODE, refusal.condition.message)
        return None
