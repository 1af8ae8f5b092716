"""Measures what a pod costs each service, with one planner and with one for each of two pools.

The services are processes of their own. The pods are created while decisions are paused, and then bound. CPU time is
counted for both phases, to the last Event.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from loadtests.race import checks, objects
from loadtests.race.preparing import at_rest, copy_of, prepared
from loadtests.race.workloads import EVENTS, NODES, PODS, Creation, Manifest, Workload
from loadtests.rig.running import FailedError, run_in_folder, until
from loadtests.rig.services import ROLES, services
from moorage.kube.client import MERGE_PATCH, Client
from moorage.lab import programs
from moorage.lab.nats_server import nats_server
from moorage.lab.processes import Process

_LABEL, _POOLS = "moorage.io/pool", ("default", "second")
_RATE = "pods a second"


@dataclass(frozen=True)
class TwoPools(Workload):
    """Every second node and pod is in the second pool."""

    def cluster(self) -> Iterator[Creation]:
        for path, manifest in super().cluster():
            if path == NODES:
                manifest["metadata"]["labels"][_LABEL] = _pool_of(manifest)
            yield path, manifest

    def backlog(self) -> Iterator[Creation]:
        return iter(())

    def pod(self, number: int) -> Manifest:
        pod = super().pod(number)
        pod["spec"]["nodeSelector"] = {_LABEL: _pool_of(pod)}
        return pod


def _pool_of(manifest: Manifest) -> str:
    return _POOLS[int(manifest["metadata"]["name"][-1]) % 2]


def _cpu_seconds(process: Process) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2])


async def _pause(client: Client, value: str | None) -> None:
    patch = {"metadata": {"labels": {"scheduling.moorage.io/paused": value}}}
    await client.request("PATCH", "/api/v1/namespaces/kube-system", patch, content_type=MERGE_PATCH)


async def run(workload: TwoPools, etcd: Path, folder: Path, planners: int) -> dict[str, float]:
    """The rate of Bindings, and each process's milliseconds of CPU for a pod."""
    async with copy_of(etcd) as plane, plane.client() as client, nats_server(programs.nats_server(), folder) as nats:
        (config := folder / "moorage.json").write_text(json.dumps({"pools": {"names": _POOLS[1:planners]}}))
        with services(client, folder, {"MOORAGE_NATS": nats.url, "MOORAGE_KUBECONFIG": plane.kubeconfig}) as running:
            processes = {role: running.add(role) for role in ROLES if role != "planner"}
            for pool in _POOLS[:planners]:
                processes[f"planner of {pool}"] = running.add("planner", f"--config={config}", f"--pool={pool}")
            processes |= {"nats-server": nats.process, **plane.processes}
            logs = [each.log for each in running.copies["planner"]]
            await until(lambda: all(": deciding" in each.read_text() for each in logs), "a planner does not decide")
            await _pause(client, "true")
            await at_rest(*processes.values())

            before = {name: _cpu_seconds(each) for name, each in processes.items()}
            await objects.create(client, ((PODS, workload.pod(number)) for number in range(workload.pods)))
            await at_rest(*processes.values())
            await _pause(client, None)
            began, bound = time.monotonic(), set()
            while len(bound) < workload.pods:
                watch = objects.changes(plane.kubeconfig, PODS, fieldSelector="spec.nodeName!=", resourceVersion="0")
                async with aclosing(watch):
                    async for name, _ in watch:
                        bound.add(name)
                        if len(bound) == workload.pods:
                            break
            figures = {_RATE: workload.pods / (time.monotonic() - began)}

            async def has_all_events() -> bool:
                return (await objects.head(client, EVENTS))[0] >= workload.pods

            await until(has_all_events, "Events are missing", 0.5)
            figures |= {
                name: 1000 * (_cpu_seconds(processes[name]) - at) / workload.pods for name, at in before.items()
            }
            listed = [await objects.items(client, path) for path in (NODES, PODS)]
            if faults := [*checks.faults(workload, *listed, []), *running.defects()]:
                raise FailedError("; ".join(faults[:5]))
    return figures


async def measure(folder: Path, workload: TwoPools, rounds: int) -> list[str]:
    etcd, runs = await prepared(workload, folder), {1: [], 2: []}
    for number in range(rounds):
        for planners in reversed(runs) if number % 2 else runs:
            runs[planners].append(await run(workload, etcd, folder / f"{number}-{planners}", planners))
    print(f"{workload.pods:,} pods on {workload.nodes:,} nodes: the rate, and ms of CPU for a pod. Medians of {rounds}")
    print(f"{'':20}{'1 planner':>12}{'2 planners':>12}")
    for name in runs[2][0]:
        cells = (f"{median(run[name] for run in each):.2f}" if name in each[0] else "" for each in runs.values())
        print(f"{name:20}", *(f"{cell:>12}" for cell in cells), sep="")
    return []


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.pools", description=__doc__)
    parser.add_argument("--pods", type=int, default=4000)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    workload = TwoPools("pools", given.pods, given.nodes)
    return run_in_folder("pools", lambda folder: measure(folder, workload, given.rounds))


if __name__ == "__main__":
    sys.exit(main())
