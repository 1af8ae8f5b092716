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
DRA = "/apis/resource.k8s.io/v1"
CLAIMS = f"{DRA}/namespaces/default/resourceclaims"

_DRIVER = "gpu.example.com"
_GPUS_PER_NODE = 8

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


@dataclass(frozen=True)
class ClaimWorkload(Workload):
    """Each pod has a claim of its own, for one GPU. The claims exist beforehand, so no controller is in the race."""

    async def create(self, client: Client, scheduler: str) -> None:
        device_class = {"metadata": {"name": _DRIVER}, "spec": _selecting(f"device.driver == '{_DRIVER}'")}
        await client.request("POST", f"{DRA}/deviceclasses", device_class)
        await _each(self.nodes, lambda i: client.request("POST", f"{DRA}/resourceslices", _slice(f"node-{i}")))
        await _each(self.pods, lambda i: client.request("POST", CLAIMS, _claim(f"pod-{i}")))
        await super().create(client, scheduler)

    async def check(self, client: Client, scheduler: str) -> None:
        await super().check(client, scheduler)
        pods = json.loads(await client.request("GET", PODS, timeout=120))["items"]
        claims = json.loads(await client.request("GET", CLAIMS, timeout=120))["items"]
        statuses = {claim["metadata"]["name"]: claim["status"] for claim in claims}
        names, held = {f"gpu-{index}" for index in range(_GPUS_PER_NODE)}, set()
        for pod in pods:
            status = statuses[pod["metadata"]["name"]]
            consumers = [consumer["uid"] for consumer in status.get("reservedFor", [])]
            assert consumers == [pod["metadata"]["uid"]], "a claim is not reserved for just its pod"
            results = status["allocation"]["devices"]["results"]
            assert len(results) == 1, "a claim does not have one device"
            driver, pool, device = (results[0][key] for key in ("driver", "pool", "device"))
            assert (driver, pool, device in names) == (_DRIVER, pod["spec"]["nodeName"], True), "a GPU is elsewhere"
            held.add((pool, device))
        assert len(held) == self.pods, "a GPU is held twice"

    def _pod(self, name: str, scheduler: str) -> Manifest:
        pod = super()._pod(name, scheduler)
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
        pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
        return pod


WORKLOADS = {
    "plain": Workload(3000, 1000, target=1),
    "pinned": Workload(3000, 1000, target=1, pinned=True),
    "claims": ClaimWorkload(2000, 500, target=2),
}


def _slice(node: str) -> Manifest:
    """As a driver would publish it: no two GPUs are quite the same."""
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "index": {"int": index},
                "uuid": {"string": f"{node}-gpu-{index}"},
                "model": {"string": "tern"},
                "driverVersion": {"version": "1.0.0"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for index in range(_GPUS_PER_NODE)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {"metadata": {"name": node}, "spec": {"driver": _DRIVER, "nodeName": node, "pool": pool, "devices": devices}}


def _claim(name: str) -> Manifest:
    large = _selecting(f"device.capacity['{_DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0")
    request = {"name": "gpu", "exactly": {"deviceClassName": _DRIVER} | large}
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}


def _selecting(expression: str) -> Manifest:
    return {"selectors": [{"cel": {"expression": expression}}]}


def _cpus(pod: Manifest) -> list[int]:
    return list(members(parse_cpus(json.loads(pod["metadata"]["annotations"][RESOURCE_STATUS]).get("cpuset", ""))))


async def _each(count: int, create: Callable[[int], Any]) -> None:
    await asyncio.gather(*map(create, range(count)))
