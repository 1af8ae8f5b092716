"""Lets 100,000 pods come and go under a short retention, and compares memory, disk and start-up before and after."""

import argparse
import asyncio
import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import aiohttp
import psutil

from loadtests.rig import objects
from loadtests.rig.heap import Profiler
from loadtests.rig.objects import AT_ONCE, CLAIMS, PODS, Manifest
from loadtests.rig.running import run_in_folder, until
from loadtests.rig.services import ROLES, Services, services
from moorage.bus.connection import Bus
from moorage.kube.client import Client
from moorage.lab import programs
from moorage.lab.control_plane import ALL_OF_DRA, control_plane
from moorage.lab.hardware import Hardware
from moorage.lab.nats_server import NatsServer, nats_server
from moorage.lab.processes import LOOPBACK, free_ports
from moorage.runtime.tasks import first_to_end

_NODES = 200
_MACHINE = Hardware(cores_per_zone=8, gpus_per_zone=2)
_MORE_THAN_A_ZONE = 18
_RESIDENTS = 1000
_WAVE = 250
_RETENTION_SECONDS = 10
_FORGETFUL = (*ALL_OF_DRA, "--event-ttl=1m", "--etcd-compaction-interval=1m")
_MIB = 2**20
_NEAR = {"memory": 1.5, "disk": 2, "log": 2, "start-up": 1.5}
"""The most that each kind of figure may grow by, as a ratio."""

Figures = dict[tuple[str, str], float]


class Soak:
    def __init__(self, client: Client, nats: NatsServer, running: Services, store: Path) -> None:
        self._client, self._nats, self._services, self._store = client, nats, running, store
        self._numbers = count()

    async def wave(self, name: str, size: int, *, stays: bool = False) -> None:
        """Returns once each pod has been bound or refused, and, unless it stays, has gone again."""
        manifests = list(self._manifests(name, size))
        await asyncio.gather(*(self._client.request("POST", path, each) for path, each in manifests))
        chosen = {"labelSelector": f"wave={name}"}

        async def all_are_judged() -> bool:
            params = chosen | {"fieldSelector": "spec.nodeName="}
            waiting = json.loads(await self._client.request("GET", PODS, params=params))["items"]
            return all(pod["metadata"]["name"].startswith("large") and "conditions" in pod["status"] for pod in waiting)

        await until(all_are_judged, f"the pods of the wave {name} are not bound", 0.2)
        if not stays:
            for path in (PODS, CLAIMS):
                await self._client.request("DELETE", path, AT_ONCE, params=chosen, timeout=300)

    async def restart(self) -> Figures:
        """From starting the services on the log that is there, until they have bound a pod."""
        for process in self._services:
            process.stop()
        began = time.monotonic()
        for process in self._services:
            process.start()
        await self.wave(f"probe-{next(self._numbers)}", 1)
        seconds = time.monotonic() - began
        cpu = sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in self._services)
        return {("start-up", "to the first Binding, s"): seconds, ("start-up", "CPU, s"): cpu}

    async def at_rest(self) -> Figures:
        """Once the retention has passed over all that has happened. The least of each, since trimming is a sawtooth."""
        async with Bus(self._nats.url, "soak") as bus:
            log = await bus.open_log()
            last = (await log.verify()).last_seq

            async def is_trimmed() -> bool:
                return (await log.verify()).first_seq > last

            await until(is_trimmed, "the log is not trimmed", 1)
            samples = []
            for _ in range(_RETENTION_SECONDS):
                samples.append({("log", "messages, MiB"): (await log.verify()).bytes / _MIB} | self._footprint())
                await asyncio.sleep(1)
        return {name: min(sample[name] for sample in samples) for name in samples[0]}

    def _footprint(self) -> Figures:
        processes = {role: copies[0] for role, copies in self._services.copies.items()} | {"NATS": self._nats.process}
        memory = {name: psutil.Process(process.pid).memory_info().rss for name, process in processes.items()}
        stored = 0
        for path in (self._store / "jetstream").rglob("*"):
            with suppress(FileNotFoundError):
                stored += path.stat().st_size
        return {("disk", "NATS, MiB"): stored / _MIB} | {("memory", f"{n}, MiB"): b / _MIB for n, b in memory.items()}

    def _manifests(self, wave: str, size: int) -> Iterator[tuple[str, Manifest]]:
        """Of 25 pods, one has a claim, one never fits, and three are a gang. Names, gangs and shapes never recur."""
        for index in range(size):
            number, place = next(self._numbers), index % 25
            name, labels = f"pod-{number}", {"wave": wave}
            pod = objects.pinned_pod(name, 2, tolerations=[{"key": wave, "operator": "Exists"}])
            if place == 0:
                yield CLAIMS, objects.gpu_claim(name) | {"metadata": {"name": name, "labels": labels}}
                pod["spec"]["resourceClaims"] = objects.using(name)
            elif place == 1:
                pod = objects.pinned_pod(f"large-{number}", _MORE_THAN_A_ZONE)
            elif place <= 4:
                pod["metadata"]["annotations"] |= objects.in_gang(f"{wave}-{index // 25}", 3)
            pod["metadata"]["labels"] = labels | {"own": name}
            pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = f"{2**16 + number // 10}Ki"
            yield PODS, pod


