"""Joins a `Wiring` node, whose traffic is real, to a cluster: its Kubernetes objects, and its enforcer."""

import asyncio
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from moorage.bus.log import Log
from moorage.events.nodes import NetworkReported
from moorage.events.subjects import pattern
from moorage.kube.client import MERGE_PATCH, Client
from moorage.kube.errors import StatusError
from moorage.lab import apis
from moorage.lab.errors import LabError
from moorage.lab.processes import Process
from moorage.lab.wiring import Wiring
from moorage.model.desired import NetworkReport
from moorage.model.network import CONFIG_NAME, CONFIG_NAMESPACE

NODE = "wired"
CONFIG_MAPS = f"/api/v1/namespaces/{CONFIG_NAMESPACE}/configmaps"

_PODS = "/api/v1/namespaces/default/pods"
_PATIENCE_SECONDS = 60


def apart(folder: Path) -> tuple[str, ...]:
    """The flags that keep an enforcer within a folder."""
    return tuple(
        f"--{flag}={folder / name}"
        for flag, name in (("host-root", "host"), ("state-dir", "state"), ("terway-dir", "terway"))
    )


def start_enforcer(wired: Wiring, nats_url: str, log: Path, *flags: str) -> Process:
    """Starts an enforcer in the node's namespace, which needs a `Namespace.relay` to NATS.

    Unless `flags` say otherwise, the enforcer's host root is a folder beside the log, so it sees none of this machine.
    """
    flags = (*apart(log.parent), *flags)
    command = [sys.executable, "-m", "moorage.cli", "enforcer", f"--node={NODE}", f"--nats={nats_url}", *flags]
    return Process("the enforcer", command, log, prepare=wired.node.namespace.enter)


async def set_config(client: Client, data: Mapping[str, str]) -> None:
    await apis.create(client, "/api/v1/namespaces", {"metadata": {"name": CONFIG_NAMESPACE}})
    config = {"metadata": {"name": CONFIG_NAME}, "data": data}
    try:
        await client.request("PUT", f"{CONFIG_MAPS}/{CONFIG_NAME}", config)
    except StatusError as error:
        if error.code != 404:
            raise
        await client.request("POST", CONFIG_MAPS, config)


def config_data(
    total: object, ls: Mapping[str, Any] | None, be: Mapping[str, Any] | None, policy: str = "tc"
) -> dict[str, str]:
    """The data of the SLO ConfigMap. Each class that is given is enabled."""
    classes = {
        name: {"networkQOS": {"enable": True, **qos}}
        for name, qos in (("lsClass", ls), ("beClass", be))
        if qos is not None
    }
    strategies = {
        "resource-qos-config": {"policies": {"netQOSPolicy": policy}, **classes},
        "system-config": {"totalNetworkBandwidth": total},
    }
    return {key: json.dumps({"clusterStrategy": strategy}) for key, strategy in strategies.items()}


async def run_pod(
    client: Client,
    name: str,
    qos: str,
    addresses: Sequence[str],
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> str:
    """Creates a pod on the node, with the status that its kubelet would report. Returns its uid."""
    metadata = {"name": name, "labels": {"koordinator.sh/qosClass": qos} if qos else {}, "annotations": annotations}
    spec |= {"nodeName": NODE, "containers": [{"name": "main", "image": "none"}]}
    made = json.loads(await client.request("POST", _PODS, {"metadata": metadata, "spec": spec}))
    status = {"phase": "Running", "podIPs": [{"ip": address} for address in addresses]}
    await client.request("PATCH", f"{_PODS}/{name}/status", {"status": status}, content_type=MERGE_PATCH)
    return str(made["metadata"]["uid"])


async def reported(log: Log, holds: Callable[[NetworkReport], object]) -> NetworkReport:
    """Waits until the node's latest network report satisfies `holds`, and returns that report."""
    latest = None
    try:
        async with (
            asyncio.timeout(_PATIENCE_SECONDS),
            aclosing(log.follow(pattern(NetworkReported, node=NODE))) as batches,
        ):
            async for batch in batches:
                if isinstance(event := batch[-1].event, NetworkReported) and holds(latest := event.report):
                    return event.report
    except TimeoutError:
        pass
    raise LabError(f"the enforcer did not report what was expected; its last report was {latest}")
