"""Facts: what the watcher saw in Kubernetes. They are the only events that change what a node holds."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.nodes import Node, Topology
from moorage.model.pods import Pod, PodRef

PODS = "pods"
NODES = "nodes"
TOPOLOGIES = "topologies"
COLLECTIONS = (NODES, TOPOLOGIES, PODS)


class Fact(Event, frozen=True):
    family: ClassVar[Family] = Family.FACT


class PodSeen(Fact, frozen=True):
    pod: Pod

    def about(self) -> About:
        return About.pod(self.pod.ref, self.pod.node)


class PodDeleted(Fact, frozen=True):
    pod: PodRef
    node: str = ""

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class NodeSeen(Fact, frozen=True):
    node: Node

    def about(self) -> About:
        return About(self.node.name)


class NodeDeleted(Fact, frozen=True):
    node: str

    def about(self) -> About:
        return About(self.node)


class TopologySeen(Fact, frozen=True):
    topology: Topology

    def about(self) -> About:
        return About(self.topology.node)


class TopologyDeleted(Fact, frozen=True):
    node: str

    def about(self) -> About:
        return About(self.node)


class ListStarted(Fact, frozen=True):
    collection: str


class ListEnded(Fact, frozen=True):
    """Deletes whatever of the collection was not seen since `ListStarted`."""

    collection: str


Seen = PodSeen | NodeSeen | TopologySeen
Deleted = PodDeleted | NodeDeleted | TopologyDeleted


def identity(fact: Seen | Deleted) -> tuple[str, str]:
    """The object's collection, and its key there."""
    match fact:
        case PodSeen():
            return PODS, fact.pod.ref.uid
        case PodDeleted():
            return PODS, fact.pod.uid
        case NodeSeen():
            return NODES, fact.node.name
        case NodeDeleted():
            return NODES, fact.node
        case TopologySeen():
            return TOPOLOGIES, fact.topology.node
        case TopologyDeleted():
            return TOPOLOGIES, fact.node


def deletion_of(fact: Seen) -> Deleted:
    match fact:
        case PodSeen():
            return PodDeleted(fact.pod.ref, fact.pod.node)
        case NodeSeen():
            return NodeDeleted(fact.node.name)
        case TopologySeen():
            return TopologyDeleted(fact.topology.node)
