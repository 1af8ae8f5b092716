"""The collections that are watched, and how an object of each becomes a fact."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.events import facts
from moorage.events.facts import NodeSeen, PodSeen, Seen, TopologySeen
from moorage.events.records import encode_event
from moorage.kube.wire.meta import Object, Wire, metadata_of
from moorage.kube.wire.nesting import decoder
from moorage.kube.wire.nodes import decode_node, parse_node
from moorage.kube.wire.pods import decode_pod, parse_pod
from moorage.kube.wire.topologies import decode_topology, parse_topology
from moorage.model.nodes import Node, Topology
from moorage.model.placements import Allocation
from moorage.model.pods import Constraints, Pod, PodRef
from moorage.model.values import shorten

LARGEST_FACT = 256 * 1024
"""Well within what NATS takes in one message. A message that it refused would stop the watcher."""

_TOO_LARGE = f"the fields that scheduling reads take more than {LARGEST_FACT // 1024} KiB"


class Source(NamedTuple):
    collection: str
    resource: str
    readings: Callable[[Raw], Iterator[Seen]]
    """The whole fact first, then ever smaller ones."""
    stand_in: Callable[[Raw, str], Seen]
    """The fact about an object that cannot be read at all, with the reason as its problem."""
    group: str = ""
    """An API group that may not be installed."""
    versions: tuple[str, ...] = ()
    """Of that group, best first."""

    def fact_of(self, raw: Raw) -> Seen:
        try:
            for fact in self.readings(raw):
                if len(encode_event(fact)) <= LARGEST_FACT:
                    return fact
            problem = _TOO_LARGE
        except msgspec.ValidationError as error:  # a custom resource is only as well formed as its CRD makes it
            problem = str(error)
        except Exception as error:  # one object must not stop the watcher
            problem = f"Moorage failed to read it: {type(error).__name__}: {error}"
        return self.stand_in(raw, shorten(problem, 300))


class _Whereabouts(Wire):
    scheduler_name: str = ""
    node_name: str = ""


class _BarePod(Object):
    spec: _Whereabouts


_decode_bare_pod = decoder(_BarePod)


def _pod(raw: Raw) -> Iterator[Seen]:
    """A bound pod must go on counting for what it holds, so that is given up last."""
    yield PodSeen(pod := parse_pod(decode_pod(raw)))
    yield PodSeen(pod := replace(pod, problem=_TOO_LARGE, labels={}, constraints=Constraints(), resource_spec=""))
    yield PodSeen(pod := replace(pod, repulsions=(), host_ports=()))
    yield PodSeen(pod := replace(pod, allocation=Allocation()))
    yield PodSeen(replace(pod, requests={}))


def _unread_pod(raw: Raw, problem: str) -> Seen:
    wire = _decode_bare_pod(raw)
    meta, node = wire.metadata, wire.spec.node_name
    ref, version = PodRef(meta.uid, meta.namespace, meta.name), "" if node else meta.resource_version
    return PodSeen(Pod(ref, version, wire.spec.scheduler_name, node, problem=problem))


def _node(raw: Raw) -> Iterator[Seen]:
    yield NodeSeen(parse_node(decode_node(raw)))


def _unread_node(raw: Raw, problem: str) -> Seen:
    meta = metadata_of(raw)
    return NodeSeen(Node(meta.name, meta.uid, problem=problem))


def _topology(raw: Raw) -> Iterator[Seen]:
    yield TopologySeen(parse_topology(decode_topology(raw)))


def _unread_topology(raw: Raw, problem: str) -> Seen:
    return TopologySeen(Topology(metadata_of(raw).name, problem=f"NodeResourceTopology: {problem}"))


PODS = Source(facts.PODS, "pods", _pod, _unread_pod)
NODES = Source(facts.NODES, "nodes", _node, _unread_node)
TOPOLOGIES = Source(
    facts.TOPOLOGIES,
    "noderesourcetopologies",
    _topology,
    _unread_topology,
    "topology.node.k8s.io",
    ("v1alpha2", "v1alpha1"),
)
