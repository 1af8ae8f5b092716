"""Filters nodes by the pod's resource requests, and scores them as LeastAllocated or MostAllocated."""

from collections.abc import Collection, Hashable

import numpy as np

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.model.policies import Strategy
from moorage.model.quantities import CPU, MEMORY, PODS, describe_amount
from moorage.model.values import shorten
from moorage.scheduling._cluster.events import NodeChanged, PodRemoved
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import TOP_SCORE, UNLIMITED, Plugin

_SCORED = (CPU, MEMORY, PODS)
"""The resources that are scored. The count of pods is among them so that pods without requests spread too."""
_BASE_REQUESTS = {CPU: 0, MEMORY: 0, PODS: 1}
_LARGEST_SCORED = 2**49
"""Amounts are capped at this, so that their product with `TOP_SCORE` fits in 64 bits."""


class Resources(Plugin):
    name = "resources"
    events = (NodeChanged, PodRemoved)
    reads_usage = True
    weight = 1

    def key(self, pod: Pod) -> Hashable:
        return tuple(pod.requests.items()), pod.numa.wants_locality, self._served_by_dra(pod)

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        for resource, amount in _requests_of(pod).items():
            if amount > node.free(resource) and (
                resource not in self._served_by_dra(pod) or node.node.allocatable.get(resource)
            ):
                free, total = node.free(resource), node.node.allocatable.get(resource, 0)
                numbers = [describe_amount(resource, number) for number in (free, total, amount)]
                detail = "{} of {} free; the pod needs {}".format(*numbers) + self._held_for_nominees(node, resource)
                return Refusal(_reason(resource), detail)
        return None

    def verdict(self, pod: Pod, node: NodeInfo) -> Refusal | int:
        """The filter and the score in one pass. It must agree with `mark`."""
        has, used, emptiness = node.node.allocatable, node.used, 0
        for resource, amount in (_BASE_REQUESTS | pod.requests).items():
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

    def slots(self, pod: Pod, node: NodeInfo, leaving: Collection[str] | None) -> int:
        has, most = node.node.allocatable, UNLIMITED
        going = [node.pods[uid].requests | {PODS: 1} for uid in leaving or () if uid in node.pods]
        for resource, amount in _requests_of(pod).items():
            if amount > 0 and (has.get(resource) or resource not in self._served_by_dra(pod)):
                used = 0 if leaving is None else node.used.get(resource, 0) - sum(e.get(resource, 0) for e in going)
                most = min(most, max(has.get(resource, 0) - used, 0) // amount)
        return most

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        table, requests = self.ledger.table, _requests_of(pod)
        # A pod that wants locality is scored by its NUMA strategy instead, which may pull the other way.
        unscored = pod.numa.wants_locality or self.config.node_strategy is Strategy.LEAST_FRAGMENTED
        marks = np.zeros(len(rows), dtype=np.int64) if unscored else self._scores(requests, rows)
        for resource, amount in reversed(requests.items()):
            short = table.free(resource, rows) < amount
            if resource in self._served_by_dra(pod):
                short &= table.allocatable(resource, rows) > 0
            if short.any():
                marks[short] = self.mark_for(Refusal(_reason(resource)))
        return marks

    def _held_for_nominees(self, node: NodeInfo, resource: str) -> str:
        """A note on the room held for other schedulers' nominated pods, which a user cannot see on the node."""
        nominees = (info for uid, info in self.ledger.nominees.items() if uid in node.pods)
        held = sum(info.requests.get(resource, 0) for info in nominees)
        return f"; {describe_amount(resource, held)} is held for pods that another scheduler nominated" * bool(held)

    def _served_by_dra(self, pod: Pod) -> tuple[str, ...]:
        """The pod's extended resources that DRA supplies on the nodes that do not list them as allocatable."""
        if not pod.extended:
            return ()
        return tuple(each.resource for each in pod.extended if self.ledger.claims.inventory.class_for(each.resource))

    def _scores(self, requests: dict[str, int], rows: Rows) -> Numbers:
        table = self.ledger.table
        totals = np.array([table.allocatable(resource, rows) for resource in _SCORED])
        left = np.array([table.free(resource, rows) - requests.get(resource, 0) for resource in _SCORED])
        shares = _bounded(left, 0) * TOP_SCORE // _bounded(totals, 1)
        emptiness: Numbers = shares.sum(axis=0) // len(_SCORED)
        return TOP_SCORE - emptiness if self.config.node_strategy is Strategy.MOST_ALLOCATED else emptiness


def _bounded(numbers: Numbers, least: int) -> Numbers:
    return np.minimum(np.maximum(numbers, least), _LARGEST_SCORED)


def _requests_of(pod: Pod) -> dict[str, int]:
    return {PODS: 1} | pod.requests


def _reason(resource: str) -> str:
    return "too many pods" if resource == PODS else f"too little {shorten(resource, 100)}"
