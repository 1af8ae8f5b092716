"""Requests against what the node has left, and the choice between spreading and packing."""

from collections.abc import Hashable

import numpy as np

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.model.policies import Strategy
from moorage.model.quantities import CPU, MEMORY, PODS, describe_amount
from moorage.model.values import shorten
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import TOP_SCORE, Plugin

_SCORED = (CPU, MEMORY, PODS)
"""The count of pods is among them so that pods without requests spread too."""
_NEEDS_OF_ALL = {CPU: 0, MEMORY: 0, PODS: 1}
_LARGEST_SCORED = 2**49
"""Times `TOP_SCORE`, it still fits in 64 bits."""


class Resources(Plugin):
    name = "resources"
    reads_usage = True
    weight = 1

    def key(self, pod: Pod) -> Hashable:
        return tuple(pod.requests.items()), pod.numa.wants_locality, self._backed(pod)

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        for resource, amount in _needs(pod).items():
            if amount > node.free(resource) and (
                resource not in self._backed(pod) or node.node.allocatable.get(resource)
            ):
                free, total = node.free(resource), node.node.allocatable.get(resource, 0)
                numbers = [describe_amount(resource, number) for number in (free, total, amount)]
                return Refusal(_reason(resource), "{} of {} free; the pod needs {}".format(*numbers))
        return None

    def verdict(self, pod: Pod, node: NodeInfo) -> Refusal | int:
        """As `mark` gives it."""
        has, used, emptiness = node.node.allocatable, node.used, 0
        for resource, amount in (_NEEDS_OF_ALL | pod.requests).items():
            total = has.get(resource, 0)
            if (left := total - used.get(resource, 0) - amount) < 0:
                if refusal := self.filter(pod, node):
                    return refusal
            elif resource in _SCORED and total:
                emptiness += min(left, _LARGEST_SCORED) * TOP_SCORE // min(total, _LARGEST_SCORED)
        if pod.numa.wants_locality or self.config.node_strategy is Strategy.LEAST_FRAGMENTED:
            return 0
        emptiness //= len(_SCORED)
        return TOP_SCORE - emptiness if self.config.node_strategy is Strategy.MOST_ALLOCATED else emptiness

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        table, needs = self.ledger.table, _needs(pod)
        # A pod that wants locality is scored by its NUMA strategy instead, which may pull the other way.
        unscored = pod.numa.wants_locality or self.config.node_strategy is Strategy.LEAST_FRAGMENTED
        marks = np.zeros(len(rows), dtype=np.int64) if unscored else self._scores(needs, rows)
        for resource, amount in reversed(needs.items()):
            short = table.free(resource, rows) < amount
            if resource in self._backed(pod):
                short &= table.allocatable(resource, rows) > 0
            if short.any():
                marks[short] = self.mark_for(Refusal(_reason(resource)))
        return marks

    def _backed(self, pod: Pod) -> tuple[str, ...]:
        """The extended resources that DRA supplies on the nodes that list none."""
        if not pod.extended:
            return ()
        return tuple(each.resource for each in pod.extended if self.ledger.claims.inventory.class_for(each.resource))

    def _scores(self, needs: dict[str, int], rows: Rows) -> Numbers:
        table = self.ledger.table
        totals = np.array([table.allocatable(resource, rows) for resource in _SCORED])
        left = np.array([table.free(resource, rows) - needs.get(resource, 0) for resource in _SCORED])
        shares = _bounded(left, 0) * TOP_SCORE // _bounded(totals, 1)
        emptiness: Numbers = shares.sum(axis=0) // len(_SCORED)
        return TOP_SCORE - emptiness if self.config.node_strategy is Strategy.MOST_ALLOCATED else emptiness


def _bounded(numbers: Numbers, least: int) -> Numbers:
    return np.minimum(np.maximum(numbers, least), _LARGEST_SCORED)


def _needs(pod: Pod) -> dict[str, int]:
    return {PODS: 1} | pod.requests


def _reason(resource: str) -> str:
    return "too many pods" if resource == PODS else f"too little {shorten(resource, 100)}"
