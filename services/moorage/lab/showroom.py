"""The cluster that the examples are written for: its APIs and nodes, and the examples themselves."""

import json
import os
from dataclasses import replace
from pathlib import Path

from moorage.kube.client import Client
from moorage.lab import apis, devices, hardware
from moorage.model._network_topology import HierarchyApi
from moorage.model._queues import QueueApi
from moorage.model.gangs import GroupApi

NODES = {
    "small": hardware.TWO_ZONES,
    "two-sockets": replace(hardware.TWO_SOCKETS, gpus_per_zone=2, nics_per_zone=1),
    "four-zones": replace(hardware.FOUR_ZONES, gpus_per_zone=1, nics_per_zone=1),
}
REAL_NODE_TAINT = "lab.moorage.io/real"


async def furnish(client: Client) -> None:
    await hardware.install_topology_api(client)
    await apis.install_pod_groups(client, GroupApi.VOLCANO)
    await apis.install_queues(client, QueueApi.VOLCANO)
    await apis.install_hierarchies(client, HierarchyApi.VOLCANO)
    await devices.install_classes(client)
    for name, machine in NODES.items():
        await hardware.add_node(client, name, machine)


async def add_real_node(client: Client, name: str) -> None:
    """Adds a Node of this machine's size.

    Its topology is left to its enforcer, and a taint keeps the examples off it.
    """
    gib = max(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**30, 1)
    machine = hardware.Hardware(sockets=1, cores_per_zone=os.cpu_count() or 1, threads=1, gib_per_zone=gib)
    taint = {"key": REAL_NODE_TAINT, "effect": "NoSchedule"}
    await apis.create(client, "/api/v1/nodes", machine.node(name) | {"spec": {"taints": [taint]}})


def examples() -> Path:
    """The folder of examples. A wheel carries it inside this package; a checkout has it at its top."""
    lab = Path(__file__).parent
    return lab / "examples" if (lab / "examples").is_dir() else lab.parents[2] / "examples"


def numbered_examples() -> list[Path]:
    """In the order of their numbers, which matters: where a pod lands depends on those before it."""
    return sorted(examples().glob("[0-9]*-*.yaml"), key=lambda each: int(each.name.partition("-")[0]))


async def unanswered(client: Client) -> set[str]:
    """The names of the pods in the default namespace that have neither a node nor a condition yet."""
    pods = json.loads(await client.request("GET", "/api/v1/namespaces/default/pods"))["items"]
    return {
        pod["metadata"]["name"] for pod in pods if not (pod["spec"].get("nodeName") or pod["status"].get("conditions"))
    }
