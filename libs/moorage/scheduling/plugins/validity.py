"""No hard rule is ignored: a pod or node with one that cannot be read or evaluated takes no part."""

from collections.abc import Hashable

from moorage.model.placements import PendingReason, Refusal
from moorage.model.pods import Pod
from moorage.scheduling.nodes import NodeState
from moorage.scheduling.plugins.base import SAME_FOR_ALL_PODS, Plugin
from moorage.scheduling.verdicts import Unplaced


class Validity(Plugin):
    name = "validity"

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        if pod.problem:
            return Unplaced.because(PendingReason.INVALID, pod.problem)
        if pod.constraints.unsupported:
            rules = "; ".join(pod.constraints.unsupported)
            message = f"Moorage does not evaluate {rules}. Remove that, or name another scheduler."
            return Unplaced.because(PendingReason.UNSUPPORTED, message)
        return None

    def key(self, pod: Pod) -> Hashable:
        return SAME_FOR_ALL_PODS

    def filter(self, pod: Pod, node: NodeState) -> Refusal | None:
        return Refusal("invalid node settings", node.node.problem) if node.node.problem else None
