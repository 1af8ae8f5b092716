"""One contender's run on one workload, and what is measured of it."""

import asyncio
import math
import time
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

import psutil

from loadtests.race import checks, contenders, objects
from loadtests.race.preparing import at_rest, copy_of
from loadtests.race.rows import Contender, Entry
from loadtests.race.workloads import CLAIMS, EVENTS, NODES, PODS, scout
from loadtests.rig.running import peak_mebibytes
from moorage.kube.client import Client
from moorage.lab.control_plane import ControlPlane
from moorage.lab.processes import Process
from moorage.runtime.tasks import first_to_end

SCHEDULER, NATS, API_SERVER, ETCD = "scheduler", "nats-server", "kube-apiserver", "etcd"

_SCOUTS = 20
_STALL_SECONDS = 180
_NO_MORE_EVENTS_SECONDS = 2
_EVENTS_POLL_SECONDS = 0.2


class RaceError(Exception):
    pass


@dataclass(frozen=True)
class Result:
    """The race begins with the contender's first Binding, eviction or write to a claim, or with the first trigger."""

    rate: float
    """Pods per second, from the beginning to the last Binding."""
    rate_with_events: float
    """The same, to the last Event."""
    start_up_seconds: float
    p50_ms: float
    p99_ms: float
    """To a Binding, from the request that triggers it or, in a backlog, from the beginning."""
    events: int
    start_up_cpu_seconds: dict[str, float]
    cpu_seconds: dict[str, float]
    """By process, from the beginning to the last Event."""
    peak_mebibytes: dict[str, float]
    faults: list[str]


async def run(entry: Entry, etcd: Path, nats: Path | None = None, log: Path | None = None) -> Result:
    """`nats` is the nats-server for Moorage, if not the lab's. `log` is where to keep the contender's log."""
    async with copy_of(etcd) as plane, plane.client() as client:
        return await _Run(entry, plane, client).result(nats, log)


