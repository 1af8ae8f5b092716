"""Follows in-place resizes of pinned pods. While the new allocation is being written, the pod holds both."""

from collections.abc import Iterator

from msgspec.structs import replace
from sortedcontainers import SortedSet

from moorage._compat import keep_old_members
from moorage.events.base import Event
from moorage.events.decisions import PodResized, ProblemFound, Step
from moorage.model.cpusets import format_cpus, parse_cpus
from moorage.model.placements import Allocation, Refusal, ZoneAmounts
from moorage.model.pods import Pod
from moorage.model.policies import Pinning
from moorage.model.quantities import larger
from moorage.numa.resize import resize
from moorage.scheduling._binding.dispatcher import Dispatcher
from moorage.scheduling._cluster.events import (
    ClusterEvent,
    NodeChanged,
    NodePoolChanged,
    PodRemoved,
)
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling.plugins._held_back import is_aligned


@keep_old_members
class Resizer:
    def __init__(self, ledger: Ledger, ownership: Ownership, dispatcher: Dispatcher) -> None:
        self.pods: dict[str, Pod] = {}
        """By uid, Moorage's pods whose requests no longer match their allocation."""
        self.due: SortedSet[str] = SortedSet()
        """The uids of the pods to try in the next step."""
        self.told: set[str] = set()
        """The uids of the pods whose resize could not be met, and has been reported."""
        self._ledger, self._ownership, self._dispatcher = ledger, ownership, dispatcher
        ledger.events.subscribe(self.on_cluster_event, (NodeChanged, PodRemoved, NodePoolChanged))

    def record(self, uid: str, pod: Pod | None) -> None:
        before = self.pods.pop(uid, None)
        if pod and pod.is_resized and self._ownership.names_moorage(pod):
            self.pods[uid] = pod
            self.due.add(uid)
        if not (before and pod and uid in self.pods and pod.requests == before.requests):
            self.told.discard(uid)

    def on_cluster_event(self, event: ClusterEvent) -> None:
        """A resize that could not be met is tried again when its node changes, and any when its node joins the pool."""
        uids = self.pods if isinstance(event, NodePoolChanged) else self.told
        self.due.update(uid for uid in uids if self.pods[uid].node in (event.nodes or ()))

    def work(self, step: Step) -> Iterator[Event | None]:
        while self.due:
            yield None
            if (pod := self.pods.get(uid := self.due.pop(0))) is None or self._dispatcher.holds.get(uid):
                continue
            if not self._ownership.owns_node(pod.node):
                continue
            node = self._ledger.nodes[pod.node]
            if pod.numa.pinning is Pinning.NO and node.rules.bind_policy is None:
                continue  # the planner gave it no CPUs, and a decision would vouch for those that it names
            found: Allocation | Refusal = Refusal("no NUMA topology", "the node's CPUs are not known")
            held_back = self._ledger.held_back.on_node.get(pod.node, {})
            if any(other != uid and is_aligned(each, node) for other, each in held_back.items()):
                found = Refusal("the node's CPUs are held back", "a write for another pod may still land")
            elif node.machine and node.machine.has_cpu_ids:
                found = resize(pod.numa, pod.allocation, pod.requests, node.machine, node.occupancy_without(uid))
            if isinstance(found, Allocation):
                found = replace(found, reservation=pod.allocation.reservation)
            if isinstance(found, Allocation) and found != pod.allocation:
                self._ledger.set_pod(uid, PodInfo.of(pod, pod.node, _both(pod.allocation, found)))
                self._dispatcher.hold(decision := PodResized(step, pod.ref, pod.version, pod.node, found))
                yield decision
            elif isinstance(found, Refusal) and uid not in self.told:
                self.told.add(uid)
                message = f"The pod keeps the CPUs {pod.allocation.cpus}: {found.reason} ({found.detail})"
                yield ProblemFound(step, message, pod.node, pod=pod.ref, reason="ResizeUnmet")


def _both(old: Allocation, new: Allocation) -> Allocation:
    """The union of two allocations."""
    charges = {charge.zone: charge.resources for charge in old.charges}
    charges |= {charge.zone: larger(charges.get(charge.zone, {}), charge.resources) for charge in new.charges}
    cpus = format_cpus(parse_cpus(old.cpus) | parse_cpus(new.cpus))
    return Allocation(cpus, tuple(ZoneAmounts(*each) for each in sorted(charges.items())), old.reservation)
