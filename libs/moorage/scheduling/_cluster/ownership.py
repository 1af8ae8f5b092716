"""Which nodes and pods are this planner's, by its scheduler names and its node pool."""

from moorage.events.facts import NodeDeleted, NodeSeen
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodePoolChanged
from moorage.scheduling._cluster.ledger import Ledger


class Ownership:
    reads = (NodeSeen, NodeDeleted)

    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        self._ledger, self._config = ledger, config

    def on_fact(self, fact: NodeSeen | NodeDeleted) -> None:
        """Reports a node that changes pools. It must see the fact before the ledger does."""
        name = fact.identity()[1]
        if self.owns_node(name) != self.is_in_pool(fact.node.labels if isinstance(fact, NodeSeen) else {}):
            self._ledger.events.publish(NodePoolChanged((name,)))

    def is_in_pool(self, node_labels: dict[str, str]) -> bool:
        return self._config.pools.of_node(node_labels) == self._config.pool

    def owns_node(self, name: str) -> bool:
        """Whether the node is in this planner's pool. One that is not known is in the default pool."""
        node = self._ledger.nodes.get(name)
        return self.is_in_pool(node.node.labels if node else {})

    def names_moorage(self, pod: Pod) -> bool:
        return pod.scheduler in self._config.scheduler_names

    def owns_bound(self, pod: Pod) -> bool:
        """Whether a bound pod is Moorage's and runs in this planner's pool."""
        return self.names_moorage(pod) and self.owns_node(pod.node)

    def is_pending(self, pod: Pod) -> bool:
        """Whether the pod waits for Moorage, in this planner's pool or another."""
        return pod.is_unbound and pod.scheduler in self._config.scheduler_names

    def owns_pending(self, pod: Pod) -> bool:
        """Whether the pod waits for this planner."""
        return self.is_pending(pod) and self._config.pools.of_pod(pod.constraints) == self._config.pool
