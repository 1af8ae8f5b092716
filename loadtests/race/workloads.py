"""The clusters and pods of the race. Every contender gets the very same objects, down to the scheduler's name."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from moorage.kube.wire.devices import DRA
from moorage.kube.wire.koordinator import NUMA_SPEC
from moorage.lab import devices, hardware

SCHEDULER = "moorage"
ZONE = "topology.kubernetes.io/zone"
ZONES = 10

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"
CLAIMS = f"{DRA}/namespaces/default/resourceclaims"

Manifest = dict[str, Any]
Creation = tuple[str, Manifest]
"""A collection's path, and an object for it."""
Request = tuple[str, str, Manifest | None]
"""A method, a path and a body."""


@dataclass(frozen=True)
class Workload:
    name: str
    pods: int
    nodes: int
    spread: bool = False
    """Over the zones, as a hard rule with a skew of 1."""
    claims: bool = False
    """Each pod has its own, for one GPU. They exist beforehand, so no controller is in the race."""
    pinned: bool = False
    varied: bool = False
    """No two pods ask for the same."""
    misfits: int = 0
    """Further pods that fit nowhere. They have been told so before the race begins."""
    per_second: int = 0
    """The pods are created at this rate while the scheduler runs. Otherwise they are there before it starts."""

    @property
    def machine(self) -> hardware.Hardware:
        return replace(hardware.TWO_SOCKETS, gpus_per_zone=4 if self.claims else 0)

    @property
    def configuration(self) -> Manifest:
        """Where Moorage's configuration file departs from the defaults."""
        return {}

    @property
    def racers(self) -> int:
        """How many pods compete for the `pods` Bindings."""
        return self.pods

    @property
    def survivors(self) -> int:
        """How many of the pods that ran before the race a preemption must leave."""
        return 0

    @property
    def is_full(self) -> bool:
        """Whether pods are refused or evicted in the race, so that not every Event tells of a Binding."""
        return self.racers > self.pods or bool(self.survivors)

    def scaled(self, factor: float) -> Self:
        pods, nodes = max(round(self.pods * factor), 2), max(round(self.nodes * factor), ZONES)
        return replace(self, pods=pods, nodes=nodes, misfits=self.misfits and max(round(self.misfits * factor), 1))

    def cluster(self) -> Iterator[Creation]:
        if self.claims:
            yield f"{DRA}/deviceclasses", devices.device_class(devices.GPUS)
        for number in range(self.nodes):
            name = node_name(number)
            yield NODES, self.machine.node(name, {ZONE: f"zone-{number % ZONES}"})
            yield hardware.TOPOLOGIES, self.machine.topology(name)
            yield from ((f"{DRA}/resourceslices", each) for each in self.machine.slices(name))

    def backlog(self) -> Iterator[Creation]:
        for number in range(0 if self.per_second else self.pods):
            if self.claims:
                yield CLAIMS, _claim(pod_name(number))
            yield PODS, self.pod(number)

    def pod(self, number: int) -> Manifest:
        amounts = {"cpu": "2", "memory": "2Gi"}
        if self.varied:
            amounts = {"cpu": f"{100 + number * 37 % 3900}m", "memory": f"{256 + number}Mi"}
        resources: Manifest = {"limits" if self.pinned else "requests": amounts}
        pod = new_pod(pod_name(number), resources)
        if self.pinned:
            pod["metadata"]["annotations"] = {NUMA_SPEC: '{"numaTopologyPolicy":"SingleNUMANode"}'}
        if self.spread:
            pod["metadata"]["labels"] = labels = {"app": "web"}
            rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            pod["spec"]["topologySpreadConstraints"] = [rule | {"labelSelector": {"matchLabels": labels}}]
        if self.claims:
            pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": pod_name(number)}]
            resources["claims"] = [{"name": "gpu"}]
        return pod

    def trigger(self, number: int) -> tuple[str, Request]:
        """With `per_second`: a request that should lead to one Binding, under a name that `trigger_of` gives too."""
        return pod_name(number), ("POST", PODS, self.pod(number))

    def trigger_of(self, bound: Manifest) -> str:
        return bound["metadata"]["name"]


def node_name(number: int) -> str:
    return f"node-{number}"


def pod_name(number: int) -> str:
    return f"pod-{number}"


def misfit(number: int) -> Manifest:
    """In turn: too many CPUs, too much memory, and a label that no node has. No two are alike."""
    requests = [{"cpu": f"{64_000 + number}m"}, {"memory": f"{400_000 + number}Mi"}, {"cpu": f"{100 + number}m"}]
    pod = new_pod(f"misfit-{number}", {"requests": requests[number % 3]})
    if number % 3 == 2:
        pod["spec"]["nodeSelector"] = {"example.com/rack": "none"}
    return pod


def scout(number: int) -> Manifest:
    """Its Binding shows that the scheduler is ready."""
    return new_pod(f"scout-{number}", {"requests": {"cpu": "10m"}})


def new_pod(name: str, resources: Manifest) -> Manifest:
    container = {"name": "main", "image": "none", "resources": resources}
    return {"metadata": {"name": name}, "spec": {"schedulerName": SCHEDULER, "containers": [container]}}


def _claim(name: str) -> Manifest:
    large = f"device.capacity['{devices.GPUS}'].memory.compareTo(quantity('40Gi')) >= 0"
    exactly = {"deviceClassName": devices.GPUS, "selectors": [{"cel": {"expression": large}}]}
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}}
