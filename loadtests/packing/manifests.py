"""Machines and jobs as Kubernetes objects. Every GPU is a DRA device whose capacity can be shared."""

import json
from typing import Any

from loadtests.packing.mixes import WHOLE_GPU, Job, Machine
from moorage.kube.wire.koordinator import NUMA_SPEC
from moorage.lab import devices
from moorage.lab.hardware import Hardware

Manifest = dict[str, Any]

CAPACITY = "compute"


def of_machine(machine: Machine) -> list[Manifest]:
    if machine.zones:
        cpus, gib = machine.millicores // 1000 // machine.zones, machine.mib // 1024 // machine.zones
        hardware = Hardware(sockets=machine.zones, cores_per_zone=cpus // 2, gib_per_zone=gib)
        return [hardware.topology(machine.name), hardware.node(machine.name)]
    node = Hardware().node(machine.name)
    node["status"]["capacity"] = node["status"]["allocatable"] = _amounts(machine) | {"pods": "110"}
    gpus = [
        {
            "name": f"gpu-{index}",
            "attributes": {"model": {"string": machine.model}},
            "allowMultipleAllocations": True,
            "capacity": {CAPACITY: {"value": str(WHOLE_GPU)}},
        }
        for index in range(machine.gpus)
    ]
    return [devices.local_slice(devices.GPUS, machine.name, gpus), node]


def pod(name: str, job: Job, *, pinned: bool) -> Manifest:
    annotations = {NUMA_SPEC: '{"numaTopologyPolicy":"SingleNUMANode"}'} if pinned else {}
    container = {"name": "main", "image": "none", "resources": {"requests": _amounts(job), "limits": _amounts(job)}}
    claims = [{"name": "gpu", "resourceClaimName": name}] if job.gpus else []
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "uid": name, "annotations": annotations},
        "spec": {"schedulerName": "moorage", "containers": [container], "resourceClaims": claims},
        "status": {"qosClass": "Guaranteed"},
    }


def claim(name: str, job: Job) -> Manifest:
    exactly = {"deviceClassName": devices.GPUS, "count": job.gpus, "capacity": {"requests": {CAPACITY: str(job.share)}}}
    if job.models:
        expression = f"device.attributes['{devices.GPUS}'].model in {json.dumps(job.models)}"
        exactly["selectors"] = [{"cel": {"expression": expression}}]
    return {
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "default", "uid": f"claim-{name}"},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}},
    }


def _amounts(of: Machine | Job) -> dict[str, str]:
    return {"cpu": f"{of.millicores}m", "memory": f"{of.mib}Mi"}
