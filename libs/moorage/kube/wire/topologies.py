"""A NodeResourceTopology, v1alpha1 or v1alpha2 and from any agent, made into the model's topology."""

import re
from collections import defaultdict
from typing import Annotated

import msgspec
from cachetools import LRUCache, cached
from msgspec import field
from msgspec.structs import replace

from moorage.kube.wire.meta import Metadata, Object, Wire, annotation
from moorage.kube.wire.nesting import decoder
from moorage.model.cpusets import HIGHEST_CPU, CpuSet, format_cpus, lowest, parse_cpus, union
from moorage.model.hardware import Kubelet, PciDevice
from moorage.model.nodes import Core, Topology, Zone
from moorage.model.policies import Policy
from moorage.model.quantities import parse_resources, smallest_share
from moorage.model.values import InvalidValueError, quote

CPU_TOPOLOGY = "node.koordinator.sh/cpu-topology"
CPU_MANAGER_POLICY = "kubelet.koordinator.sh/cpu-manager-policy"
POD_CPU_ALLOCS = "node.koordinator.sh/pod-cpu-allocs"
RESERVATION = "node.koordinator.sh/reservation"
SYSTEM_QOS = "node.koordinator.sh/system-qos-resource"
EXTRAS = "node.moorage.io/hardware"
MANAGED_BY = "app.kubernetes.io/managed-by"
TOPOLOGY_GROUP = "topology.node.k8s.io"
TOPOLOGY_VERSIONS = ("v1alpha2", "v1alpha1")

MOST_ZONES = 256

# The zone distances to assume when a report has no costs: what firmware commonly gives for the same zone, the same
# socket and another socket.
_LOCAL, _SAME_SOCKET, _REMOTE = 10, 12, 21
_ZONE_NAME = re.compile(r"node-([0-9]{1,9})")
_KUBELET_POLICY = re.compile(r"(none|besteffort|restricted|singlenumanode)(podlevel|containerlevel)?")
_POLICIES = {policy.lower(): policy for policy in Policy}

_Id = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class _Resource(Wire):
    name: str
    allocatable: str | int | float


class _Cost(Wire):
    name: str
    value: _Id


class _Zone(Wire):
    name: str
    type: str = ""
    resources: list[_Resource] | None = None
    costs: list[_Cost] | None = None


class _Attribute(Wire):
    name: str
    value: str = ""


class TopologyObject(Object):
    zones: list[_Zone] | None = None
    topology_policies: list[str] | None = None
    attributes: list[_Attribute] | None = None


class _Cpu(Wire):
    id: Annotated[int, msgspec.Meta(ge=0, le=HIGHEST_CPU)]
    core: _Id
    socket: _Id
    node: _Id


class _CpuTopology(Wire):
    detail: list[_Cpu] | None = None


class _CpuManager(Wire):
    policy: str = ""
    options: dict[str, str] | None = None
    reserved_cpus: str = field(default="", name="reservedCPUs")


class Extras(Wire, omit_defaults=True):
    """The `EXTRAS` annotation: what Moorage's enforcer discovers that Koordinator has no key for."""

    devices: tuple[PciDevice, ...] = ()
    last_level_caches: tuple[str, ...] = ()
    offline_cpus: str = ""
    kubelet_picks_memory: bool = False
    plugin_resources: tuple[str, ...] | None = None


class _PodAlloc(Wire):
    uid: str = ""
    cpuset: str = ""
    managed_by_kubelet: bool = False


class _Reservation(Wire):
    reserved_cpus: str = field(default="", name="reservedCPUs")


class _SystemQos(Wire):
    cpuset: str = ""
    cpuset_exclusive: bool | None = None


decode_topology = decoder(TopologyObject)


def parse_topology(wire: TopologyObject) -> Topology:
    meta = wire.metadata
    bare = Topology(meta.name, version=version_if_ours(meta))
    try:
        bare = replace(bare, kubelet=Kubelet(policy=_kubelet_policy(wire), per_pod=_is_per_pod(wire)))
        manager: _CpuManager = annotation(meta, CPU_MANAGER_POLICY, _CpuManager) or _CpuManager()
        extras: Extras = annotation(meta, EXTRAS, Extras) or Extras()
        allocs: list[_PodAlloc] = annotation(meta, POD_CPU_ALLOCS, list[_PodAlloc]) or []
        pins = [(each.uid, _cpus(POD_CPU_ALLOCS, each.cpuset)) for each in allocs if each.managed_by_kubelet]
        # On nodes that Moorage reports on, the pods that kubelet pins are already charged to their zones, so their CPUs
        # must not be set aside as well.
        unshared = _set_aside(meta) | (0 if bare.version else union(cpus for _, cpus in pins))
        kubelet = replace(
            bare.kubelet,
            picks_cpus=manager.policy == "static",
            picks_memory=extras.kubelet_picks_memory,
            whole_cores=manager.policy == "static" and (manager.options or {}).get("full-pcpus-only") == "true",
            pins={uid: format_cpus(cpus) for uid, cpus in pins if bare.version},
            plugin_resources=extras.plugin_resources,
        )
        return replace(
            bare,
            zones=_zones(wire),
            reserved_cpus=format_cpus(unshared | _cpus(CPU_MANAGER_POLICY, manager.reserved_cpus)),
            unshared_cpus=format_cpus(unshared),
            kubelet=kubelet,
            devices=extras.devices,
        )
    except InvalidValueError as error:
        return replace(bare, problem=f"NodeResourceTopology: {error}")


