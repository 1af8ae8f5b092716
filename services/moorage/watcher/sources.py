"""The collections that are watched, and how an object of each becomes a fact."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.events import facts
from moorage.events.facts import NodeSeen, PodSeen, Seen, TopologySeen
from moorage.events.records import encode_event
from moorage.kube.wire.meta import Object
from moorage.kube.wire.nodes import decode_node, parse_node
from moorage.kube.wire.pods import decode_pod, parse_pod
from moorage.kube.wire.topologies import decode_topology, parse_topology
from moorage.model.nodes import Node, Topology
from moorage.model.placements import Allocation
from moorage.model.pods import Constraints
from moorage.model.values import shorten

LARGEST_FACT = 256 * 1024
"""Well within what NATS takes in one message. A message that it refused would stop the watcher."""

_TOO_LARGE = f"the fields that scheduling reads take more than {LARGEST_FACT // 1024} KiB"


class Source(NamedTuple):
    collection: str
    resource: str
    readings: Callable[[Raw], Iterator[Seen]]
    """The whole fact first, then ever smaller ones."""
    group: str = ""
    """An API group that may not be installed."""
    versions: tuple[str, ...] = ()
    """Of that group, best first."""

    def fact_of(self, raw: Raw) -> Seen:
        return next(fact for fact in self.readings(raw) if len(encode_event(fact)) <= LARGEST_FACT)


def _pod(raw: Raw) -> Iterator[Seen]:
    """A bound pod must go on counting for what it holds, so that is given up last."""
    yield PodSeen(pod := parse_pod(decode_pod(raw)))
    yield PodSeen(pod := replace(pod, problem=_TOO_LARGE, labels={}, constraints=Constraints(), resource_spec=""))
    yield PodSeen(pod := replace(pod, repulsions=(), host_ports=()))
    yield PodSeen(pod := replace(pod, allocation=Allocation()))
    yield PodSeen(replace(pod, requests={}))


def _node(raw: Raw) -> Iterator[Seen]:
    yield NodeSeen(node := parse_node(decode_node(raw)))
    yield NodeSeen(Node(node.name, node.uid, problem=_TOO_LARGE))


def _topology(raw: Raw) -> Iterator[Seen]:
    """Unlike pods and nodes, it is only as well formed as the installed CRD makes it."""
    try:
        yield TopologySeen(parse_topology(decode_topology(raw)))
        problem = _TOO_LARGE
    except msgspec.ValidationError as error:
        problem = shorten(str(error), 300)
    name = msgspec.json.decode(raw, type=Object).metadata.name
    yield TopologySeen(Topology(name, problem=f"NodeResourceTopology: {problem}"))


PODS = Source(facts.PODS, "pods", _pod)
NODES = Source(facts.NODES, "nodes", _node)
TOPOLOGIES = Source(
    facts.TOPOLOGIES, "noderesourcetopologies", _topology, "topology.node.k8s.io", ("v1alpha2", "v1alpha1")
)
