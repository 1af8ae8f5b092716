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


class Validity(Plugin):
    name = "validity"
    events = (NodeChanged,)

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        if pod.problem:
            return Unplaced.because(PendingReason.INVALID, pod.problem)
        if pod.topology and pod.topology.problem and Waiver.NETWORK_TOPOLOGY not in self.config.waivers:
            return Unplaced.because(PendingReason.INVALID, pod.topology.problem)
        return unwaived(pod.constraints.reliances, self.config)

    def key(self, pod: Pod) -> Hashable:
        return SAME_FOR_ALL_PODS

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        return Refusal("invalid node settings", node.node.problem) if node.node.problem else None
