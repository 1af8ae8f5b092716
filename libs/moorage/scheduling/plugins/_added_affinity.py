"""Confines the pods of a scheduler name to the nodes that the configuration gives it, as a profile's addedAffinity."""

from collections.abc import Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import Plugin


class AddedAffinity(Plugin):
    name = "added-affinity"
    events = (NodeChanged,)

    def key(self, pod: Pod) -> Hashable | None:
        return pod.scheduler if pod.scheduler in self.config.added_affinity else None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        terms = self.config.added_affinity[pod.scheduler]
        if any(term.matches(node.name, node.node.labels) for term in terms):
            return None
        detail = f"the pods of {pod.scheduler} need {', or '.join(map(str, terms))}"
        return Refusal("the scheduler's added affinity not matched", detail)
