"""What must hold of the pods and claims in Kubernetes. It uses none of Moorage's code, so it shares no mistakes.

It knows the pods that this run submits: each is pinned in one zone, with at most one claim, for whole GPUs.
`quotas` counts what their queues use.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from loadtests.faults import quotas
from loadtests.faults.quotas import CPU, GPUS, Queues

POOL = "moorage.io/pool"
WIDE = "example.com/wide"
"""The label and the taint of the nodes that have room for a large gang."""
QUEUE = "scheduling.volcano.sh/queue-name"

Manifest = dict[str, Any]


class Pod(NamedTuple):
    uid: str
    name: str
    pool: str
    wants: int
    """How many CPUs."""
    claim: str | None
    """Its name, which is empty until the claim has been made from its template."""
    gang: str
    gang_size: int
    node: str
    cpus: frozenset[int]
    leaving: bool
    wide: bool = False
    queue: str = ""


class Claim(NamedTuple):
    name: str
    wants: int
    devices: frozenset[tuple[str, str]]
    """Each is its node and its name."""
    users: frozenset[str]


class Zone(NamedTuple):
    node: str
    pool: str
    cpus: frozenset[int]
    devices: frozenset[tuple[str, str]]
    wide: bool = False


class Change(NamedTuple):
    revision: int
    kind: str
    uid: str
    state: Pod | Claim | None


@dataclass
class Cluster:
    pods: dict[str, Pod] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)

    def of(self, kind: str) -> dict[str, Any]:
        return {"pods": self.pods, "claims": self.claims}[kind]

    def bound(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if pod.node]

    def claim_of(self, pod: Pod) -> Claim | None:
        return next((claim for claim in self.claims.values() if claim.name == pod.claim), None)

    def use(self, pods: Iterable[Pod]) -> dict[str, Counter[str]]:
        """What these bound pods hold, by their queue. A claim that two of them share counts once."""
        use: dict[str, Counter[str]] = defaultdict(Counter)
        devices = {claim.name: len(claim.devices) for claim in self.claims.values()}
        for pod in pods:
            use[pod.queue].update({CPU: pod.wants, GPUS: devices.pop(pod.claim, 0)})
        return use

    def apply(self, change: Change) -> None:
        if change.state:
            self.of(change.kind)[change.uid] = change.state
        else:
            del self.of(change.kind)[change.uid]


def pod_of(manifest: Manifest) -> Pod | None:
    """None once it has finished, since it holds nothing then."""
    metadata, spec, status = manifest["metadata"], manifest["spec"], manifest["status"]
    if status["phase"] in ("Succeeded", "Failed"):
        return None
    annotations = metadata.get("annotations", {})
    placement = json.loads(annotations.get("scheduling.koordinator.sh/resource-status", "{}"))
    ranges = [part.split("-") for part in placement.get("cpuset", "").split(",") if part]
    claims = status.get("resourceClaimStatuses") or spec.get("resourceClaims")
    return Pod(
        metadata["uid"],
        metadata["name"],
        spec.get("nodeSelector", {}).get(POOL, ""),
        int(spec["containers"][0]["resources"]["limits"]["cpu"]),
        claims[0].get("resourceClaimName", "") if claims else None,
        annotations.get("gang.scheduling.koordinator.sh/name", ""),
        int(annotations.get("gang.scheduling.koordinator.sh/min-available", 1)),
        spec.get("nodeName", ""),
        frozenset(cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)),
        "deletionTimestamp" in metadata,
        WIDE in spec.get("nodeSelector", {}),
        annotations.get(QUEUE, ""),
    )


def claim_of(manifest: Manifest) -> Claim:
    status = manifest.get("status", {})
    results = status.get("allocation", {}).get("devices", {}).get("results", [])
    return Claim(
        manifest["metadata"]["name"],
        manifest["spec"]["devices"]["requests"][0]["exactly"]["count"],
        frozenset((each["pool"], each["device"]) for each in results),
        frozenset(each["uid"] for each in status.get("reservedFor", [])),
    )


PARSERS = {"pods": pod_of, "claims": claim_of}


def zones_of(nodes: list[Manifest], topologies: list[Manifest], slices: list[Manifest]) -> list[Zone]:
    labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}
    cpus, devices = defaultdict(set), defaultdict(set)
    for metadata in (topology["metadata"] for topology in topologies):
        for cpu in json.loads(metadata["annotations"]["node.koordinator.sh/cpu-topology"])["detail"]:
            cpus[metadata["name"], cpu["node"]].add(cpu["id"])
    for spec in (each["spec"] for each in slices):
        for device in spec["devices"]:
            zone = device["attributes"]["resource.kubernetes.io/numaNode"]["int"]
            devices[spec["nodeName"], zone].add((spec["nodeName"], device["name"]))
    return [
        Zone(node, labels[node].get(POOL, ""), frozenset(ids), frozenset(devices[node, zone]), WIDE in labels[node])
        for (node, zone), ids in cpus.items()
    ]


def violations(history: Iterable[Change], zones: list[Zone], queues: Queues = quotas.NONE) -> list[str]:
    """Of any moment. Pods and claims are in one etcd, so their revisions give one order, whichever watch was late."""
    cluster, found = Cluster(), {}
    for revision, group in groupby(sorted(history, key=lambda each: each.revision), lambda each: each.revision):
        changes = [(change, cluster.of(change.kind).get(change.uid)) for change in group]
        for change, _ in changes:
            cluster.apply(change)
        for change, before in changes:
            for violation in _begun_by(before, change.state, cluster, zones, queues):
                found.setdefault(violation, revision)
    return [f"at revision {revision}, {violation}" for violation, revision in found.items()]


def _begun_by(
    before: Pod | Claim | None, after: Pod | Claim | None, cluster: Cluster, zones: list[Zone], queues: Queues
) -> Iterator[str]:
    """The violations that involve the one object that has changed. Any other was found when it began."""
    if isinstance(after, Pod) and after.node:
        neighbours = [pod for pod in cluster.pods.values() if pod.node == after.node]
        yield from _given_twice((f"CPU {cpu} of {pod.node}", pod.name) for pod in neighbours for cpu in pod.cpus)
        yield from _misplaced(after, cluster, zones)
        if after.queue and not (before and before.node):
            yield from _over_limit(after, cluster, queues)
    elif isinstance(claim := after or before, Claim):
        if after and after.devices:
            rivals = [each for each in cluster.claims.values() if each.devices & after.devices]
            yield from _given_twice((f"{name} of {node}", each.name) for each in rivals for node, name in each.devices)
        for pod in cluster.pods.values():
            if pod.node and pod.claim == claim.name:
                yield from _misplaced(pod, cluster, zones)


def _given_twice(held: Iterable[tuple[str, str]]) -> Iterator[str]:
    holders = defaultdict(list)
    for thing, holder in held:
        holders[thing].append(holder)
    for thing, names in holders.items():
        if len(names) > 1:
            yield f"{thing} is held by {' and '.join(sorted(names))}"


def _misplaced(pod: Pod, cluster: Cluster, zones: list[Zone]) -> Iterator[str]:
    zone = next((zone for zone in zones if zone.node == pod.node and pod.cpus <= zone.cpus), None)
    if zone is None or len(pod.cpus) != pod.wants:
        yield f"{pod.name} is bound without {pod.wants} CPUs of one zone"
    elif pod.claim is not None:
        claim = cluster.claim_of(pod)
        if claim is None or pod.uid not in claim.users:
            yield f"{pod.name} is bound without a reservation of its claim"
        elif len(claim.devices & zone.devices) != claim.wants:
            yield f"{pod.name} is bound without {claim.wants} GPUs of its zone"


def _over_limit(pod: Pod, cluster: Cluster, queues: Queues) -> Iterator[str]:
    """`pod` has just been bound. Pods that are terminating still count."""
    others = [each for each in cluster.bound() if each.uid != pod.uid]
    for excess in quotas.excesses(queues, pod.queue, cluster.use(others), cluster.use([*others, pod])):
        yield f"the Binding of {pod.name} raises {excess}"


def unsettled(cluster: Cluster, zones: list[Zone], queues: Queues = quotas.NONE) -> list[str]:
    """What must end once the faults and the churn have: leaks, broken gangs, and pods that fit but are not bound."""
    found = [f"{pod.name} has yet to go" for pod in cluster.pods.values() if pod.leaving]
    bound = {pod.uid for pod in cluster.bound()}
    for claim in cluster.claims.values():
        if claim.users - bound or (claim.devices and not claim.users):
            found.append(f"the claim {claim.name} is held for no bound pod")
    units = defaultdict(list)
    for pod in cluster.pods.values():
        units[pod.gang or pod.name].append(pod)
    for name, members in units.items():
        waiting = [pod for pod in members if not pod.node]
        if 0 < len(waiting) < len(members):
            found.append(f"only {len(members) - len(waiting)} of the {members[0].gang_size} pods of {name} are bound")
        elif len(waiting) >= members[0].gang_size and _can_start(waiting, cluster, zones, queues):
            found.append(f"{name} fits, but is not bound")
    return found


def _can_start(job: list[Pod], cluster: Cluster, zones: list[Zone], queues: Queues) -> bool:
    """The members of a gang are alike."""
    pod, claim = job[0], cluster.claim_of(job[0])
    zones = [zone for zone in zones if zone.pool == pod.pool]
    taken_cpus = {(each.node, cpu) for each in cluster.bound() for cpu in each.cpus}
    taken_devices = {device for each in cluster.claims.values() for device in each.devices}
    room = 0
    for zone in (zone for zone in zones if zone.wide == pod.wide):
        by_cpus = sum((zone.node, cpu) not in taken_cpus for cpu in zone.cpus) // pod.wants
        room += min(by_cpus, len(zone.devices - taken_devices) // claim.wants) if claim else by_cpus
    asked = Counter({CPU: pod.wants * len(job), GPUS: claim.wants * len(job) if claim else 0})
    return room >= len(job) and (not pod.queue or _is_admitted(pod, asked, cluster, zones, queues))


def _is_admitted(pod: Pod, asked: Counter[str], cluster: Cluster, pool: list[Zone], queues: Queues) -> bool:
    """The root's limit is what the pool's nodes offer, less what pods in no queue hold there."""
    nodes = {zone.node for zone in pool}
    capacity = Counter({CPU: sum(len(zone.cpus) for zone in pool), GPUS: sum(len(zone.devices) for zone in pool)})
    capacity.subtract(cluster.use(each for each in cluster.bound() if each.node in nodes)[""])
    tree = {name: queue for name, queue in queues.items() if queue.pool == pod.pool}
    tree[quotas.ROOT] = quotas.Queue(None, pod.pool, {}, capacity)
    use = cluster.use(cluster.bound())
    return not any(quotas.excesses(tree, pod.queue, use, use | {pod.queue: use[pod.queue] + asked}))
