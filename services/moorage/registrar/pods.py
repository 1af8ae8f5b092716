"""Builds the pod list of a node's desired state.

Each `resource-status` is checked, since anyone who may edit a pod can write it.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from moorage.model.cpusets import format_cpus, parse_cpus
from moorage.model.desired import NodePod
from moorage.model.network import Limits
from moorage.model.nodes import Node
from moorage.model.placements import Allocation
from moorage.model.pods import Pod
from moorage.model.policies import Policy
from moorage.model.quantities import CPU, MEMORY, MILLICORES_PER_CPU


def listed(
    node: Node, pods: Iterable[Pod], before: Iterable[NodePod], decided: Mapping[str, Allocation]
) -> tuple[tuple[NodePod, ...], dict[str, str]]:
    """The node's pods for its enforcer, and by uid, why each conflicting allocation is not obeyed.

    CPUs go first to a pod that the planner gave them to, then to one that has them already, then to the older.
    """
    last = {pod.ref.uid: pod for pod in before}
    ordered = sorted(pods, key=lambda pod: (pod.created, pod.ref.uid))
    kept = {pod.ref.uid for pod in ordered if pod.ref.uid in last and last[pod.ref.uid].allocation == pod.allocation}
    ours = {pod.ref.uid for pod in ordered if decided.get(pod.ref.uid) == pod.allocation}
    ours |= {uid for uid in kept if last[uid].decided}
    holders: list[Pod] = []
    conflicts = {}
    for pod in sorted(ordered, key=lambda pod: (pod.ref.uid not in ours, pod.ref.uid not in kept)):
        if pod.allocation.cpus:
            if why := _conflict(pod, holders, is_new=pod.ref.uid not in ours and pod.ref.uid not in kept):
                conflicts[pod.ref.uid] = f"Its resource-status is not obeyed, and it runs in the shared pool: {why}"
            else:
                holders.append(pod)

    def entry(pod: Pod) -> NodePod:
        uid, limits = pod.ref.uid, pod.network.limits
        limits = (last[uid].limits if uid in last else Limits()) if limits is None else limits
        network, allocation = (
            replace(pod.network, limits=limits, problem=""),
            Allocation() if uid in conflicts else pod.allocation,
        )
        binds = _binds_memory(pod, allocation, node)
        decided, keeps_quota = bool(allocation.cpus) and uid in ours, _exceeds_request(pod, allocation)
        return NodePod(pod.ref, pod.kubernetes_qos, network, pod.numa.qos, allocation, binds, decided, keeps_quota)

    return tuple(map(entry, ordered)), conflicts


def _conflict(pod: Pod, holders: Iterable[Pod], *, is_new: bool) -> str:
    cpus = parse_cpus(pod.allocation.cpus)
    if is_new and _exceeds_request(pod, pod.allocation):
        return f"it names {cpus.bit_count()} CPUs, which is more than it requests"
    overlaps = (cpus & parse_cpus(other.allocation.cpus) for other in holders)
    return next((f"another pod has the CPUs {format_cpus(both)}" for both in overlaps if both), "")


def _exceeds_request(pod: Pod, allocation: Allocation) -> bool:
    return parse_cpus(allocation.cpus).bit_count() * MILLICORES_PER_CPU > pod.requests.get(CPU, 0)


def _binds_memory(pod: Pod, allocation: Allocation, node: Node) -> bool:
    """Whether the pod's memory is to be bound to its zones.

    Not if its policy is BestEffort and the zones lacked room for all of its memory, since binding would starve it.
    """
    charged = sum(charge.resources.get(MEMORY, 0) for charge in allocation.charges)
    policy = node.rules.policy if pod.numa.policy is Policy.NONE else pod.numa.policy
    return policy is not Policy.NONE and charged > 0 and (policy.is_strict or charged >= pod.requests.get(MEMORY, 0))
