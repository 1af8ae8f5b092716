"""Measures the peak memory of every service and of nats-server on a large cluster, and compares it with the chart's.

The objects are in a real API server, which needs about 6 GiB for them. The services list them, bind a pod, write their
checkpoints, and show the present and a past moment on the dashboard.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import yaml

from loadtests.race.objects import create, several
from loadtests.race.workloads import CLAIMS, NODES, PODS, Creation, Manifest, node_name
from loadtests.rig import objects
from loadtests.rig.running import peak_mebibytes, run_in_folder, until
from loadtests.rig.services import ROLES, services
from loadtests.synthetic import GPU_MACHINE
from moorage.bus.checkpoints import manifests
from moorage.bus.connection import Bus
from moorage.events.base import PLANNER, WATCHER
from moorage.kube.client import MERGE_PATCH, Client
from moorage.kube.wire.devices import DRA
from moorage.kube.wire.koordinator import RESOURCE_STATUS
from moorage.lab import devices, hardware, programs
from moorage.lab.control_plane import control_plane
from moorage.lab.nats_server import nats_server
from moorage.lab.processes import LOOPBACK, free_ports
from moorage.model.quantities import MEMORY, parse_amount

_VALUES = Path(__file__).parent.parent / "deploy/k8s/chart/values-large.yaml"
_REPLICAS = 50
_PINNED, _WITH_GPU = range(4), range(4, 8)
"""The slots on a node of the pods that are pinned, and of those that have a claim if the node has GPUs."""


def _has_gpus(node: int) -> bool:
    return node % 5 == 0


def _nodes(count: int) -> Iterator[Creation]:
    yield f"{DRA}/deviceclasses", devices.device_class(devices.GPUS)
    for number in range(count):
        name, machine = node_name(number), GPU_MACHINE if _has_gpus(number) else hardware.TWO_SOCKETS
        yield from ((NODES, machine.node(name)), (hardware.TOPOLOGIES, machine.topology(name)))
        yield from ((f"{DRA}/resourceslices", each) for each in machine.slices(name))


def _running_pod(number: int, nodes: int) -> Manifest:
    """A replica. One on each node limits its traffic, so that the registrar lists every pod for the enforcers."""
    (slot, node), app = divmod(number, nodes), f"workload-{number // _REPLICAS}"
    pod = objects.pinned_pod(f"{app}-7d9f8c6b5-{number:06}", 1, nodeName=node_name(node))
    annotations = {RESOURCE_STATUS: json.dumps({"cpuset": str(2 + slot)})} if slot in _PINNED else {}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": f"{app:0>36}", "controller": True}
    pod["metadata"] |= {
        "labels": {"app": app, "pod-template-hash": "7d9f8c6b5", "team": f"team-{slot}"},
        "annotations": annotations | ({} if slot else {"kubernetes.io/egress-bandwidth": "100M"}),
        "ownerReferences": [owner],
    }
    return pod


async def _run_pod(client: Client, number: int, nodes: int) -> None:
    pod, (slot, node) = _running_pod(number, nodes), divmod(number, nodes)
    name, has_gpu = pod["metadata"]["name"], slot in _WITH_GPU and _has_gpus(node)
    pod["spec"]["resourceClaims"] = objects.using(name) * has_gpu
    created = await client.request("POST", PODS, pod, timeout=120)
    if has_gpu:
        result = {"request": "gpus", "driver": devices.GPUS, "pool": node_name(node), "device": f"gpu-{slot}"}
        user = {"resource": "pods", "name": name, "uid": json.loads(created)["metadata"]["uid"]}
        status = {"status": {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}}
        await client.request("POST", CLAIMS, objects.gpu_claim(name), timeout=120)
        await client.request("PATCH", f"{CLAIMS}/{name}/status", status, content_type=MERGE_PATCH, timeout=120)


async def _exercise(client: Client, nats_url: str, dashboard: str) -> None:
    async def is_bound() -> bool:
        return b'"nodeName"' in await client.request("GET", f"{PODS}/probe", timeout=120)

    await client.request("POST", CLAIMS, objects.gpu_claim("probe"), timeout=120)
    await client.request("POST", PODS, objects.pinned_pod("probe", 2, resourceClaims=objects.using("probe")))
    await until(is_bound, "no pod is bound", 1, patience=600)
    async with Bus(nats_url, "loadtest") as bus, aiohttp.ClientSession(dashboard) as session:
        log = await bus.open_log()

        async def has_checkpoints() -> bool:
            of_facts, of_planner = [await manifests(log, writer) for writer in (WATCHER, PLANNER)]
            return bool(of_facts and of_planner) and of_planner[-1].time_ms >= of_facts[0].time_ms

        async def shows(at: str) -> bool:
            async with session.get("/api/summary", params={"at": at} if at else {}) as response:
                return response.ok

        await until(has_checkpoints, "no checkpoint is written", 1, patience=600)
        past = str((await log.verify()).last_seq - 1)
        await until(lambda: shows(""), "the dashboard shows nothing", 1, patience=600)
        await until(lambda: shows(past), "the dashboard shows no past moment", 1, patience=600)


async def measure(folder: Path, nodes: int, pods: int) -> list[str]:
    async with (
        control_plane(programs.kubernetes(), folder / "kubernetes", controllers=()) as plane,
        nats_server(programs.nats_server(), folder / "nats") as nats,
        plane.client() as client,
    ):
        await hardware.install_topology_api(client)
        await create(client, _nodes(nodes))
        await several(_run_pod(client, number, nodes) for number in range(pods))
        address = f"{LOOPBACK}:{free_ports(1)[0]}"
        with services(client, folder, {"MOORAGE_NATS": nats.url, "MOORAGE_KUBECONFIG": plane.kubeconfig}) as running:
            processes = {role: running.add(role) for role in ROLES}
            processes |= {"auditor": running.add("auditor", f"--dashboard={address}"), "nats": nats.process}
            await _exercise(client, nats.url, f"http://{address}")
            peaks, problems = {name: peak_mebibytes(each.pid) for name, each in processes.items()}, running.defects()

    values = yaml.safe_load(_VALUES.read_text())
    print(f"MiB with {nodes:,} nodes and {pods:,} pods\n{'':12}{'peak':>8}{'request':>9}")
    for name, peak in peaks.items():
        request = parse_amount(MEMORY, values[name]["resources"]["requests"][MEMORY]) / 2**20
        print(f"{name:12}{peak:8.0f}{request:9.0f}")
        problems += [f"{name} needs more than {_VALUES.name} requests"] * (peak > request)
    return problems


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.memory", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=150_000)
    given = parser.parse_args()
    return run_in_folder("memory", lambda folder: measure(folder, given.nodes, given.pods))


if __name__ == "__main__":
    sys.exit(main())
