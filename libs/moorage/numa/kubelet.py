"""Where kubelet picks CPUs, memory or devices, Moorage promises only what kubelet's own policy guarantees."""

from collections.abc import Container

from moorage.model.cpusets import parse_cpus
from moorage.model.nodes import Topology
from moorage.model.placements import Allocation, Refusal, ZoneAmounts
from moorage.model.policies import NumaSpec, Policy
from moorage.model.quantities import CPU, Resources, add, smallest_share
from moorage.numa.machine import Machine
from moorage.numa.shares import share_evenly

_NOT_DEVICES = ("kubernetes.io", "koordinator.sh")
_KUBELETS_NAMES = {Policy.RESTRICTED: "restricted", Policy.SINGLE_ZONE: "single-numa-node"}
_MAKE_WHOLE = "make the pod Guaranteed, with whole CPUs in every container"


def false_promise(
    spec: NumaSpec,
    policy: Policy,
    requests: Resources,
    topology: Topology,
    *,
    must_pin: bool,
    served: Container[str],
    claims: bool,
) -> Refusal | None:
    kubelet = topology.kubelet
    if must_pin and topology.is_pinned_by_kubelet and not spec.whole_cpus:
        return Refusal("kubelet would not pin the pod", f"its CPU manager is static; {_MAKE_WHOLE}")
    if not policy.is_strict or len(topology.zones) < 2:
        return None
    if kubelet.picks_memory and spec.guaranteed and not kubelet.picks_cpus:
        advice = "set kubelet's memoryManagerPolicy to None, or its cpuManagerPolicy to static"
        return Refusal("kubelet would not keep the policy", f"it picks the memory's zone itself; {advice}")
    device = next((name for name in requests if name in served and _is_plugins(name, topology)), None)
    if not (device or kubelet.picks_cpus):
        return None
    changes = (
        (not kubelet.picks_cpus, "claim the device through DRA, or set kubelet's cpuManagerPolicy to static"),
        (kubelet.policy is not policy, f"set kubelet's topologyManagerPolicy to {_KUBELETS_NAMES[policy]}"),
        (spec.many_containers and not kubelet.per_pod, "set kubelet's topologyManagerScope to pod"),
        (not spec.whole_cpus, _MAKE_WHOLE),
        (claims, "kubelet cannot align claims, so set its cpuManagerPolicy to none"),
    )
    if needs := [text for needed, text in changes if needed]:
        picked = "the CPUs" if kubelet.picks_cpus else device
        return Refusal("kubelet would not keep the policy", f"it picks {picked} itself; {'; '.join(needs)}")
    return None


def as_kubelet_placed(expected: Allocation, cpus: str, machine: Machine) -> Allocation:
    """The allocation with the CPUs that kubelet has picked. The pod's other charges move to the zones of those CPUs."""
    zones = [zone.id for zone in machine.zones if zone.cpus & parse_cpus(cpus)]
    if not zones or zones == [charge.zone for charge in expected.charges]:
        return Allocation(cpus, expected.charges)
    total: Resources = {}
    for charge in expected.charges:
        total = add(total, charge.resources)
    charges: list[Resources] = [{} for _ in zones]
    for name in sorted(total.keys() - {CPU}):
        amount, unit = total[name], smallest_share(name)
        for resources, share in zip(charges, share_evenly(amount, [amount + unit] * len(zones), unit), strict=True):
            resources[name] = share
    return Allocation(cpus, tuple(map(ZoneAmounts, zones, charges)))


def _is_plugins(resource: str, topology: Topology) -> bool:
    """Whether a device plugin serves the resource. If the node lists none, any extended resource is assumed to be."""
    if (known := topology.kubelet.plugin_resources) is not None:
        return resource in known
    domain, _, name = resource.partition("/")
    return bool(name) and not domain.endswith(_NOT_DEVICES)
