"""The collections that are watched, and how an object of each becomes a fact."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.events import facts
from moorage.events.facts import NodeSeen, PodSeen, Seen, TopologySeen
from moorage.events.objects import HierarchySeen, OwnerSeen, QueueSeen, ReservationSeen
from moorage.events.records import encode_event
from moorage.kube._facts import supporting
from moorage.kube.wire import devices, slo
from moorage.kube.wire._hierarchies import blank_hierarchy_object, parse_hierarchy_object
from moorage.kube.wire._native_groups import SCHEDULED_CONDITIONS, parse_native_group
from moorage.kube.wire._owners import scheduler_names
from moorage.kube.wire._queues import blank_queue, parse_queue
from moorage.kube.wire._reservations import parse_reservation, unread_reservation
from moorage.kube.wire.claims import parse_claim
from moorage.kube.wire.gangs import GROUP_VERSIONS, decode_group, parse_group
from moorage.kube.wire.meta import Object, Wire, metadata_of
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.nodes import decode_node, parse_node
from moorage.kube.wire.pods import decode_pod, parse_pod
from moorage.kube.wire.topologies import (
    TOPOLOGY_GROUP,
    TOPOLOGY_VERSIONS,
    decode_topology,
    parse_topology,
    version_if_ours,
)
from moorage.model import _reservations
from moorage.model._network_topology import HierarchyApi
from moorage.model._queues import QueueApi
from moorage.model.claims import Claim, ClaimRef, ClaimSpec
from moorage.model.devices import DeviceClass, TaintRule
from moorage.model.gangs import GroupApi, OwnerApi, PodGroup
from moorage.model.network import NodeSlo, SloConfig, Strategies
from moorage.model.nodes import Node, Topology
from moorage.model.placements import Allocation
from moorage.model.pods import Constraints, Pod, PodRef
from moorage.model.values import InvalidValueError, shorten

LARGEST_FACT = 15 * 2**20
"""The most bytes in one fact: ten times the largest object that etcd stores by default. It fits an export's line."""

_TOO_LARGE = f"the fields that scheduling reads take more than {LARGEST_FACT >> 20} MiB"


class Source(NamedTuple):
    """One collection of the Kubernetes API, and how to turn its objects into facts."""

    collection: str
    resource: str
    readings: Callable[[Raw], Iterator[Seen]]
    """Parses an object. It yields the complete fact first, then ever smaller ones in case that is too large."""
    stand_in: Callable[[Raw, str], Seen]
    """The fact about an object that cannot be read at all, with the reason as its problem."""
    group: str = ""
    """The API group, which may not be installed. Empty for the core group."""
    versions: tuple[str, ...] = ()
    """The versions of the group that can be read, most preferred first."""
    namespace: str = ""
    name: str = ""
    """With `namespace`, the one object to watch. Empty to watch the whole collection."""
    readings_in: Callable[[str], Callable[[Raw], Iterator[Seen]]] | None = None
    """Gives the `readings` for a version of the API, if they depend on it."""

    def served_as(self, version: str) -> "Source":
        return self._replace(readings=self.readings_in(version)) if self.readings_in else self

    def fact_of(self, raw: Raw) -> Seen:
        """The most complete fact about an object within `LARGEST_FACT`, or else a fact that names the problem."""
        try:
            for fact in self.readings(raw):
                if len(encode_event(fact)) <= LARGEST_FACT:
                    return fact
            problem = _TOO_LARGE
        except (
            msgspec.ValidationError,
            InvalidValueError,
        ) as error:  # a custom resource is only as well formed as its CRD makes it
            problem = str(error)
        except Exception as error:  # one object must not stop the watcher
            problem = f"Moorage failed to read it: {type(error).__name__}: {error}"
        return self.stand_in(raw, shorten(problem, 300))


class _SchedulerAndNode(Wire):
    scheduler_name: str = ""
    node_name: str = ""


class _MinimalPod(Object):
    spec: _SchedulerAndNode


_decode_minimal_pod = decoder(_MinimalPod)


def _pod(raw: Raw) -> Iterator[Seen]:
    """Ever smaller facts about a pod. Its requests are dropped last, since they must keep counting against its node."""
    yield PodSeen(pod := parse_pod(decode_pod(raw)))
    yield PodSeen(
        pod := replace(pod, problem=_TOO_LARGE, labels={}, constraints=Constraints(), resource_spec="", template=None)
    )
    yield PodSeen(pod := replace(pod, terms=(), volumes=(), disks=(), host_ports=(), claims=(), extended=(), gang=None))
    yield PodSeen(pod := replace(pod, allocation=Allocation()))
    yield PodSeen(replace(pod, requests={}))


