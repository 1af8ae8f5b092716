"""The nodes, pods and devices of a busy run."""

from collections.abc import Iterator, Mapping
from typing import Any

from loadtests.rig import objects
from loadtests.rig.objects import Manifest
from moorage.kube.wire.devices import DRA
from moorage.lab import devices, hardware

NODES = "/api/v1/nodes"
SLICES = f"{DRA}/resourceslices"
GPU = "example.com/gpu"
"""An extended resource, as a device plugin would offer it."""
AREA = "example.com/area"
"""The label and the taint of the nodes that are set aside for one trouble."""
RACK = "example.com/rack"
FINALIZER = "example.com/keep"
HIGH = "high"

Creation = tuple[str, Manifest]
"""A collection's path, and an object for it."""


def node(
    name: str,
    area: str = "",
    machine: hardware.Hardware = hardware.TWO_ZONES,
    *,
    gpus: int = 0,
    labels: Mapping[str, str] | None = None,
) -> Iterator[Creation]:
    manifest = machine.node(name, ({AREA: area} if area else {}) | dict(labels or {}))
    if area:
        manifest["spec"] = {"taints": [{"key": AREA, "value": area, "effect": "NoSchedule"}]}
    if gpus:
        for amounts in ("capacity", "allocatable"):
            manifest["status"][amounts][GPU] = str(gpus)
    yield hardware.TOPOLOGIES, machine.topology(name)
    yield from ((SLICES, each) for each in machine.slices(name))
    yield NODES, manifest


def within(area: str) -> Manifest:
    """The part of a pod's spec that sends it to an area."""
    return {"nodeSelector": {AREA: area}, "tolerations": [{"key": AREA, "value": area}]}


def pod(
    name: str, area: str = "", *, cpu: str = "100m", gpus: int = 0, metadata: Manifest | None = None, **spec: Any
) -> Manifest:
    """With no grace period, since no kubelet would see to its end."""
    resources = {"requests": {"cpu": cpu}} | ({"limits": {GPU: str(gpus)}} if gpus else {})
    spec |= {"containers": [{"name": "main", "image": "none", "resources": resources}]}
    spec |= {"schedulerName": "moorage", "terminationGracePeriodSeconds": 0} | (within(area) if area else {})
    return {"metadata": {"name": name} | (metadata or {}), "spec": spec}


def members(gang: str, size: int) -> list[str]:
    return [f"{gang}-{number}" for number in range(size)]


def gang_of(member: str) -> str:
    return member.rpartition("-")[0]


def in_gang(name: str, size: int) -> Manifest:
    return {"annotations": objects.in_gang(name, size), "labels": {"gang": name}}


def same_rack_as(gang: str) -> Manifest:
    term = {"topologyKey": RACK, "labelSelector": {"matchLabels": {"gang": gang}}}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def high_priority() -> Creation:
    return "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": HIGH}, "value": 1000}


def nic_claim(name: str, selector: str = "true") -> Manifest:
    exactly = {"deviceClassName": devices.NICS, "selectors": [{"cel": {"expression": selector}}]}
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [{"name": "nic", "exactly": exactly}]}}}


def wordy_attribute(number: int) -> tuple[str, str]:
    """The longest domain and name that an attribute may have."""
    return "d" * 59 + ".com", f"attribute_{number:022}"


def wordy_value(device: int, generation: int) -> str:
    return f"{device:032}{generation:032}"


def wordy_slice(node_name: str, generation: int) -> Manifest:
    """As many devices as a slice may have, each with as many attributes, and all as long as they may be."""
    names = ["/".join(wordy_attribute(number)) for number in range(32)]
    listed = [
        {"name": f"nic-{index}", "attributes": {name: {"string": wordy_value(index, generation)} for name in names}}
        for index in range(128)
    ]
    manifest = devices.local_slice(devices.NICS, node_name, listed)
    manifest["spec"]["pool"]["generation"] = generation
    return manifest


def attachable_slice(node_name: str) -> Manifest:
    """Its one device holds back a Binding until its driver has attached it."""
    device = {"name": "fabric", "bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    return devices.local_slice(devices.NICS, node_name, [device])
