"""Keeps pods out of the room that an earlier write for another pod may still take."""

from collections.abc import Hashable

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.model.policies import Pinning, Policy
from moorage.model.quantities import PODS
from moorage.scheduling._cluster.events import NodeChanged, PodRemoved
from moorage.scheduling._cluster.nodes import Kin, NodeInfo
from moorage.scheduling._framework.plugin import Plugin

HELD_BACK = "held back for a write that may still land"


class HeldBackRoom(Plugin):
    name = "held-back"
    events = (NodeChanged, PodRemoved)
    reads_usage = True

    def key(self, pod: Pod) -> Hashable | None:
        if not (held := self.ledger.held_back.nodes_of):
            return None
        own = pod.ref.uid if pod.ref.uid in held else ""
        return own, tuple(sorted(pod.requests.items())), pod.host_ports, pod.numa, pod.terms, Kin.of(pod)

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        held = self.ledger.held_back.on_node.get(node.name, {})
        others = [each for uid, each in sorted(held.items()) if uid != pod.ref.uid and _could_run_on(each, node)]
        uncounted = [each for each in others if each.ref.uid not in node.pods]
        in_the_way = [
            each for each in others if _clash(pod, each) or self._repels(pod, each) or self._repels(each, pod)
        ]
        aligned = [each for each in others if is_aligned(each, node)] if is_aligned(pod, node) else []
        in_the_way += [] if _each_zone_holds([pod, *aligned], node) else aligned
        for name, amount in _needs(pod).items():
            takers = [each for each in uncounted if _needs(each).get(name)]
            if 0 < amount <= node.free(name) < amount + sum(_needs(each)[name] for each in takers):
                in_the_way += takers
        if in_the_way:
            return Refusal(HELD_BACK, f"for the pod {in_the_way[0].ref}")
        return None

    def _repels(self, pod: Pod, other: Pod) -> bool:
        required = (term for term in pod.terms if term.repels and not term.weight)
        return any(self.ledger.pod_counts.includes(term.pods, Kin.of(other)) for term in required)


def is_aligned(pod: Pod, node: NodeInfo) -> bool:
    """Whether the pod would be given particular CPUs or zones on the node."""
    return pod.numa.pinning is not Pinning.NO or pod.numa.policy is not Policy.NONE or node.imposes_rules


def _needs(pod: Pod) -> dict[str, int]:
    return pod.requests | {PODS: 1}


def _could_run_on(pod: Pod, node: NodeInfo) -> bool:
    has = node.node.allocatable
    return bool(pod.node) or all(amount <= has.get(name, amount) for name, amount in pod.requests.items())


def _clash(pod: Pod, other: Pod) -> bool:
    """Whether the two may want the same port or CPU. Which CPUs the other would get is not known."""
    by_port = any(own.collides_with(port) for own in pod.host_ports for port in other.host_ports)
    return by_port or Pinning.NO not in (pod.numa.pinning, other.numa.pinning)


def _each_zone_holds(pods: list[Pod], node: NodeInfo) -> bool:
    """Whether the pods fit together, whichever zones they are given."""
    if node.machine is None:
        return True
    needs = [sum(each.requests.get(name, 0) for each in pods) for name in node.machine.resources]
    return all(need <= free for zone in node.occupancy.zones for need, free in zip(needs, zone.free, strict=True))
