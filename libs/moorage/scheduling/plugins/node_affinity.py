"""Filters and scores nodes by the pod's node selector and node affinity."""

from collections.abc import Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Plugin


class NodeAffinity(Plugin):
    name = "node-affinity"
    events = (NodeChanged,)
    weight = 2
    relative = True

    def key(self, pod: Pod) -> Hashable | None:
        read = pod.constraints.node_selector, pod.constraints.node_terms, pod.constraints.preferences
        return read if any(read) else None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        for requirement in pod.constraints.node_selector:
            if not requirement.matches(node.node.labels):
                return Refusal("node selector not matched", f"it lacks the label {requirement}")
        terms = pod.constraints.node_terms
        if terms and not any(term.matches(node.name, node.node.labels) for term in terms):
            return Refusal("node affinity not matched", f"the pod needs {', or '.join(map(str, terms))}")
        return None

    def score(self, pod: Pod, node: NodeInfo) -> int:
        return sum(p.weight for p in pod.constraints.preferences if p.term.matches(node.name, node.node.labels))
