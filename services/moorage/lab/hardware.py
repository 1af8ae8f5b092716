"""Simulated machines, as the Node and NodeResourceTopology that their agents would publish."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from moorage.kube.client import Client
from moorage.kube.wire.devices import DRA
from moorage.kube.wire.topologies import CPU_MANAGER_POLICY, CPU_TOPOLOGY, TOPOLOGY_GROUP
from moorage.lab import apis, devices
from moorage.model.cpusets import parse_cpus

Manifest = dict[str, Any]

TOPOLOGIES = f"/apis/{TOPOLOGY_GROUP}/v1alpha2/noderesourcetopologies"


@dataclass(frozen=True)
class Hardware:
    sockets: int = 2
    zones_per_socket: int = 1
    cores_per_zone: int = 4
    threads: int = 2
    gib_per_zone: int = 16
    huge_gib_per_zone: int = 0
    """Each zone's 1 GiB hugepages, in addition to `gib_per_zone`."""
    siblings_adjacent: bool = True
    """Whether a core's threads have consecutive ids.

    Otherwise they are numbered as Linux does on x86: the first thread of every core, then the second.
    """
    reserved_cpus: str = ""
    gpus_per_zone: int = 0
    nics_per_zone: int = 0

    @property
    def zones(self) -> int:
        return self.sockets * self.zones_per_socket

    def node(self, name: str, labels: Mapping[str, str] | None = None) -> Manifest:
        cpus = self.zones * self.cores_per_zone * self.threads
        capacity = {"cpu": str(cpus), "pods": "110", "ephemeral-storage": "500Gi"} | self._memory(self.zones)
        allocatable = capacity | {"cpu": str(cpus - parse_cpus(self.reserved_cpus).bit_count())}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})},
            },
            "status": {
                "capacity": capacity,
                "allocatable": allocatable,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }

    def topology(self, name: str) -> Manifest:
        annotations = {
            CPU_TOPOLOGY: json.dumps({"detail": self._cpus()}, separators=(",", ":")),
            CPU_MANAGER_POLICY: json.dumps({"policy": "none", "reservedCPUs": self.reserved_cpus}),
        }
        return {
            "apiVersion": f"{TOPOLOGY_GROUP}/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": {"name": name, "annotations": annotations},
            "topologyPolicies": ["None"],
            "zones": [self._zone(zone) for zone in range(self.zones)],
        }

    def slices(self, name: str) -> list[Manifest]:
        kinds = (devices.GPUS, devices.gpu, self.gpus_per_zone), (devices.NICS, devices.nic, self.nics_per_zone)
        return [
            devices.local_slice(driver, name, [make(name, n, n // per_zone) for n in range(self.zones * per_zone)])
            for driver, make, per_zone in kinds
            if per_zone
        ]

    def _memory(self, zones: int) -> dict[str, str]:
        huge = {"hugepages-1Gi": f"{zones * self.huge_gib_per_zone}Gi"} if self.huge_gib_per_zone else {}
        return {"memory": f"{zones * self.gib_per_zone}Gi"} | huge

    def _zone(self, zone: int) -> Manifest:
        amounts = {"cpu": str(self.cores_per_zone * self.threads)} | self._memory(1)
        return {
            "name": f"node-{zone}",
            "type": "Node",
            "resources": [
                {"name": name, "capacity": n, "allocatable": n, "available": n} for name, n in amounts.items()
            ],
            "costs": [{"name": f"node-{other}", "value": self._distance(zone, other)} for other in range(self.zones)],
        }

    def _distance(self, zone: int, other: int) -> int:
        if zone == other:
            return 10
        return 12 if zone // self.zones_per_socket == other // self.zones_per_socket else 32

    def _cpus(self) -> list[dict[str, int]]:
        cores, per_socket = self.zones * self.cores_per_zone, self.zones_per_socket * self.cores_per_zone
        return [
            {
                "id": core * self.threads + thread if self.siblings_adjacent else thread * cores + core,
                "core": core % per_socket,
                "socket": core // per_socket,
                "node": core // self.cores_per_zone,
            }
            for core in range(cores)
            for thread in range(self.threads)
        ]


TWO_ZONES = Hardware()
"""Two sockets of four cores: CPUs 0-7 and 8-15."""
TWO_SOCKETS = Hardware(
    cores_per_zone=12, gib_per_zone=96, huge_gib_per_zone=16, siblings_adjacent=False, reserved_cpus="0,24"
)
FOUR_ZONES = Hardware(
    zones_per_socket=2, cores_per_zone=8, gib_per_zone=64, siblings_adjacent=False, reserved_cpus="0,32"
)


async def add_node(client: Client, name: str, hardware: Hardware, labels: Mapping[str, str] | None = None) -> None:
    await apis.create(client, TOPOLOGIES, hardware.topology(name))
    for each in hardware.slices(name):
        await apis.create(client, f"{DRA}/resourceslices", each)
    await apis.create(client, "/api/v1/nodes", hardware.node(name, labels))


async def install_topology_api(client: Client, versions: tuple[str, ...] = ("v1alpha1", "v1alpha2")) -> None:
    await apis.install(client, TOPOLOGY_GROUP, "NodeResourceTopology", "noderesourcetopologies", versions)
