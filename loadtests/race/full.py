"""The race's workloads on full clusters: pods that wait for others to end, and pods that must preempt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from loadtests.race.workloads import NODES, PODS, Creation, Manifest, Request, Workload, new_pod, node_name, pod_name
from loadtests.rig.objects import in_gang
from moorage.lab import hardware

GPU = "nvidia.com/gpu"
SHAPES = 200

_GPUS_PER_NODE = 8
_RUNNING_PER_NODE = 4
_GANG = 4
_URGENT = "urgent"


@dataclass(frozen=True)
class Turnover(Workload):
    """GPU nodes at 95%, with a long queue. `pods` running pods end, each on another node, at the rate `per_second`.

    Each leaves room for one waiting pod, since none of those asks for fewer than two GPUs.
    """

    waiting: int = 0

    @property
    def machine(self) -> hardware.Hardware:
        return hardware.Hardware(cores_per_zone=32, gib_per_zone=512)

    @property
    def configuration(self) -> Manifest:
        """kube-scheduler keeps no room for a pod that has waited long, so Moorage must not either."""
        return {"timeouts": {"starvation": "never"}}

    @property
    def racers(self) -> int:
        return self.waiting

    def scaled(self, factor: float) -> "Turnover":
        smaller = super().scaled(factor)
        return replace(smaller, pods=min(smaller.pods, smaller.nodes), waiting=max(round(self.waiting * factor), 40))

    def cluster(self) -> Iterator[Creation]:
        for number in range(self.nodes):
            node = self.machine.node(node_name(number))
            for amounts in (node["status"]["capacity"], node["status"]["allocatable"]):
                amounts[GPU] = str(_GPUS_PER_NODE)
            yield NODES, node
            yield hardware.TOPOLOGIES, self.machine.topology(node_name(number))
            for slot, gpus in enumerate([2, 2, 2, 1 if number % 5 < 2 else 2]):
                yield PODS, _running(number, slot, {"cpu": str(8 * gpus), "memory": f"{64 * gpus}Gi", GPU: str(gpus)})

    def backlog(self) -> Iterator[Creation]:
        return ((PODS, self.pod(number)) for number in range(self.waiting))

    def pod(self, number: int) -> Manifest:
        """Four pods in a row are alike, and every seventh four are a gang. kube-scheduler ignores that."""
        job = number // _GANG
        gpus, size = (2, 2, 4, 8)[job % 4], job % SHAPES // 4
        pod = new_pod(pod_name(number), {"limits": {"cpu": f"{4000 + 100 * size}m", "memory": "32Gi", GPU: str(gpus)}})
        container = pod["spec"]["containers"][0]["resources"]
        container["requests"] = container["limits"] | {"memory": f"{16 + job % 4}Gi"}
        if job % 7 == 6:
            pod["metadata"]["annotations"] = in_gang(f"gang-{job}", _GANG)
        return pod

    def trigger(self, number: int) -> tuple[str, Request]:
        return node_name(number), ("DELETE", f"{PODS}/{_running_name(number, 0)}", None)

    def trigger_of(self, bound: Manifest) -> str:
        return bound["spec"]["nodeName"]


@dataclass(frozen=True)
class Preemptors(Workload):
    """Every node is full of pods that end at once when they are evicted. Each waiting pod needs the room of two."""

    @property
    def configuration(self) -> Manifest:
        """As with kube-scheduler, the rate limit is lifted."""
        return {"evictionsPerMinute": 60_000}

    @property
    def survivors(self) -> int:
        return self.nodes * _RUNNING_PER_NODE - 2 * self.pods

    def cluster(self) -> Iterator[Creation]:
        yield "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": _URGENT}, "value": 1000}
        yield from super().cluster()
        for number in range(self.nodes):
            yield from ((PODS, _running(number, slot, {"cpu": "11"})) for slot in range(_RUNNING_PER_NODE))

    def pod(self, number: int) -> Manifest:
        pod = new_pod(pod_name(number), {"requests": {"cpu": "22", "memory": "2Gi"}})
        pod["spec"]["priorityClassName"] = _URGENT
        return pod


def _running_name(node: int, slot: int) -> str:
    return f"running-{node}-{slot}"


def _running(node: int, slot: int, amounts: Manifest) -> Manifest:
    pod = new_pod(_running_name(node, slot), {"limits": amounts})
    pod["spec"] |= {"nodeName": node_name(node), "terminationGracePeriodSeconds": 0}
    return pod
