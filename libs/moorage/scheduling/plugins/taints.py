"""Taints keep off the pods that do not tolerate them; `PreferNoSchedule` only counts against a node."""

from collections.abc import Hashable

from moorage.model.nodes import Taint
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import TOP_SCORE, Plugin


class Taints(Plugin):
    name = "taints"
    events = (NodeChanged,)
    weight = 3
    relative = True

    def key(self, pod: Pod) -> Hashable:
        return pod.constraints.tolerations

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        hard = _untolerated(pod, node, "NoSchedule", "NoExecute")
        return Refusal("untolerated taint", str(hard[0])) if hard else None

    def score(self, pod: Pod, node: NodeInfo) -> int:
        return TOP_SCORE // (1 + len(_untolerated(pod, node, "PreferNoSchedule")))


def _untolerated(pod: Pod, node: NodeInfo, *effects: str) -> list[Taint]:
    return [taint for taint in node.node.taints if taint.effect in effects and not pod.constraints.tolerates(taint)]
