"""Writes a node's hardware as a NodeResourceTopology, in the form that Koordinator reads."""

from typing import Any

import msgspec

from moorage.kube.wire import topologies as keys
from moorage.model.hardware import Hardware, Kubelet, MemoryZone
from moorage.model.nodes import Topology
from moorage.model.policies import Policy
from moorage.model.quantities import CPU, MILLICORES_PER_CPU, format_amount

_KUBELETS_NAMES = {
    Policy.NONE: "none",
    Policy.BEST_EFFORT: "best-effort",
    Policy.RESTRICTED: "restricted",
    Policy.SINGLE_ZONE: "single-numa-node",
}


def topology_fields(hardware: Hardware) -> dict[str, Any]:
    """The NodeResourceTopology's fields. Every key is always written, so that as a merge patch they replace the old."""
    kubelet = hardware.kubelet
    documents = {
        keys.CPU_TOPOLOGY: {
            "detail": [{"id": c.id, "core": c.core, "socket": c.socket, "node": c.zone} for c in hardware.cpus]
        },
        keys.CPU_MANAGER_POLICY: {
            "policy": "static" if kubelet.picks_cpus else "none",
            "options": {"full-pcpus-only": "true"} if kubelet.whole_cores else {},
            "reservedCPUs": kubelet.reserved_cpus,
        },
        keys.POD_CPU_ALLOCS: [
            {"uid": uid, "cpuset": cpus, "managedByKubelet": True} for uid, cpus in kubelet.pins.items()
        ],
        keys.RESERVATION: {"reservedCPUs": hardware.isolated_cpus},
        keys.EXTRAS: keys.Extras(
            hardware.devices, hardware.caches, hardware.offline_cpus, kubelet.picks_memory, kubelet.plugin_resources
        ),
    }
    annotations = {key: msgspec.json.encode(document).decode() for key, document in documents.items()}
    return {
        "metadata": {"labels": {keys.MANAGED_BY: "moorage"}, "annotations": annotations},
        "topologyPolicies": [_policy_name(kubelet)],
        "attributes": [
            {"name": "topologyManagerPolicy", "value": _KUBELETS_NAMES[kubelet.policy]},
            {"name": "topologyManagerScope", "value": "pod" if kubelet.per_pod else "container"},
        ],
        "zones": [_zone(zone, hardware) for zone in hardware.zones],
    }


def topology_of(node: str, hardware: Hardware, version: str = "0") -> Topology:
    """The topology that the watcher will read once this hardware is published."""
    fields = topology_fields(hardware)
    fields["metadata"] |= {"name": node, "resourceVersion": version}
    return keys.parse_topology(keys.decode_topology(msgspec.json.encode(fields)))


def _policy_name(kubelet: Kubelet) -> str:
    """The name for `topologyPolicies`.

    Koordinator takes SingleNUMANode only with a scope, and the others only without.
    """
    scope = "PodLevel" if kubelet.per_pod else "ContainerLevel"
    return kubelet.policy + scope * (kubelet.policy is Policy.SINGLE_ZONE)


def _zone(zone: MemoryZone, hardware: Hardware) -> dict[str, Any]:
    amounts = {CPU: sum(cpu.zone == zone.id for cpu in hardware.cpus) * MILLICORES_PER_CPU} | zone.resources
    return {
        "name": f"node-{zone.id}",
        "type": "Node",
        "resources": [
            {"name": name} | dict.fromkeys(("capacity", "allocatable", "available"), format_amount(name, amount))
            for name, amount in amounts.items()
        ],
        "costs": [{"name": f"node-{other}", "value": distance} for other, distance in zone.distances.items()],
    }
