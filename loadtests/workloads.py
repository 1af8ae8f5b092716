"""The backlogs that are drained, and the check that what came of one is valid."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from moorage.kube.client import Client
from moorage.kube.wire.koordinator import NUMA_SPEC, RESOURCE_STATUS
from moorage.lab import hardware
from moorage.model.cpusets import members, parse_cpus

PODS = "/api/v1/namespaces/default/pods"

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    pods: int
    nodes: int
    target: float
    """The least that Moorage's rate should be, as a multiple of kube-scheduler's."""
    pinned: bool = False
    """kube-scheduler gets the same pods, and ignores their policy."""

    async def create(self, client: Client, scheduler: str) -> None:
        await hardware.install_topology_api(client)
        await _each(self.nodes, lambda i: hardware.add_node(client, f"node-{i}", hardware.TWO_SOCKETS))
        await _each(self.pods, lambda i: client.request("POST", PODS, self._pod(f"pod-{i}", scheduler)))

    async def check(self, client: Client, scheduler: str) -> None:
        pods = json.loads(await client.request("GET", PODS, timeout=120))["items"]
        per_node = Counter(pod["spec"].get("nodeName") for pod in pods)
        assert len(pods) == self.pods, "pods have gone"
        assert None not in per_node, "a pod is not bound"
        assert max(per_node.values()) * 2 <= 46, "a node has more CPUs requested than it has"
        if self.pinned and scheduler == "moorage":
            held = {(pod["spec"]["nodeName"], cpu) for pod in pods for cpu in _cpus(pod)}
            assert len(held) == 2 * self.pods, "a CPU is held twice, or a pod is not pinned"

    def _pod(self, name: str, scheduler: str) -> Manifest:
        annotations = {NUMA_SPEC: '{"numaTopologyPolicy":"SingleNUMANode"}'} if self.pinned else {}
        container = {"name": "main", "image": "none", "resources": {"limits": {"cpu": "2", "memory": "2Gi"}}}
        return {
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"schedulerName": scheduler, "containers": [container]},
        }


WORKLOADS = {
    "plain": Workload(3000, 1000, target=1),
    "pinned": Workload(3000, 1000, target=1, pinned=True),
}


def _cpus(pod: Manifest) -> list[int]:
    return list(members(parse_cpus(json.loads(pod["metadata"]["annotations"][RESOURCE_STATUS]).get("cpuset", ""))))


async def _each(count: int, create: Callable[[int], Any]) -> None:
    await asyncio.gather(*map(create, range(count)))