async def _look_at_dashboard(port: int) -> None:
    """The auditor follows the log only while somebody looks."""
    async with aiohttp.ClientSession() as session:
        while True:
            with suppress(aiohttp.ClientError):
                async with session.get(f"http://{LOOPBACK}:{port}/api/summary") as response:
                    await response.read()
            await asyncio.sleep(5)


async def _show_heap(profiler: Profiler, when: str) -> None:
    """Call it after the memory has been measured, since it makes nats-server collect its garbage."""
    found, collected = await profiler.heap(), []
    for _ in range(_RETENTION_SECONDS):  # the least counts, since a checkpoint may be passing through
        await profiler.collect()
        collected.append(await profiler.heap())
        await asyncio.sleep(1)
    for state, heap in (("as found", found), ("after collecting", min(collected, key=lambda each: each.allocated))):
        largest = ", ".join(f"{name} {size / _MIB:.1f}" for name, size in heap.by_function.most_common(4))
        print(f"nats-server's heap {when}, {state}: {heap.allocated / _MIB:.1f} MiB; {largest}", flush=True)


async def _compare(soak: Soak, profiler: Profiler, pods: int, problems: list[str]) -> None:
    await soak.wave("residents", _RESIDENTS, stays=True)
    await soak.at_rest()
    before = await soak.restart()
    before |= await soak.at_rest()
    await _show_heap(profiler, "before")

    began, waves = time.monotonic(), iter(range(1, pods // _WAVE + 1))

    async def send_waves() -> None:
        for number in waves:
            await soak.wave(f"wave-{number}", _WAVE)
            if number % 20 == 0:
                print(f"{number * _WAVE} pods in {time.monotonic() - began:.0f} s", flush=True)

    await asyncio.gather(send_waves(), send_waves())
    after = await soak.at_rest()
    await _show_heap(profiler, "after")
    after |= await soak.restart()

    print(f"\nWith {_RESIDENTS} pods on {_NODES} nodes, before and after {pods // _WAVE * _WAVE} others came and went")
    print(f"{'':36}{'before':>8}{'after':>8}{'ratio':>8}{'target':>8}")
    for (kind, name), first in before.items():
        ratio = after[kind, name] / first
        print(f"{kind:10}{name:26}{first:8.1f}{after[kind, name]:8.1f}{ratio:8.2f}{_NEAR[kind]:8}")
        if ratio > _NEAR[kind]:
            problems.append(f"{kind} ({name}) has grown {ratio:.2f} times")


async def measure(folder: Path, pods: int) -> list[str]:
    problems: list[str] = []
    profiler = Profiler(programs.nats_server(), folder)
    async with (
        nats_server(profiler.program, folder / "nats") as nats,
        control_plane(programs.kubernetes(), folder / "kubernetes", objects.CLAIM_CONTROLLERS[:1], _FORGETFUL) as plane,
        plane.client() as client,
    ):
        variables = {"MOORAGE_NATS": nats.url, "MOORAGE_KUBECONFIG": plane.kubeconfig}
        with services(client, folder / "services", variables) as running:
            await objects.add_nodes(client, _MACHINE, [{}] * _NODES)
            brief = [f"--retention={_RETENTION_SECONDS}s", f"--checkpoint-interval={_RETENTION_SECONDS / 2}s"]
            for role in ROLES:
                running.add(role, *(brief if role == "watcher" else []))
            [port] = free_ports(1)
            running.add("auditor", f"--dashboard={LOOPBACK}:{port}")
            soak = Soak(client, nats, running, folder / "nats")
            await first_to_end(_compare(soak, profiler, pods, problems), _look_at_dashboard(port))
            return problems + running.defects()


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.soak", description=__doc__)
    parser.add_argument("--pods", type=int, default=100_000)
    pods = parser.parse_args().pods
    return run_in_folder("soak", lambda folder: measure(folder, pods))


if __name__ == "__main__":
    sys.exit(main())
