"""Races Moorage against the real kube-scheduler, with its rate limit lifted, on the same backlog.

Each run gets a fresh control plane, and the two take turns. Usage: python -m loadtests.drain [WORKLOAD] [--rounds N]
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import uvloop

from loadtests.workloads import PODS, WORKLOADS, Workload
from moorage.kube.client import Client
from moorage.lab import programs
from moorage.lab.control_plane import ControlPlane, control_plane
from moorage.lab.processes import Process

SCHEDULERS = {"kube-scheduler": "default-scheduler", "moorage": "moorage"}
_LONGEST_DRAIN_SECONDS = 900
_LONGEST_EVENTS_SECONDS = 20


class Result(NamedTuple):
    rate: float
    """Pods per second, from the first Binding to the last."""
    bound_after: float
    """Seconds from the scheduler's start."""
    events_after: float
    events: int
    cpu_seconds: float
    mebibytes: float


def start(contender: str, plane: ControlPlane) -> Process:
    if contender == "moorage":
        flags = [f"--kubeconfig={plane.kubeconfig}", f"--data-dir={plane.directory / 'log'}"]
        return Process(contender, [sys.executable, "-m", "moorage.cli", "run", *flags], plane.directory / "moorage.log")
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 100_000, "burst": 100_000},
        "leaderElection": {"leaderElect": False},
    }
    (path := plane.directory / "scheduler.json").write_text(json.dumps(config))
    return plane.run("kube-scheduler", f"--config={path}", "--secure-port=0")


async def watch_bindings(client: Client, count: int) -> tuple[float, float]:
    """When the first pod and the last were bound. It only counts lines, so that it takes little from the race."""
    first = 0.0
    while True:  # a watch that the server ends starts again with every pod that is bound by then
        seen, params = 0, {"watch": "true", "fieldSelector": "spec.nodeName!=", "resourceVersion": "0"}
        async with aclosing(client.lines(PODS, params, silence=120)) as batches:
            async for lines in batches:
                first = first or time.monotonic()
                seen += sum(line.startswith(b'{"type":"ADDED"') for line in lines)
                if seen >= count:
                    return first, time.monotonic()


async def count_events(client: Client) -> int:
    page = json.loads(await client.request("GET", "/api/v1/namespaces/default/events", params={"limit": "1"}))
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


async def race(contender: str, workload: Workload, kubernetes: Path, folder: Path) -> Result:
    async with control_plane(kubernetes, folder, controllers=()) as plane, plane.client() as client:
        await workload.create(client, SCHEDULERS[contender])
        started, process = time.monotonic(), start(contender, plane)
        try:
            first, last = await asyncio.wait_for(watch_bindings(client, workload.pods), _LONGEST_DRAIN_SECONDS)
            events = 0
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_EVENTS_SECONDS):
                    while (events := await count_events(client)) < workload.pods:  # noqa: ASYNC110
                        await asyncio.sleep(0.1)
            done = time.monotonic()
            family = [parent := psutil.Process(process.pid), *parent.children()]
            cpu = sum(sum(member.cpu_times()[:2]) for member in family)
            memory = sum(member.memory_info().rss for member in family) / 2**20
        finally:
            process.stop()
        await workload.check(client, SCHEDULERS[contender])
    return Result((workload.pods - 1) / (last - first), last - started, done - started, events, cpu, memory)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="plain")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    workload, kubernetes = WORKLOADS[arguments.workload], programs.kubernetes()
    programs.nats_server()

    print(f"{workload.pods} {arguments.workload} pods onto {workload.nodes} nodes, on {psutil.cpu_count()} cores")
    print(f"{'':15}{'pods/s':>8}{'bound, s':>10}{'Events, s':>11}{'Events':>8}{'CPU, s':>8}{'MiB':>6}")
    results: dict[str, list[Result]] = {contender: [] for contender in SCHEDULERS}
    for _ in range(arguments.rounds):
        for contender, earlier in results.items():
            with tempfile.TemporaryDirectory(prefix="moorage-drain-") as folder:
                earlier.append(result := uvloop.run(race(contender, workload, kubernetes, Path(folder))))
            print("{:15}{:8.0f}{:10.1f}{:11.1f}{:8}{:8.1f}{:6.0f}".format(contender, *result), flush=True)

    theirs, ours = (Result(*map(statistics.median, zip(*runs, strict=True))) for runs in results.values())
    ratio = ours.rate / theirs.rate
    print(f"Moorage over kube-scheduler, by medians: {ratio:.2f} times the rate (target {workload.target:g}),")
    print(f"{theirs.bound_after / ours.bound_after:.2f} times as fast from start to the last Binding,")
    print(f"{theirs.events_after / ours.events_after:.2f} times as fast from start to the last Event.")
    return ratio < workload.target


if __name__ == "__main__":
    sys.exit(main())
