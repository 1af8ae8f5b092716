"""Filters nodes by the pod's resource requests, and scores them by how full each resource would be."""

from collections.abc import Collection, Hashable
from functools import cached_property

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.model.quantities import PODS, describe_amount
from moorage.model.values import shorten
from moorage.scheduling._cluster.events import NodeChanged, PodRemoved
from moorage.scheduling._cluster.gpus import gpus_asked
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import UNLIMITED, Plugin
from moorage.scheduling.plugins._resource_scores import ResourceScores


class Resources(Plugin):
    name = "resources"
    events = (NodeChanged, PodRemoved)
    reads_usage = True
    by_node_class = True
    weight = 1

    @cached_property
    def _scores(self) -> ResourceScores:
        return ResourceScores(self.ledger, self.config)

    def key(self, pod: Pod) -> Hashable:
        gpus = gpus_asked(pod, self.ledger.claims) if pod.claims or pod.extended else 0
        return tuple(pod.requests.items()), pod.numa.wants_locality, self._served_by_dra(pod), gpus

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
        """It must agree with `mark`."""
        has, used = node.node.allocatable, node.used
        for resource, amount in _requests_of(pod).items():
            if amount > has.get(resource, 0) - used.get(resource, 0) and (refusal := self.filter(pod, node)):
                return refusal
        return self._scores.of_node(pod, node)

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
        marks = self._scores.of_rows(pod, rows)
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
        if not (pod.extended and self.ledger.claims.inventory.classes):
            return ()
        return tuple(each.resource for each in pod.extended if self.ledger.claims.inventory.class_for(each.resource))


def _requests_of(pod: Pod) -> dict[str, int]:
    return {PODS: 1} | pod.requests


def _reason(resource: str) -> str:
    return "too many pods" if resource == PODS else f"too little {shorten(resource, 100)}"
