"""The pods and claims that the runs submit, and writes that outlast an outage of the API server."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from moorage.kube.client import JSON, MERGE_PATCH, Client
from moorage.kube.errors import KubeError, StatusError
from moorage.kube.wire.koordinator import NUMA_SPEC
from moorage.lab import devices, hardware

PODS = "/api/v1/namespaces/default/pods"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
TEMPLATES = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates"
CLAIM_CONTROLLERS = ("resourceclaim-controller", "garbage-collector-controller")
AT_ONCE = {"gracePeriodSeconds": 0}

Manifest = dict[str, Any]


def pinned_pod(name: str, cpus: int, annotations: Mapping[str, str] | None = None, **spec: Any) -> Manifest:
    """Its CPUs and devices must all be in one zone."""
    container = {"name": "main", "image": "none", "resources": {"limits": {"cpu": str(cpus), "memory": "64Mi"}}}
    policy = {NUMA_SPEC: '{"numaTopologyPolicy":"SingleNUMANode"}'}
    return {
        "metadata": {"name": name, "annotations": policy | dict(annotations or {})},
        "spec": {"schedulerName": "moorage", "containers": [container], **spec},
    }


def in_gang(name: str, size: int) -> dict[str, str]:
    return {"gang.scheduling.koordinator.sh/name": name, "gang.scheduling.koordinator.sh/min-available": str(size)}


def gpu_claim(name: str, count: int = 1) -> Manifest:
    request = {"name": "gpus", "exactly": {"deviceClassName": devices.GPUS, "count": count}}
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}


def gpu_template(name: str, count: int = 1) -> Manifest:
    return {"metadata": {"name": name}, "spec": {"spec": gpu_claim(name, count)["spec"]}}


def using(claim: str) -> list[Manifest]:
    return [{"name": "gpus", "resourceClaimName": claim}]


def using_template(template: str) -> list[Manifest]:
    return [{"name": "gpus", "resourceClaimTemplateName": template}]


async def add_nodes(client: Client, machine: hardware.Hardware, labels: list[dict[str, str]]) -> None:
    """One for each set of labels."""
    await hardware.install_topology_api(client)
    await devices.install_classes(client)
    await asyncio.gather(*(hardware.add_node(client, f"node-{i}", machine, each) for i, each in enumerate(labels)))


async def write(client: Client, method: str, path: str, body: object = None, content_type: str = JSON) -> None:
    """Until it has landed. An API server that is starting also answers 403."""
    while True:
        try:
            await client.request(method, path, body, content_type=content_type)
            return
        except StatusError as error:
            if (method, error.code) in (("POST", 409), ("DELETE", 404)):
                return
            if not error.is_transient and error.code != 403:
                raise
        except KubeError:
            pass
        await asyncio.sleep(0.25)


async def touch(client: Client, path: str, part: str = "annotations") -> None:
    """Tries once to change one of an object's `labels` or `annotations`, which no rule reads."""
    patch = {"metadata": {part: {"example.com/beat": str(time.monotonic_ns())}}}
    with suppress(KubeError):
        await client.request("PATCH", path, patch, content_type=MERGE_PATCH)
