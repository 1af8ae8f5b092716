"""A cluster that exists only as facts, around a real planner. Whatever the planner decides comes true at once."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.events.base import PLANNER, WATCHER, Event
from moorage.events.control import ClockTicked, EpochStarted, PlannerStarted, ViewConfirmed
from moorage.events.decisions import ClaimAssigned, PodPlaced
from moorage.events.facts import COLLECTIONS, ClaimSeen, ListEnded, ListStarted, PodSeen, TopologySeen
from moorage.events.records import Origin, Record
from moorage.events.view import View
from moorage.kube._facts import sources
from moorage.kube.wire.koordinator import NUMA_SPEC
from moorage.lab import devices, hardware
from moorage.model.claims import Claim, ClaimRef
from moorage.model.config import PlannerConfig
from moorage.model.cpusets import members, parse_cpus
from moorage.model.placements import Placement
from moorage.model.pods import Constraints, Pod, PodClaim, PodRef
from moorage.scheduling.planner import Planner

LOG = "synthetic"
GPU_MACHINE = hardware.Hardware(cores_per_zone=24, gib_per_zone=384, reserved_cpus="0,1", gpus_per_zone=4)
_ZONE = "topology.kubernetes.io/zone"


class Shape(NamedTuple):
    millicores: int
    pinned: bool = False
    gpus: int = 0
    spread: bool = False


def _mixed(rng: random.Random) -> Shape:
    """A third are plain, a third pinned in one zone, and a third have GPUs, half of those pinned beside them."""
    kind = rng.randrange(6)
    if kind < 4:
        return Shape(rng.choice([1000, 2000, 4000]), pinned=kind >= 2)
    return Shape(4000, pinned=kind == 5, gpus=rng.choice([1, 1, 2]))


MIXES: dict[str, Callable[[random.Random], Shape]] = {
    "mixed": _mixed,
    "plain": lambda _: Shape(1000),
    "pinned": lambda _: Shape(2000, pinned=True),
    "claims": lambda _: Shape(2000, gpus=1),
    "spread": lambda _: Shape(1000, spread=True),
    "varied": lambda rng: Shape(rng.randrange(100, 4000)),
}


def fact_of(source: sources.Source, manifest: dict[str, Any]) -> Any:
    return source.fact_of(msgspec.Raw(msgspec.json.encode(manifest)))


def nodes(count: int) -> Iterator[Event]:
    """Every second one has eight GPUs, no two of them quite the same."""
    yield fact_of(sources.CLASSES, devices.device_class(devices.GPUS))
    machines = hardware.TWO_SOCKETS, GPU_MACHINE
    topologies = [fact_of(sources.TOPOLOGIES, each.topology("any")).topology for each in machines]
    for number in range(count):
        name, machine = f"node-{number}", machines[number % 2]
        yield fact_of(sources.NODES, machine.node(name, {_ZONE: f"zone-{number % 3}"}))
        yield TopologySeen(replace(topologies[number % 2], node=name))
        yield from (fact_of(sources.SLICES, each) for each in machine.slices(name))


@cache
def _templates(shape: Shape) -> tuple[Pod, Claim | None]:
    limits = {"cpu": f"{shape.millicores}m", "memory": f"{shape.millicores}Mi"}
    policy = {NUMA_SPEC: json.dumps({"numaTopologyPolicy": "SingleNUMANode"})} if shape.pinned else {}
    spread = {"maxSkew": 1, "topologyKey": _ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    meta = {"name": "any", "namespace": "default", "uid": "any", "resourceVersion": "1"}
    spec = {
        "schedulerName": "moorage",
        "containers": [{"name": "main", "image": "none", "resources": {"limits": limits, "requests": limits}}],
        "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "web"}}}] * shape.spread,
    }
    labelled = meta | {"annotations": policy, "labels": {"app": "web"}}
    pod = fact_of(sources.PODS, {"metadata": labelled, "spec": spec, "status": {"qosClass": "Guaranteed"}}).pod
    large = f"device.capacity['{devices.GPUS}'].memory.compareTo(quantity('40Gi')) >= 0"
    exactly = {"deviceClassName": devices.GPUS, "count": shape.gpus, "selectors": [{"cel": {"expression": large}}]}
    claim = {"metadata": meta, "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}}
    return pod, fact_of(sources.CLAIMS, claim).claim if shape.gpus else None


def pod_and_claim(name: str, shape: Shape) -> tuple[Pod, Claim | None]:
    pod, claim = _templates(shape)
    pod = replace(pod, ref=PodRef(f"uid-of-{name}", "default", name), claims=(PodClaim("gpu", name),) if claim else ())
    return pod, replace(claim, ref=ClaimRef("default", name)) if claim else None


def bound(pod: Pod, placement: Placement) -> Pod:
    """As the watcher would see it."""
    return replace(
        pod, version="", node=placement.node, allocation=placement.allocation, constraints=Constraints(), claims=()
    )


class Cluster:
    def __init__(self, facts: Iterable[Event]) -> None:
        self.cpu_seconds = 0.0
        """Spent in the planner: taking facts in, and deciding."""
        self.pods: dict[str, Pod] = {}
        self.claims: dict[str, Claim] = {}
        self._written: Counter[str] = Counter()
        self._waited_ms = 0
        view = View(LOG)
        for fact in (EpochStarted(LOG), *map(ListStarted, COLLECTIONS), *facts, *map(ListEnded, COLLECTIONS)):
            view.apply(self._record(fact))
        view.apply(started := self._record(PlannerStarted("", PlannerConfig(), fence=()), PLANNER))
        self.planner = Planner.start(view, started)
        self.settle([ViewConfirmed(1)])

    def new_pod(self, shape: Shape) -> list[Event]:
        pod, claim = pod_and_claim(name := f"pod-{len(self.pods)}", shape)
        self.pods[name] = pod
        self.claims |= {name: claim} if claim else {}
        return [ClaimSeen(claim), PodSeen(pod)] if claim else [PodSeen(pod)]

    def settle(self, facts: list[Event]) -> None:
        while True:
            records = [self._record(fact) for fact in facts]
            began = time.process_time()
            for record in records:
                self.planner.apply(record)
            decisions = self.planner.step()
            self.cpu_seconds += time.process_time() - began
            if not decisions:
                return
            facts = [fact for decision in decisions for fact in self._carry_out(decision)]

    def wait(self, milliseconds: int) -> None:
        self._waited_ms += milliseconds
        self.settle([ClockTicked()])

    def check(self) -> None:
        assert all(pod.node for pod in self.pods.values()), "a pod is not bound"
        cpus = [(pod.node, cpu) for pod in self.pods.values() for cpu in members(parse_cpus(pod.allocation.cpus))]
        given = [(name, r) for name, claim in self.claims.items() if claim.allocation for r in claim.allocation.results]
        assert len(cpus) == len(set(cpus)), "a CPU is held twice"
        assert len(given) == len({str(result) for _, result in given}), "a GPU is held twice"
        assert all(result.pool == self.pods[name].node for name, result in given), "a GPU is elsewhere"

    def _carry_out(self, decision: Event) -> Iterator[Event]:
        if isinstance(decision, PodPlaced):
            self.pods[decision.pod.name] = pod = bound(self.pods[decision.pod.name], decision.placement)
            yield PodSeen(pod)
        elif isinstance(decision, ClaimAssigned):
            stamped = replace(self.claims[decision.claim.name], version="2", stamp=decision.stamp, protected=True)
            users = tuple(pod.uid for pod in decision.pods)
            allocated = replace(stamped, version="3", allocation=decision.allocation, reserved_for=users)
            self.claims[decision.claim.name] = allocated
            yield from (ClaimSeen(stamped), ClaimSeen(allocated))

    def _record(self, event: Event, writer: str = WATCHER) -> Record:
        self._written[writer] += 1
        sequence = self._written.total()
        return Record(
            sequence, sequence // 10 + self._waited_ms, "", Origin(LOG, writer, 1, self._written[writer]), event
        )
