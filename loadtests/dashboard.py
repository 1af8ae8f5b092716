"""Checks that a refresh of the dashboard costs the same on a large cluster as on a small one.

    python -m loadtests.dashboard [--nodes 5000] [--pods-per-node 20]

The auditor runs in this process against a real nats-server, so that the CPU time and the longest stall of the
event loop are what `moorage run` would give up. It exits with 1 if a ratio is out of bounds.
"""

import argparse
import asyncio
import gc
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Iterator
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
import psutil
from msgspec.structs import replace

from moorage.auditor import service
from moorage.auditor.access import LOOPBACK, Access
from moorage.bus.checkpoints import write_checkpoint
from moorage.bus.connection import Bus
from moorage.bus.writer import Writer
from moorage.events.base import WATCHER
from moorage.events.checkpoints import CheckpointStarted
from moorage.events.control import EpochStarted
from moorage.events.facts import PodSeen, Seen
from moorage.events.records import encode_event
from moorage.kube._facts import sources
from moorage.lab import programs
from moorage.lab.hardware import Hardware
from moorage.lab.nats_server import nats_server
from moorage.model.placements import Allocation, Condition
from moorage.model.pods import Pod, PodRef
from moorage.runtime._gc import raise_gc_thresholds
from moorage.runtime.tasks import cancel_all

MACHINE = Hardware(cores_per_zone=16, gib_per_zone=128, gpus_per_zone=2)
SMALL = 50
ROUTES = ("log", "summary", "loads", "nodes?offset=24", "pending?limit=6")
ROUNDS = 30
CHANGES_PER_ROUND = 50
MOST_REFRESH_RATIO = 2.0
MOST_STALL_SHARE = 0.2
MOST_BACK_SHARE = 0.2


class Cost(NamedTuple):
    cpu_ms: float
    stall_ms: float
    """The most CPU time that the event loop spent without a turn for anyone else."""


def pod(node: int, index: int, *, bound: bool = True, priority: int = 0) -> PodSeen:
    name = f"job-{node}-{index}"
    made = Pod(PodRef(name, "default", name), scheduler="moorage", requests={"cpu": 2000, "memory": 2**32})
    if not bound:
        return PodSeen(replace(made, condition=Condition("Unschedulable", "no single zone has room")))
    cpus = f"{2 * index % 64}-{2 * index % 64 + 1}"
    return PodSeen(replace(made, node=f"node-{node:04}", priority=priority, allocation=Allocation(cpus)))


def facts(nodes: int, pods_per_node: int) -> Iterator[Seen]:
    for node in range(nodes):
        name = f"node-{node:04}"
        manifests = [(sources.NODES, MACHINE.node(name)), (sources.TOPOLOGIES, MACHINE.topology(name))]
        for source, manifest in manifests + [(sources.SLICES, each) for each in MACHINE.slices(name)]:
            yield source.fact_of(msgspec.Raw(msgspec.json.encode(manifest)))
        yield from (pod(node, index) for index in range(pods_per_node))
        yield pod(node, -1, bound=False)


async def cost_of(work: Awaitable[object]) -> Cost:
    longest = 0.0

    async def take_turns() -> None:
        nonlocal longest
        while True:
            before = time.process_time()
            await asyncio.sleep(0.002)
            longest = max(longest, time.process_time() - before)

    turns, started = asyncio.create_task(take_turns()), time.process_time()
    await work
    spent = time.process_time() - started
    await cancel_all([turns])
    return Cost(1000 * spent, 1000 * longest)


async def measure(nats_url: str, nodes: int, pods_per_node: int) -> dict[str, Cost]:
    access = Access((LOOPBACK, 0))
    with service.listen(access) as listener:
        auditor = asyncio.create_task(service.run(nats_url, listener, access))
        async with Bus(nats_url, "load") as bus, aiohttp.ClientSession(service.url_of(listener)) as session:
            writer = Writer(log := await bus.open_log(), WATCHER, 1)
            await writer.append(EpochStarted("load"), CheckpointStarted())
            await write_checkpoint(writer, map(encode_event, facts(nodes, pods_per_node)), 2, 2)

            async def ask(route: str) -> bytes:
                async with session.get(f"/api/{route}", raise_for_status=True) as response:
                    return await response.read()

            async def refresh(number: int) -> None:
                """Pods change, the auditor takes that in, and the page asks what it asks every second."""
                first = number * CHANGES_PER_ROUND
                changed = range(first, first + CHANGES_PER_ROUND)
                await writer.append(*(pod(n % nodes, 0, priority=number + 1) for n in changed))
                last = (await log.verify()).last_seq
                while msgspec.json.decode(await ask("nodes?limit=0"))["sequence"] < last:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                await asyncio.gather(*map(ask, ROUTES))

            memory = psutil.Process().memory_info().rss
            costs = {"first look": await cost_of(ask("summary"))}
            summary = msgspec.json.decode(await ask("summary"))["summary"]
            assert (summary["nodes"], summary["bound_pods"]) == (nodes, nodes * pods_per_node), summary
            print(f"{nodes} nodes: the present takes {(psutil.Process().memory_info().rss - memory) >> 20} MiB")
            rounds = [await cost_of(refresh(number)) for number in range(ROUNDS)]
            costs["refresh"] = Cost(*map(statistics.median, zip(*rounds, strict=True)))
            costs["search"] = await cost_of(ask("nodes?q=job-42-"))
            costs["a pod"] = await cost_of(ask("pods/default/job-7-0"))
            last = (await log.verify()).last_seq
            costs["slider back"] = await cost_of(ask(f"summary?at={last - 1000}"))
            costs["slider forward"] = await cost_of(ask(f"summary?at={last - 900}"))
        await cancel_all([auditor])
    return costs


async def main(nodes: int, pods_per_node: int) -> bool:
    results = []
    for size in (SMALL, nodes):
        with tempfile.TemporaryDirectory() as folder:
            async with nats_server(programs.nats_server(), Path(folder)) as server:
                results.append(await measure(server.url, size, pods_per_node))
    small, large = results
    print(f"{'ms of CPU':16}{SMALL:>10}{nodes:>10}{'longest stall':>16}")
    for name, cost in large.items():
        print(f"{name:16}{small[name].cpu_ms:10.0f}{cost.cpu_ms:10.0f}{cost.stall_ms:16.0f}")
    ratio = large["refresh"].cpu_ms / small["refresh"].cpu_ms
    share = large["first look"].stall_ms / large["first look"].cpu_ms
    print(f"A refresh costs {ratio:.2f} times that at {SMALL} nodes (at most {MOST_REFRESH_RATIO}).")
    print(f"The longest stall is {share:.0%} of the first look (at most {MOST_STALL_SHARE:.0%}).")
    back = large["slider back"].cpu_ms / large["first look"].cpu_ms
    print(f"A step back costs {back:.0%} of the first look (at most {MOST_BACK_SHARE:.0%}).")
    return back <= MOST_BACK_SHARE and ratio <= MOST_REFRESH_RATIO and share <= MOST_STALL_SHARE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods-per-node", type=int, default=20)
    arguments = parser.parse_args()
    gc.freeze()
    raise_gc_thresholds()
    sys.exit(not asyncio.run(main(arguments.nodes, arguments.pods_per_node)))
