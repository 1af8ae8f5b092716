"""A pod that needs a feature of kubelet goes only to a node that declares it."""

from collections.abc import Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Plugin


class DeclaredFeatures(Plugin):
    name = "declared-features"
    events = (NodeChanged,)

    def key(self, pod: Pod) -> Hashable | None:
        return pod.constraints.node_features or None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        missing = [each for each in pod.constraints.node_features if each not in node.node.declared_features]
        return Refusal("missing declared feature", ", ".join(missing)) if missing else None
