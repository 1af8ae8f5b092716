"""Simulated GPUs and NICs, as their DRA drivers would publish them."""

from typing import Any

from moorage.kube.client import Client
from moorage.kube.wire.devices import DRA
from moorage.lab import apis

Manifest = dict[str, Any]

GPUS = "gpu.example.com"
NICS = "net.example.com"
"""`GPUS` and `NICS` each name both a driver and its DeviceClass."""


def gpu(node: str, index: int, zone: int) -> Manifest:
    attributes = {
        "index": {"int": index},
        "uuid": {"string": f"gpu-{node[-50:]}-{index}"},
        "model": {"string": "LATEST-GPU-MODEL"},
        "driverVersion": {"version": "1.0.0"},
    }
    return {"name": f"gpu-{index}", "attributes": attributes | _place(zone), "capacity": {"memory": {"value": "80Gi"}}}


def nic(node: str, index: int, zone: int) -> Manifest:
    return {"name": f"nic-{index}", "attributes": {"rdma": {"bool": True}} | _place(zone)}


def local_slice(driver: str, node: str, devices: list[Manifest]) -> Manifest:
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-{driver}"},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices},
    }


def device_class(driver: str) -> Manifest:
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": driver},
        "spec": {"selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}]},
    }


async def install_classes(client: Client) -> None:
    for driver in (GPUS, NICS):
        await apis.create(client, f"{DRA}/deviceclasses", device_class(driver))


def _place(zone: int) -> Manifest:
    return {
        "resource.kubernetes.io/numaNode": {"int": zone},
        "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{zone * 0x20:02x}"},
    }
