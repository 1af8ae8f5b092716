"""Keeps pods without GPUs off the nodes that have some, where they would use up the CPUs and memory of GPU pods."""

from collections.abc import Hashable

import numpy as np

from moorage.model._scoring import GPU
from moorage.model.pods import Pod
from moorage.model.policies import Policy, Strategy
from moorage.scheduling._alignment.locality import STRATEGY_SCORE, Amount
from moorage.scheduling._cluster.gpus import gpus_asked, gpus_on
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import TOP_SCORE, Plugin
from moorage.scheduling.plugins._resource_scores import gpu_totals, share_left, shares_left

_WEIGHT = 3
_BELOW_A_TAINT = TOP_SCORE * 9 // 10


class ScarceResourceAvoidance(Plugin):
    name = "scarce-resource-avoidance"
    reads_usage = True  # a node's DRA devices change without its Node
    weight = _WEIGHT
    by_node_class = True

    def key(self, pod: Pod) -> Hashable | None:
        if not self.ledger.has_gpus:
            return None
        strategy = self.config.numa_strategy if pod.numa.wants_locality else self.config.node_strategy
        return None if strategy is Strategy.LEAST_FRAGMENTED or gpus_asked(pod, self.ledger.claims) else _top_for(pod)

    def score(self, pod: Pod, node: NodeInfo) -> int:
        total, free = gpus_on(node, self.ledger.claims.inventory)
        return _among_gpu_nodes(_top_for(pod), share_left(free, total)) if total else _top_for(pod)

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        top, free = _top_for(pod), shares_left(self.ledger, GPU, 0, rows)
        return np.where(gpu_totals(self.ledger, rows) > 0, _among_gpu_nodes(top, free), top)


def _among_gpu_nodes(top: int, share_free: Amount) -> Amount:
    """A node scores by its GPUs that are taken, as much as by the CPUs and memory that it has left.

    Otherwise these pods would fill the very nodes that packing keeps empty, and strand all their GPUs.
    """
    score: Amount = top * (TOP_SCORE - share_free) // (4 * TOP_SCORE)
    return score


def _top_for(pod: Pod) -> int:
    """The score outweighs the default spreading, but not fewer zones, nor the pod's strongest preference."""
    if pod.numa.wants_locality and pod.numa.policy is not Policy.SINGLE_ZONE:
        return STRATEGY_SCORE // _WEIGHT
    prefers = pod.constraints.preferences or any(each.weight for each in pod.terms)
    return (
        TOP_SCORE // _WEIGHT
        if prefers or any(not each.required for each in pod.constraints.spreads)
        else _BELOW_A_TAINT
    )
