"""Builds a workload's etcd once, so that every run starts from a copy of the same bytes."""

import asyncio
import hashlib
import inspect
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from loadtests.race import contenders, workloads
from loadtests.race.objects import create, head
from loadtests.race.rows import Contender
from loadtests.race.workloads import EVENTS, PODS, Workload
from moorage.kube.client import Client
from moorage.lab import hardware, programs
from moorage.lab.control_plane import ControlPlane, control_plane
from moorage.lab.processes import Process

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_GLANCE_SECONDS = 0.3
_IDLE_CORES = 0.1
_LONGEST_REST_SECONDS = 15


async def prepared(workload: Workload, store: Path) -> Path:
    """Its etcd folder. One that is in the store already is used again, unless the workloads have changed."""
    sources = inspect.getsource(workloads), inspect.getsource(inspect.getmodule(workload))
    digest = hashlib.sha256(repr((sources, workload)).encode()).hexdigest()[:12]
    if not (folder := store / f"{workload.name}-{digest}").exists():
        with tempfile.TemporaryDirectory(dir=store) as scratch:
            async with control_plane(programs.kubernetes(), Path(scratch), ()) as plane, plane.client() as client:
                await hardware.install_topology_api(client)
                await create(client, workload.cluster())
                if workload.misfits:
                    await _add_misfits(workload, plane, client)
                await create(client, workload.backlog())
                plane.processes["kube-apiserver"].stop(grace_seconds=0)
                plane.processes["etcd"].stop()  # gently, so that a copy has nothing to recover
            (plane.directory / "etcd").rename(folder)
    return folder


async def _add_misfits(workload: Workload, plane: ControlPlane, client: Client) -> None:
    """Moorage tells them why they wait, and leaves no other trace."""

    async def all_told() -> bool:
        await asyncio.sleep(_GLANCE_SECONDS)
        return (await head(client, EVENTS))[0] >= workload.misfits

    await create(client, ((PODS, workloads.misfit(number)) for number in range(workload.misfits)))
    moorage = contenders.start(Contender.MOORAGE, workload, plane)
    try:
        await moorage.until(all_told, 600)
    finally:
        moorage.stop()
    for path in (_LEASES, EVENTS):
        await client.request("DELETE", path, timeout=120)


@asynccontextmanager
async def copy_of(etcd: Path) -> AsyncIterator[ControlPlane]:
    """A new control plane on that data, with its caches filled and nothing left to do."""
    with tempfile.TemporaryDirectory(prefix="moorage-race-") as scratch:
        shutil.copytree(etcd, Path(scratch) / "etcd", copy_function=_copy_to_disk)
        async with control_plane(programs.kubernetes(), Path(scratch), ()) as plane:
            async with plane.client() as client:
                await head(client, hardware.TOPOLOGIES)  # a custom resource is cached only once it has been asked for
            await at_rest(*plane.processes.values())
            yield plane


def _copy_to_disk(source: str, target: str) -> None:
    """Or the kernel would write it out in the middle of the race."""
    with Path(shutil.copyfile(source, target)).open("rb") as file:
        os.fsync(file.fileno())


async def at_rest(*processes: Process) -> None:
    def spent() -> float:
        return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)

    give_up_at = time.monotonic() + _LONGEST_REST_SECONDS
    while time.monotonic() < give_up_at:
        before = spent()
        await asyncio.sleep(_GLANCE_SECONDS)
        if spent() - before < _IDLE_CORES * _GLANCE_SECONDS:
            return
