"""Whether the placements are valid, judged from the API server's objects and with none of the planner's code."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

from loadtests.race.workloads import ZONE, Manifest, Workload
from moorage.kube.wire.koordinator import RESOURCE_STATUS
from moorage.kube.wire.topologies import CPU_TOPOLOGY
from moorage.lab.devices import GPUS
from moorage.model.cpusets import members, parse_cpus
from moorage.model.quantities import parse_resources


def faults(workload: Workload, nodes: list[Manifest], pods: list[Manifest], claims: list[Manifest]) -> list[str]:
    by_name = {_name(node): node for node in nodes}
    racers = [pod for pod in pods if _name(pod).startswith("pod-")]
    found = [f"there are {len(racers)} pods, not {workload.racers}"] if len(racers) != workload.racers else []
    if workload.racers > workload.pods:
        racers = list(filter(_node, racers))
        found += [f"{len(racers)} pods are bound, not {workload.pods}"] * (len(racers) != workload.pods)
    found += [f"{_name(pod)} is not bound to a node that exists" for pod in racers if _node(pod) not in by_name]
    found += [f"{_name(pod)} is bound" for pod in pods if _name(pod).startswith("misfit-") and _node(pod)]
    if found:
        return found
    found += _overfull(by_name, pods)
    if workload.spread:
        found += _skewed(by_name, racers)
    if workload.claims:
        statuses = {_name(claim): claim.get("status", {}) for claim in claims}
        found += _misallocated(workload, racers, statuses)
        if workload.pinned and not found:
            found += _mispinned(workload, racers, statuses)
    return found


def needless_evictions(workload: Workload, pods: list[Manifest]) -> int:
    return max(workload.survivors - sum(_name(pod).startswith("running-") for pod in pods), 0)


def _overfull(nodes: dict[str, Manifest], pods: list[Manifest]) -> Iterator[str]:
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in filter(_node, pods):
        used[_node(pod)].update(parse_resources(pod["spec"]["containers"][0]["resources"]["requests"] | {"pods": "1"}))
    for node, amounts in used.items():
        allocatable = parse_resources(nodes[node]["status"]["allocatable"])
        yield from (f"{node} has too little {name}" for name, amount in amounts.items() if amount > allocatable[name])


def _skewed(nodes: dict[str, Manifest], pods: list[Manifest]) -> Iterator[str]:
    zones = {name: node["metadata"]["labels"][ZONE] for name, node in nodes.items()}
    held = Counter(zones[_node(pod)] for pod in pods)
    counts = [held[zone] for zone in zones.values()]
    if max(counts) - min(counts) > 1:
        yield f"one zone has {max(counts)} pods, and another {min(counts)}"


def _misallocated(workload: Workload, pods: list[Manifest], statuses: dict[str, Manifest]) -> Iterator[str]:
    gpus, holders = _zones_of_gpus(workload), {}
    for pod in pods:
        name, status = _name(pod), statuses[_name(pod)]
        if [consumer["uid"] for consumer in status.get("reservedFor", [])] != [pod["metadata"]["uid"]]:
            yield f"the claim of {name} is not reserved for just that pod"
        match _results(status):
            case [{"driver": driver, "pool": pool, "device": gpu}] if (driver, pool) == (GPUS, _node(pod)):
                if gpu not in gpus:
                    yield f"{name} has {gpu}, which does not exist"
                elif (other := holders.setdefault((pool, gpu), name)) != name:
                    yield f"{name} has the GPU of {other}"
            case _:
                yield f"{name} does not have one GPU of its node"


def _mispinned(workload: Workload, pods: list[Manifest], statuses: dict[str, Manifest]) -> Iterator[str]:
    detail = json.loads(workload.machine.topology("any")["metadata"]["annotations"][CPU_TOPOLOGY])["detail"]
    reserved = set(members(parse_cpus(workload.machine.reserved_cpus)))
    zones = {cpu["id"]: cpu["node"] for cpu in detail if cpu["id"] not in reserved}
    gpus, holders = _zones_of_gpus(workload), {}
    for pod in pods:
        name, status = _name(pod), json.loads(pod["metadata"].get("annotations", {}).get(RESOURCE_STATUS, "{}"))
        cpus = list(members(parse_cpus(status.get("cpuset", ""))))
        if len(cpus) != int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]):
            yield f"{name} is pinned to {len(cpus)} CPUs"
        elif {zones.get(cpu) for cpu in cpus} != {gpus[_results(statuses[name])[0]["device"]]}:
            yield f"{name} has a CPU that is reserved, or not in the zone of its GPU"
        for cpu in cpus:
            if (other := holders.setdefault((_node(pod), cpu), name)) != name:
                yield f"{name} has CPU {cpu} of {other}"


def _zones_of_gpus(workload: Workload) -> dict[str, int]:
    [gpus] = workload.machine.slices("any")
    return {gpu["name"]: gpu["attributes"]["resource.kubernetes.io/numaNode"]["int"] for gpu in gpus["spec"]["devices"]}


def _results(status: Manifest) -> list[Manifest]:
    return status.get("allocation", {}).get("devices", {}).get("results", [])


def _name(manifest: Manifest) -> str:
    return manifest["metadata"]["name"]


def _node(pod: Manifest) -> str:
    return pod["spec"].get("nodeName", "")