def version_if_ours(meta: Metadata) -> str:
    return meta.resource_version if meta.labels.get(MANAGED_BY) == "moorage" else ""


def _is_per_pod(wire: TopologyObject) -> bool:
    scope = next((each.value for each in wire.attributes or () if each.name == "topologyManagerScope"), "")
    return scope == "pod" if scope else any(name.endswith("PodLevel") for name in wire.topology_policies or ())


def _kubelet_policy(wire: TopologyObject) -> Policy:
    stated = [
        ("attribute topologyManagerPolicy", a.value) for a in wire.attributes or () if a.name == "topologyManagerPolicy"
    ]
    stated += [("topologyPolicies", name) for name in wire.topology_policies or ()]
    for where, name in stated:
        if match := _KUBELET_POLICY.fullmatch(name.replace("-", "").lower()):
            return _POLICIES[match[1]]
        if name:
            raise InvalidValueError(f"{where} is {quote(name)}; known policies: {', '.join(Policy)}")
    return Policy.NONE


def _set_aside(meta: Metadata) -> CpuSet:
    reservation: _Reservation = annotation(meta, RESERVATION, _Reservation) or _Reservation()
    system: _SystemQos = annotation(meta, SYSTEM_QOS, _SystemQos) or _SystemQos()
    return _cpus(RESERVATION, reservation.reserved_cpus) | (
        0 if system.cpuset_exclusive is False else _cpus(SYSTEM_QOS, system.cpuset)
    )


def _cpus(key: str, text: str) -> CpuSet:
    try:
        return parse_cpus(text)
    except InvalidValueError as error:
        raise InvalidValueError(f"annotation {key}: {error}") from None


def _zones_key(wire: TopologyObject) -> tuple[str | None, bytes]:
    return wire.metadata.annotations.get(CPU_TOPOLOGY), msgspec.json.encode(wire.zones)


@cached(LRUCache(32), _zones_key)  # a cluster has many nodes, and few kinds of machine
def _zones(wire: TopologyObject) -> tuple[Zone, ...]:
    listed: dict[int, _Zone] = {}
    for zone in wire.zones or ():
        if zone.type == "Node":
            match = _ZONE_NAME.fullmatch(zone.name)
            if match is None or listed.setdefault(int(match[1]), zone) is not zone:
                raise InvalidValueError(f"a zone's name is {quote(zone.name)}; each needs its own, such as node-0")
    cores = _cores_by_zone(wire.metadata)
    ids = sorted(listed.keys() | cores.keys())
    if len(ids) > MOST_ZONES:
        raise InvalidValueError(f"it has {len(ids)} zones; the most that is supported is {MOST_ZONES}")
    sockets = {number: {core.socket for core in cores.get(number, ())} for number in ids}
    zones = []
    for number in ids:
        zone = listed.get(number, _Zone(""))
        costs = {cost.name: cost.value for cost in zone.costs or ()}
        usual = {other: _SAME_SOCKET if sockets[number] & sockets[other] else _REMOTE for other in ids}
        usual[number] = _LOCAL
        try:
            allocatable = parse_resources({resource.name: resource.allocatable for resource in zone.resources or ()})
            for name in allocatable:
                smallest_share(name)
        except InvalidValueError as error:
            raise InvalidValueError(f"in zone {zone.name}, allocatable {error}") from None
        distances = tuple(costs.get(f"node-{other}", usual[other]) for other in ids)
        zones.append(Zone(number, allocatable, cores.get(number, ()), distances))
    return tuple(zones)


def _cores_by_zone(meta: Metadata) -> dict[int, tuple[Core, ...]]:
    layout: _CpuTopology = annotation(meta, CPU_TOPOLOGY, _CpuTopology) or _CpuTopology()
    threads: dict[int, dict[tuple[int, int], CpuSet]] = defaultdict(lambda: defaultdict(int))
    seen = 0
    for cpu in layout.detail or ():
        if seen >> cpu.id & 1:
            raise InvalidValueError(f"annotation {CPU_TOPOLOGY} lists CPU {cpu.id} twice")
        seen |= 1 << cpu.id
        threads[cpu.node][cpu.socket, cpu.core] |= 1 << cpu.id
    return {
        zone: tuple(
            Core(socket, format_cpus(cpus)) for (socket, _), cpus in sorted(cores.items(), key=lambda c: lowest(c[1]))
        )
        for zone, cores in threads.items()
    }