def _unread_pod(raw: Raw, problem: str) -> Seen:
    wire = _decode_minimal_pod(raw)
    meta, node = wire.metadata, wire.spec.node_name
    ref, version = PodRef(meta.uid, meta.namespace, meta.name), "" if node else meta.resource_version
    return PodSeen(Pod(ref, version, wire.spec.scheduler_name, node, problem=problem))


def _node(raw: Raw) -> Iterator[Seen]:
    yield NodeSeen(node := parse_node(decode_node(raw)))
    yield NodeSeen(replace(node, images={}))


def _unread_node(raw: Raw, problem: str) -> Seen:
    meta = metadata_of(raw)
    return NodeSeen(Node(meta.name, meta.uid, problem=problem))


def _topology(raw: Raw) -> Iterator[Seen]:
    yield TopologySeen(parse_topology(decode_topology(raw)))


def _unread_topology(raw: Raw, problem: str) -> Seen:
    meta = metadata_of(raw)
    return TopologySeen(Topology(meta.name, version=version_if_ours(meta), problem=f"NodeResourceTopology: {problem}"))


def _class(raw: Raw) -> Iterator[Seen]:
    yield facts.ClassSeen(devices.parse_class(raw))


def _unread_class(raw: Raw, problem: str) -> Seen:
    return facts.ClassSeen(DeviceClass(metadata_of(raw).name, problem=problem))


def _slice(raw: Raw) -> Iterator[Seen]:
    yield facts.SliceSeen(devices.parse_slice(raw))


def _unread_slice(raw: Raw, problem: str) -> Seen:
    return facts.SliceSeen(devices.unread_slice(raw, problem))


def _taint_rule(raw: Raw) -> Iterator[Seen]:
    """The rule, then the rule without its selectors, which taints more devices and never fewer."""
    yield facts.TaintRuleSeen(rule := devices.parse_taint_rule(raw))
    yield facts.TaintRuleSeen(replace(rule, selectors=()))


def _unread_taint_rule(raw: Raw, problem: str) -> Seen:
    return facts.TaintRuleSeen(TaintRule(metadata_of(raw).name))


def _claim(raw: Raw) -> Iterator[Seen]:
    """Ever smaller facts about a claim. Its allocation must keep counting, so the spec may take only half the room."""
    if len(encode_event((claim := parse_claim(raw)).spec)) <= LARGEST_FACT // 2:
        yield facts.ClaimSeen(claim)
    yield facts.ClaimSeen(
        claim := replace(
            claim,
            spec=ClaimSpec(),
            problem=f"its requests take more than {LARGEST_FACT >> 21} MiB, or its status does",
        )
    )
    yield facts.ClaimSeen(replace(claim, conditions={}))


def _unread_claim(raw: Raw, problem: str) -> Seen:
    meta = metadata_of(raw)
    return facts.ClaimSeen(Claim(ClaimRef(meta.namespace, meta.name), meta.resource_version, problem=problem))


def _group(api: GroupApi, raw: Raw) -> Iterator[Seen]:
    yield facts.GroupSeen(parse_group(api, decode_group(raw)))


def _native_group(version: str, raw: Raw) -> Iterator[Seen]:
    yield facts.GroupSeen(parse_native_group(raw, version))


def _unread_group(api: GroupApi, raw: Raw, problem: str) -> Seen:
    meta = metadata_of(raw)
    return facts.GroupSeen(PodGroup(api, meta.namespace, meta.name, problem=problem))


def _queue(api: QueueApi, raw: Raw) -> Iterator[Seen]:
    yield QueueSeen(parse_queue(api, raw))


def _unread_queue(api: QueueApi, raw: Raw, problem: str) -> Seen:
    return QueueSeen(blank_queue(api, metadata_of(raw), problem))


def _hierarchy(api: HierarchyApi, raw: Raw) -> Iterator[Seen]:
    yield HierarchySeen(parse_hierarchy_object(api, raw))


def _unread_hierarchy(api: HierarchyApi, raw: Raw, problem: str) -> Seen:
    return HierarchySeen(blank_hierarchy_object(api, metadata_of(raw), problem))


def _owner(api: OwnerApi, raw: Raw) -> Iterator[Seen]:
    meta = metadata_of(raw)
    yield OwnerSeen(api, meta.namespace, meta.name, scheduler_names(raw))


def _unread_owner(api: OwnerApi, raw: Raw, _problem: str) -> Seen:
    meta = metadata_of(raw)
    return OwnerSeen(api, meta.namespace, meta.name)


