"""Where kubelet picks the CPUs or the devices, Moorage promises only what kubelet's own policy guarantees."""

from collections.abc import Container

from moorage.model.nodes import Topology
from moorage.model.placements import Refusal
from moorage.model.policies import NumaSpec, Policy
from moorage.model.quantities import Resources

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
    if advice := [text for needed, text in changes if needed]:
        picked = "the CPUs" if kubelet.picks_cpus else device
        return Refusal("kubelet would not keep the policy", f"it picks {picked} itself; {'; '.join(advice)}")
    return None


def _is_plugins(resource: str, topology: Topology) -> bool:
    """Without the node's own list, any extended resource may be."""
    if (known := topology.kubelet.plugin_resources) is not None:
        return resource in known
    domain, _, name = resource.partition("/")
    return bool(name) and not domain.endswith(_NOT_DEVICES)
