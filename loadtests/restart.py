"""Starts a real planner on the log of a large cluster, and measures its memory and the time to its first decision.

The API server only keeps the Lease, which is free. The facts are synthetic, and this program answers in the watcher's
place. As many facts follow the checkpoint as it holds pods, which is about when the watcher would write the next.
Usage: python -m loadtests.restart [--nodes N] [--pods N]
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path

import uvloop
from msgspec.structs import replace

from loadtests.rig.running import peak_mebibytes
from loadtests.synthetic import Shape, bound, nodes, pod_and_claim
from moorage.bus.checkpoints import write_checkpoint
from moorage.bus.connection import Bus
from moorage.bus.writer import Writer
from moorage.events.base import WATCHER, Event, Family
from moorage.events.checkpoints import CheckpointStarted
from moorage.events.control import EpochStarted, SyncRequested, ViewConfirmed
from moorage.events.decisions import PodPlaced
from moorage.events.facts import ClaimSeen, PodDeleted, PodSeen
from moorage.events.records import encode_event
from moorage.events.subjects import pattern
from moorage.lab import devices, programs
from moorage.lab.control_plane import control_plane
from moorage.lab.nats_server import nats_server
from moorage.lab.processes import Process
from moorage.model.claims import DeviceAllocation, Result
from moorage.model.placements import Allocation, Placement, ZoneAmounts

_MOST_SECONDS, _MOST_MEBIBYTES = 20, 1024
_REPLICAS = 50


def running(number: int, node_count: int, generation: int = 0) -> Iterator[Event]:
    """On each node four pods are pinned, and where there are GPUs, four others have one each."""
    slot, home = divmod(number, node_count)
    shape = Shape(1000, pinned=slot < 4, gpus=int(home % 2 and 4 <= slot < 8))
    pod, claim = pod_and_claim(f"workload-{number // _REPLICAS}-7d9f8c6b5-{generation}{number:06}", shape)
    labels = {"app": f"workload-{number // _REPLICAS}", "pod-template-hash": "7d9f8c6b5", "team": f"team-{slot}"}
    pod = replace(pod, labels=labels, controller=f"{number // _REPLICAS:036}", controller_kind="ReplicaSet")
    held = Allocation(str(2 + slot), (ZoneAmounts(0, pod.requests),)) if shape.pinned else Allocation()
    yield PodSeen(bound(pod, Placement(f"node-{home}", held)))
    if claim:
        given = DeviceAllocation((Result("gpu", devices.GPUS, f"node-{home}", f"gpu-{slot}"),))
        yield ClaimSeen(replace(claim, allocation=given, reserved_for=(pod.ref.uid,), protected=True))


def churn(pods: int, node_count: int) -> Iterator[Event]:
    for number in range(pods // 2, pods):
        old, new = (next(running(number, node_count, generation)) for generation in (0, 1))
        assert isinstance(old, PodSeen)
        yield from (PodDeleted(old.pod.ref), new)


async def write_history(writer: Writer, node_count: int, pods: int) -> None:
    facts = [*nodes(node_count), *(fact for number in range(pods) for fact in running(number, node_count))]
    started = await writer.append(EpochStarted("loadtest"), CheckpointStarted())
    await write_checkpoint(writer, map(encode_event, facts), *started)
    pod, claim = pod_and_claim("waiting", Shape(2000, pinned=True, gpus=1))
    assert claim is not None
    plain = pod_and_claim("plain", Shape(1000))[0]
    await writer.append(*churn(pods, node_count), ClaimSeen(claim), PodSeen(pod), PodSeen(plain))


async def answer(writer: Writer) -> None:
    async with aclosing(writer.log.follow(pattern(SyncRequested))) as batches:
        async for batch in batches:
            for request in (record.event for record in batch if isinstance(record.event, SyncRequested)):
                await writer.append(ViewConfirmed(request.step.epoch))


async def first_placement(writer: Writer) -> None:
    async with aclosing(writer.log.follow(pattern(Family.DECISION))) as batches:
        async for batch in batches:
            if any(isinstance(record.event, PodPlaced) for record in batch):
                return


async def measure(folder: Path, kubernetes: Path, nats: Path, node_count: int, pods: int) -> tuple[float, float]:
    async with (
        control_plane(kubernetes, folder / "kubernetes", controllers=()) as plane,
        nats_server(nats, folder / "nats") as server,
        Bus(server.url, "loadtest") as bus,
    ):
        await write_history(writer := Writer(await bus.open_log(), WATCHER, 1), node_count, pods)
        answering, began = asyncio.create_task(answer(writer)), time.monotonic()
        flags = f"--nats={server.url}", f"--kubeconfig={plane.kubeconfig}"
        planner = Process("planner", [sys.executable, "-m", "moorage.cli", "planner", *flags], folder / "planner.log")
        try:
            await asyncio.wait_for(first_placement(writer), 300)
            return time.monotonic() - began, peak_mebibytes(planner.pid)
        finally:
            answering.cancel()
            planner.stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=150_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="moorage-restart-") as folder:
        needed = Path(folder), programs.kubernetes(), programs.nats_server()
        seconds, mebibytes = uvloop.run(measure(*needed, arguments.nodes, arguments.pods))
    print(f"{arguments.nodes} nodes and {arguments.pods} running pods")
    print(f"first decision after {seconds:.1f} s (target {_MOST_SECONDS})")
    print(f"the planner's peak memory: {mebibytes:.0f} MiB (target {_MOST_MEBIBYTES})")
    return seconds > _MOST_SECONDS or mebibytes > _MOST_MEBIBYTES


if __name__ == "__main__":
    sys.exit(main())