def _reservation(raw: Raw) -> Iterator[Seen]:
    yield ReservationSeen(parse_reservation(raw))


def _unread_reservation(raw: Raw, problem: str) -> Seen:
    return ReservationSeen(unread_reservation(raw, problem))


def _slo_config(raw: Raw) -> Iterator[Seen]:
    yield facts.SloConfigSeen(slo.parse_config(raw))


def _unread_slo_config(raw: Raw, problem: str) -> Seen:
    meta = metadata_of(raw)
    problems = (f"{problem}. The last good values stay in force",)
    return facts.SloConfigSeen(SloConfig(meta.namespace, meta.name, meta.uid, Strategies((), problems), Strategies()))


def _node_slo(raw: Raw) -> Iterator[Seen]:
    yield facts.NodeSloSeen(slo.parse_slo(raw))


def _unread_node_slo(raw: Raw, problem: str) -> Seen:
    meta = metadata_of(raw)
    return facts.NodeSloSeen(NodeSlo(meta.name, meta.resource_version, problem=problem))


def _one(read: Callable[[Raw], Seen], raw: Raw) -> Iterator[Seen]:
    yield read(raw)


PODS = Source(facts.PODS, "pods", _pod, _unread_pod)
NODES = Source(facts.NODES, "nodes", _node, _unread_node)
TOPOLOGIES = Source(
    facts.TOPOLOGIES, "noderesourcetopologies", _topology, _unread_topology, TOPOLOGY_GROUP, TOPOLOGY_VERSIONS
)
CLASSES = Source(facts.CLASSES, "deviceclasses", _class, _unread_class, devices.DRA_GROUP, ("v1",))
SLICES = Source(facts.SLICES, "resourceslices", _slice, _unread_slice, devices.DRA_GROUP, ("v1",))
CLAIMS = Source(facts.CLAIMS, "resourceclaims", _claim, _unread_claim, devices.DRA_GROUP, ("v1",))
TAINT_RULES = Source(
    facts.TAINT_RULES,
    "devicetaintrules",
    _taint_rule,
    _unread_taint_rule,
    devices.DRA_GROUP,
    ("v1", "v1beta2", "v1alpha3"),
)
GROUPS = {
    api: Source(facts.GROUPS[api], "podgroups", partial(_group, api), partial(_unread_group, api), api, (version,))
    for api, version in GROUP_VERSIONS.items()
}
GROUPS[GroupApi.KUBERNETES] = (
    GROUPS[GroupApi.KUBERNETES]
    ._replace(versions=tuple(SCHEDULED_CONDITIONS), readings_in=lambda version: partial(_native_group, version))
    .served_as(GROUP_VERSIONS[GroupApi.KUBERNETES])
)
QUEUES = {
    api: Source(name, api.resource, partial(_queue, api), partial(_unread_queue, api), api, (api.version,))
    for api, name in facts.QUEUES.items()
}

HIERARCHIES = {
    api: Source(name, api.resource, partial(_hierarchy, api), partial(_unread_hierarchy, api), api, api.versions)
    for api, name in facts.HIERARCHIES.items()
}
OWNERS = {
    api: Source(name, api.resource, partial(_owner, api), partial(_unread_owner, api), api, (api.version,))
    for api, name in facts.OWNERS.items()
}
RESERVATIONS = Source(
    facts.RESERVATIONS, "reservations", _reservation, _unread_reservation, _reservations.GROUP, (_reservations.VERSION,)
)
SLO_CONFIGS = Source(facts.SLO_CONFIGS, "configmaps", _slo_config, _unread_slo_config)
NODE_SLOS = Source(facts.NODE_SLOS, "nodeslos", _node_slo, _unread_node_slo, slo.SLO_GROUP, (slo.SLO_VERSION,))
SUPPORTING = tuple(
    Source(name, name, partial(_one, each.read), each.stand_in, each.group, ("v1",))
    for name, each in supporting.READERS.items()
)
DRA = (CLASSES, SLICES, TAINT_RULES, CLAIMS)


def all_sources(config_namespace: str, config_name: str) -> tuple[Source, ...]:
    config = SLO_CONFIGS._replace(namespace=config_namespace, name=config_name)
    of_jobs = *GROUPS.values(), *QUEUES.values(), *HIERARCHIES.values(), *OWNERS.values()
    return NODES, TOPOLOGIES, *DRA, RESERVATIONS, *of_jobs, *SUPPORTING, PODS, config, NODE_SLOS