class _Run:
    def __init__(self, entry: Entry, plane: ControlPlane, client: Client) -> None:
        self._workload, self._contender = entry
        self._plane, self._client = plane, client
        self._pods = self._workload.pods + (_SCOUTS if self._workload.per_second else 0)
        self._triggered: dict[str, float] = {}
        self._bound: dict[str, float] = {}
        self._began = 0.0
        self._cpu_at_beginning: dict[str, float] = {}
        self._processes = {name: psutil.Process(plane.processes[name].pid) for name in (API_SERVER, ETCD)}

    async def result(self, nats: Path | None, log: Path | None) -> Result:
        first_written = PODS if self._workload.survivors else CLAIMS
        _, version = await objects.head(self._client, first_written)
        cpu_at_start, started = self._cpu(), time.monotonic()
        process = contenders.start(self._contender, self._workload, self._plane, nats, log)
        self._processes[SCHEDULER] = psutil.Process(process.pid)
        try:
            beginning = (
                self._arrive(process) if self._workload.per_second else self._watch_writes(first_written, version)
            )
            await first_to_end(self._watch_bindings(), beginning, self._guard(process))
            events, last_event = await self._events()
            cpu, memory = self._cpu(), {name: peak_mebibytes(each.pid) for name, each in self._processes.items()}
        finally:
            process.stop(grace_seconds=0)
        racers = {name: at for name, at in self._bound.items() if name.startswith("pod-")}
        listed = [await objects.items(self._client, path) for path in (NODES, PODS, CLAIMS)]
        triggers = {
            name: self._workload.trigger_of(pod) for pod in listed[1] if (name := pod["metadata"]["name"]) in racers
        }
        waits = sorted(at - self._triggered.get(triggers[name], self._began) for name, at in racers.items())
        before, faults = self._cpu_at_beginning, checks.faults(self._workload, *listed)
        if self._contender is Contender.MOORAGE and not self._workload.is_full and events < self._pods:
            faults.append(f"only {events} Events were written for {self._pods} pods")
        if self._contender is Contender.MOORAGE and (needless := checks.needless_evictions(self._workload, listed[1])):
            faults.append(f"{needless} pods were evicted needlessly")
        return Result(
            rate=len(racers) / max(max(racers.values()) - self._began, 1e-3),
            rate_with_events=len(racers) / max(last_event - self._began, 1e-3),
            start_up_seconds=self._began - started,
            p50_ms=1000 * waits[len(waits) // 2],
            p99_ms=1000 * waits[math.ceil(len(waits) * 0.99) - 1],
            events=events - (self._pods - self._workload.pods),
            start_up_cpu_seconds={name: spent - cpu_at_start.get(name, 0) for name, spent in before.items()},
            cpu_seconds={name: spent - before[name] for name, spent in cpu.items()},
            peak_mebibytes=memory,
            faults=faults,
        )

    def _begin(self, at: float) -> None:
        if not self._began:
            self._processes |= {child.name(): child for child in self._processes[SCHEDULER].children()}
            self._began, self._cpu_at_beginning = at, self._cpu()

    def _cpu(self) -> dict[str, float]:
        return {name: sum(process.cpu_times()[:2]) for name, process in self._processes.items()}

    async def _watch_bindings(self) -> None:
        while True:  # a watch that the server ends starts again with every pod that is bound by then
            bound = objects.changes(self._plane.kubeconfig, PODS, fieldSelector="spec.nodeName!=", resourceVersion="0")
            async with aclosing(bound):
                async for name, at in bound:
                    if name.startswith("running-"):
                        continue
                    self._bound.setdefault(name, at)
                    if not self._workload.per_second:
                        self._begin(at)
                    if len(self._bound) >= self._pods:
                        return

    async def _watch_writes(self, path: str, version: str) -> None:
        """A contender may allocate many claims or evict many pods before it binds one, and that is part of the race."""
        async with aclosing(objects.changes(self._plane.kubeconfig, path, resourceVersion=version)) as changed:
            async for _, at in changed:
                self._begin(at)
                break
        await asyncio.Future()

    async def _arrive(self, scheduler: Process) -> None:
        """By the clock, and never held back by an earlier pod."""
        await objects.create(self._client, ((PODS, scout(number)) for number in range(_SCOUTS)))
        while len(self._bound) < _SCOUTS:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await self._until_told()
        await at_rest(scheduler, *self._plane.processes.values())
        self._begin(time.monotonic())
        async with asyncio.TaskGroup() as requests:
            for number in range(self._workload.pods):
                await asyncio.sleep(self._began + number / self._workload.per_second - time.monotonic())
                name, request = self._workload.trigger(number)
                self._triggered[name] = time.monotonic()
                requests.create_task(self._client.request(*request))
        await asyncio.Future()

    async def _until_told(self) -> None:
        """A long queue is at its steady state once each pod has been told why it waits, as the Events show."""
        if self._workload.racers > self._workload.pods:
            told = 0
            while told < self._workload.racers:
                await asyncio.sleep(_NO_MORE_EVENTS_SECONDS)
                before, (told, _) = told, await objects.head(self._client, EVENTS)
                if told == before:
                    break

    async def _guard(self, process: Process) -> None:
        bound, since = 0, time.monotonic()
        while process.running and time.monotonic() - since < _STALL_SECONDS:
            await asyncio.sleep(1)
            if len(self._bound) > bound:
                bound, since = len(self._bound), time.monotonic()
        tail = "\n".join(process.log.read_text(errors="replace").splitlines()[-10:])
        what = "has stalled" if process.running else "has ended"
        raise RaceError(f"{self._contender} {what}, with {bound} of {self._pods} pods bound. Its log ends:\n{tail}")

    async def _events(self) -> tuple[int, float]:
        """How many were written, and when the last was. kube-scheduler drops some under load, so it may never end."""
        count, at = 0, max(self._bound.values())
        if self._contender is Contender.BARE:
            return count, at
        while True:
            asked_at = time.monotonic()
            if (found := (await objects.head(self._client, EVENTS))[0]) > count:
                count, at = found, asked_at
            if count >= self._pods or asked_at - at > _NO_MORE_EVENTS_SECONDS:
                return count, at
            await asyncio.sleep(_EVENTS_POLL_SECONDS)
