"""Scores a node by how evenly the configured resources would be used, as kube-scheduler's balanced allocation does."""

from collections.abc import Hashable

import numpy as np

from moorage.model._scoring import GPU
from moorage.model.pods import Pod
from moorage.scheduling._cluster.gpus import gpus_asked
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import TOP_SCORE, Plugin
from moorage.scheduling.plugins._resource_scores import shares_left


class BalancedAllocation(Plugin):
    name = "balanced-allocation"
    reads_usage = True
    by_node_class = True
    weight = 1

    def key(self, pod: Pod) -> Hashable | None:
        amounts = () if pod.numa.wants_locality else self._amounts(pod)
        return amounts if len(amounts) > 1 else None

    def score(self, pod: Pod, node: NodeInfo) -> int:
        return int(self.mark(pod, np.array([node.row]))[0])

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        """The top score, less the standard deviation of the shares. Integers keep it the same on every machine."""
        shares = np.array([shares_left(self.ledger, name, amount, rows) for name, amount in self._amounts(pod)])
        scaled_variance = len(shares) * (shares**2).sum(axis=0) - shares.sum(axis=0) ** 2
        marks: Numbers = TOP_SCORE - np.sqrt(scaled_variance).astype(np.int64) // len(shares)
        return marks

    def _amounts(self, pod: Pod) -> tuple[tuple[str, int], ...]:
        """What the pod requests of the resources to balance. One that it does not request is left out."""
        requests = pod.requests | {GPU: gpus_asked(pod, self.ledger.claims)}
        return tuple((name, requests[name]) for name in self.config.balanced_resources if requests.get(name))
