"""What must hold of the pods and claims in Kubernetes. It uses none of Moorage's code, so it shares no mistakes.

It knows the pods that this run submits: each is pinned in one zone, with at most one claim, for whole GPUs.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

POOL = "moorage.io/pool"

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
    pools = {node["metadata"]["name"]: node["metadata"]["labels"].get(POOL, "") for node in nodes}
    cpus, devices = defaultdict(set), defaultdict(set)
    for metadata in (topology["metadata"] for topology in topologies):
        for cpu in json.loads(metadata["annotations"]["node.koordinator.sh/cpu-topology"])["detail"]:
            cpus[metadata["name"], cpu["node"]].add(cpu["id"])
    for spec in (each["spec"] for each in slices):
        for device in spec["devices"]:
            zone = device["attributes"]["resource.kubernetes.io/numaNode"]["int"]
            devices[spec["nodeName"], zone].add((spec["nodeName"], device["name"]))
    return [Zone(key[0], pools[key[0]], frozenset(cpus[key]), frozenset(devices[key])) for key in cpus]


def violations(history: Iterable[Change], zones: list[Zone]) -> list[str]:
    """Of any moment. Pods and claims are in one etcd, so their revisions give one order, whichever watch was late."""
    cluster, found = Cluster(), {}
    for revision, changes in groupby(sorted(history, key=lambda each: each.revision), lambda each: each.revision):
        for change in changes:
            cluster.apply(change)
        for violation in (*_given_twice(cluster), *_misplaced(cluster, zones)):
            found.setdefault(violation, revision)
    return [f"at revision {revision}, {violation}" for violation, revision in found.items()]


def _given_twice(cluster: Cluster) -> Iterator[str]:
    held = [(f"CPU {cpu} of {pod.node}", pod.name) for pod in cluster.pods.values() if pod.node for cpu in pod.cpus]
    held += [(f"{name} of {node}", claim.name) for claim in cluster.claims.values() for node, name in claim.devices]
    holders = defaultdict(list)
    for thing, holder in held:
        holders[thing].append(holder)
    for thing, names in holders.items():
        if len(names) > 1:
            yield f"{thing} is held by {' and '.join(sorted(names))}"


def _misplaced(cluster: Cluster, zones: list[Zone]) -> Iterator[str]:
    claims = {claim.name: claim for claim in cluster.claims.values()}
    for pod in (pod for pod in cluster.pods.values() if pod.node):
        zone = next((zone for zone in zones if zone.node == pod.node and pod.cpus <= zone.cpus), None)
        if zone is None or len(pod.cpus) != pod.wants:
            yield f"{pod.name} is bound without {pod.wants} CPUs of one zone"
        elif pod.claim is not None:
            claim = claims.get(pod.claim)
            if claim is None or pod.uid not in claim.users:
                yield f"{pod.name} is bound without a reservation of its claim"
            elif len(claim.devices & zone.devices) != claim.wants:
                yield f"{pod.name} is bound without {claim.wants} GPUs of its zone"


def unsettled(cluster: Cluster, zones: list[Zone]) -> list[str]:
    """What must end once the faults and the churn have: leaks, and pods that fit but are not bound."""
    found = [f"{pod.name} has yet to go" for pod in cluster.pods.values() if pod.leaving]
    bound = {pod.uid for pod in cluster.pods.values() if pod.node}
    for claim in cluster.claims.values():
        if claim.users - bound or (claim.devices and not claim.users):
            found.append(f"the claim {claim.name} is held for no bound pod")
    units = defaultdict(list)
    for pod in cluster.pods.values():
        units[pod.gang or pod.name].append(pod)
    for name, members in units.items():
        waiting = [pod for pod in members if not pod.node]
        if waiting and len(members) >= waiting[0].gang_size and _room_for(waiting[0], cluster, zones) >= len(waiting):
            found.append(f"{name} fits, but is not bound")
    return found


def _room_for(pod: Pod, cluster: Cluster, zones: list[Zone]) -> int:
    """For how many pods like it. The members of a gang are alike."""
    claim = next((claim for claim in cluster.claims.values() if claim.name == pod.claim), None)
    taken_cpus = {(each.node, cpu) for each in cluster.pods.values() for cpu in each.cpus}
    taken_devices = {device for each in cluster.claims.values() for device in each.devices}
    room = 0
    for zone in (zone for zone in zones if zone.pool == pod.pool):
        by_cpus = sum((zone.node, cpu) not in taken_cpus for cpu in zone.cpus) // pod.wants
        room += min(by_cpus, len(zone.devices - taken_devices) // claim.wants) if claim else by_cpus
    return room
