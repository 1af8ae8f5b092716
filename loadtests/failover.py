"""Times how long scheduling stops when a leader dies or is stopped, with default settings and 1,000 pending pods."""

import argparse
import asyncio
import json
import signal
import statistics
import sys
import time
from collections import defaultdict
from itertools import count, product
from pathlib import Path

from loadtests.rig import objects
from loadtests.rig.nats_cluster import SIZE, nats_cluster
from loadtests.rig.objects import CLAIMS, PODS
from loadtests.rig.running import run_in_folder, until
from loadtests.rig.services import ROLES, Services, services
from moorage.kube.client import Client
from moorage.lab import programs
from moorage.lab.control_plane import control_plane
from moorage.lab.hardware import Hardware

_TIMED = ("watcher", "planner", "allocator")
_ENDS = {"death": (signal.SIGKILL, 20), "clean stop": (signal.SIGTERM, 3)}
"""Each has its signal, and its target in seconds."""
_NODES = 100
_MACHINE = Hardware(gpus_per_zone=2)
_MORE_THAN_A_ZONE = 10


class Stopwatch:
    def __init__(self, client: Client, running: Services) -> None:
        self._client, self._services = client, running
        self._probes = count()

    async def time(self, role: str, number: signal.Signals) -> float:
        """From the signal until a pod is bound that came after the leader's end, and that needs every service."""
        leader = await until(lambda: self._services.leader(role), f"no {role} leads")
        await self._until_renewed(role)
        began = time.monotonic()
        leader.send(number)
        await until(lambda: not leader.running, f"{leader.name} does not stop", 0.01)
        await self.probe()
        seconds = time.monotonic() - began

        earlier = leader.log.read_text().count("standing by")
        leader.start()
        await until(lambda: leader.log.read_text().count("standing by") > earlier, f"{leader.name} does not stand by")
        return seconds

    async def probe(self) -> None:
        name = f"probe-{next(self._probes)}"
        await _submit_with_claim(self._client, name, 1)

        async def is_bound() -> bool:
            return "nodeName" in json.loads(await self._client.request("GET", f"{PODS}/{name}"))["spec"]

        await until(is_bound, f"{name} is not bound")

    async def _until_renewed(self, role: str) -> None:
        """The worst moment to die, since the Lease then has all its time left."""
        before = await self._services.lease(role)

        async def has_changed() -> bool:
            return await self._services.lease(role) != before

        await until(has_changed, f"the {role} does not renew its Lease")


async def _submit_with_claim(client: Client, name: str, cpus: int) -> None:
    await client.request("POST", CLAIMS, objects.gpu_claim(name))
    await client.request("POST", PODS, objects.pinned_pod(name, cpus, resourceClaims=objects.using(name)))


async def _add_backlog(client: Client, pods: int) -> None:
    """Half have a claim. None fits, so they are still there for each new leader to read, fence and judge."""

    def submit(number: int):
        if number % 2:
            return _submit_with_claim(client, f"pending-{number}", _MORE_THAN_A_ZONE)
        return client.request("POST", PODS, objects.pinned_pod(f"pending-{number}", _MORE_THAN_A_ZONE))

    await asyncio.gather(*map(submit, range(pods)))

    async def all_are_told() -> bool:
        return (await client.request("GET", PODS, timeout=120)).count(b'"reason":"Unschedulable"') >= pods

    await until(all_are_told, "the pending pods are not told why", 1)


async def measure(folder: Path, pods: int, rounds: int, ends: list[str], *, pools: bool) -> list[str]:
    times = defaultdict(list)
    async with (
        nats_cluster(programs.nats_server(), folder / "nats") as nats,
        control_plane(programs.kubernetes(), folder / "kubernetes", controllers=()) as plane,
        plane.client() as client,
    ):
        variables = {"MOORAGE_NATS": nats.url, "MOORAGE_LOG_REPLICAS": SIZE, "MOORAGE_KUBECONFIG": plane.kubeconfig}
        if pools:
            (config := folder / "moorage.json").write_text(json.dumps({"pools": {"names": ["other"]}}))
            variables["MOORAGE_CONFIG"] = config
        with services(client, folder / "services", variables) as running:
            await objects.add_nodes(client, _MACHINE, [{}] * _NODES)
            for role in ROLES * 2:
                running.add(role)
            await _add_backlog(client, pods)
            stopwatch = Stopwatch(client, running)
            await stopwatch.probe()
            for _, end, role in product(range(rounds), ends, _TIMED):
                times[role, end].append(seconds := await stopwatch.time(role, _ENDS[end][0]))
                print(f"{role}'s {end}: {seconds:.1f} s", flush=True)
            problems = running.defects()

    print(f"\nSeconds until scheduling resumes, with {pods} pending pods on {_NODES} nodes")
    print(f"{'':22}{'median':>8}{'worst':>8}{'target':>8}")
    for (role, end), seconds in times.items():
        target = _ENDS[end][1]
        print(f"{role:10}{end:12}{statistics.median(seconds):8.1f}{max(seconds):8.1f}{target:8}")
        if max(seconds) > target:
            problems.append(f"the {role}'s {end} stopped scheduling for more than {target} s")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.failover", description=__doc__)
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=_ENDS)
    parser.add_argument("--pools", action="store_true", help="configures a second pool")
    given = parser.parse_args()
    ends = [given.only] if given.only else list(_ENDS)
    return run_in_folder("failover", lambda folder: measure(folder, given.pods, given.rounds, ends, pools=given.pools))


if __name__ == "__main__":
    sys.exit(main())
