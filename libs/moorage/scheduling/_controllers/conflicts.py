"""Detects room that two schedulers have both given away. The ledger counts both pods; this reports the conflict."""

from collections.abc import Iterator

from sortedcontainers import SortedSet

from moorage.events.base import Event
from moorage.events.decisions import ProblemFound, Step
from moorage.model.claims import Claim
from moorage.model.cpusets import format_cpus, parse_cpus
from moorage.model.pods import Pod
from moorage.model.quantities import PODS, describe_amount
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.ownership import Ownership

CONFLICT = "SchedulerConflict"
_ABOVE_EVERY_PRIORITY = 2**32


class Conflicts:
    def __init__(self, ledger: Ledger, ownership: Ownership, prebind: PreBind) -> None:
        self.suspects: SortedSet[str] = SortedSet()
        """The uids of newly bound pods that may be in a conflict."""
        self._ledger, self._ownership, self._prebind = ledger, ownership, prebind

    def on_bound(self, pod: Pod) -> None:
        """Notes the pod as a suspect if a quick check says so. That check also counts pods that are not bound yet."""
        node = self._ledger.nodes[pod.node]
        others = (info for uid, info in node.pods.items() if uid != pod.ref.uid)
        cpus = parse_cpus(pod.allocation.cpus)
        if (
            pod.host_ports
            or pod.ref.uid in self._ledger.claims.reserved
            or _overdrawn(pod, node)
            or (cpus and any(cpus & parse_cpus(each.allocation.cpus) for each in others))
        ):
            self.suspects.add(pod.ref.uid)

    def work(self, step: Step) -> Iterator[Event | None]:
        while self.suspects:
            yield None
            if (pod := self._ledger.bound.get(self.suspects.pop(0))) is None or not self._ownership.owns_node(pod.node):
                continue
            node = self._ledger.nodes[pod.node]
            if _overdrawn(pod, node) and self._is_short_without_nominees(pod, node):
                for uid in sorted(node.pods):
                    if plan := self._prebind.plan_of(uid):
                        self._prebind.abandon(plan)  # no Binding is in flight yet, so this one can be avoided
            others = [self._ledger.bound[uid] for uid in sorted(node.pods) if uid in self._ledger.bound]
            others.remove(pod)
            if found := next(self._clashes(pod, node, others), None):
                message = f"Moorage and another scheduler gave away the same room on {node.name}: {found}"
                yield ProblemFound(step, message, node.name, pod=pod.ref, reason=CONFLICT)

    def _is_short_without_nominees(self, pod: Pod, node: NodeInfo) -> bool:
        """Whether the node is overcommitted, and not by a nominated pod, which counts beside its victims."""
        with self._ledger.without_nominees_below(_ABOVE_EVERY_PRIORITY):
            return bool(_overdrawn(pod, node)) and not any(each.kin.nominated for each in node.pods.values())

    def _clashes(self, pod: Pod, node: NodeInfo, others: list[Pod]) -> Iterator[str]:
        is_ours = self._ownership.names_moorage
        rivals = [each for each in others if is_ours(each) != is_ours(pod)]
        for name in _overdrawn(pod, node) if rivals else ():
            total = sum(1 if name == PODS else each.requests.get(name, 0) for each in (pod, *others))
            if total > (has := node.node.allocatable[name]):
                asked, limit = describe_amount(name, total), describe_amount(name, has)
                yield f"its pods request {asked} of {name}, and it has {limit}"
        for rival in rivals:
            for port in (own for own in pod.host_ports if any(map(own.collides_with, rival.host_ports))):
                yield f"two pods have the host port {port.port}/{port.protocol}"
            if both := parse_cpus(pod.allocation.cpus) & parse_cpus(rival.allocation.cpus):
                yield f"two pods have the CPUs {format_cpus(both)}"
        claims = self._ledger.claims
        for key in sorted(claims.reserved.get(pod.ref.uid, ())):
            yield from self._shared_devices(claims.stored[key])

    def _shared_devices(self, claim: Claim) -> Iterator[str]:
        claims = self._ledger.claims
        for result in claim.allocation.results if claim.allocation else ():
            holders = {} if result.admin or result.share else claims.inventory.usage[result.driver, result.pool]
            for key in sorted(holders.keys() - {str(claim.ref)}):
                other = claims.stored.get(key)
                if other and other.allocation and any(each.device == result.device for each in holders[key]):
                    yield f"two claims have the device {result}"


def _overdrawn(pod: Pod, node: NodeInfo) -> list[str]:
    """The pod's resources of which the node's pods together request more than it has."""
    has = node.node.allocatable
    return [name for name in (*pod.requests, PODS) if 0 < has.get(name, 0) < node.used.get(name, 0)]
