"""Facts: what the watcher saw in Kubernetes. They are the only events that change what a node holds."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model._network_topology import HierarchyApi
from moorage.model._queues import QueueApi
from moorage.model.claims import Claim, ClaimRef
from moorage.model.devices import DeviceClass, Slice, TaintRule
from moorage.model.gangs import GroupApi, OwnerApi, PodGroup
from moorage.model.network import NodeSlo, SloConfig
from moorage.model.nodes import Node, Topology
from moorage.model.pods import Pod, PodRef

PODS = "pods"
NODES = "nodes"
TOPOLOGIES = "topologies"
CLASSES = "deviceclasses"
SLICES = "resourceslices"
TAINT_RULES = "devicetaintrules"
CLAIMS = "resourceclaims"
GROUPS = {api: f"podgroups.{api}" for api in GroupApi}
QUEUES = {api: f"{api.resource}.{api}" for api in QueueApi}
HIERARCHIES = {api: f"{api.resource}.{api}" for api in HierarchyApi}
OWNERS = {api: f"{api.resource}.{api}" for api in OwnerApi}
RESERVATIONS = "reservations"
NAMESPACES = "namespaces"
PRIORITY_CLASSES = "priorityclasses"
BUDGETS = "poddisruptionbudgets"
VOLUME_CLAIMS = "persistentvolumeclaims"
VOLUMES = "persistentvolumes"
STORAGE_CLASSES = "storageclasses"
CSI_NODES = "csinodes"
CSI_DRIVERS = "csidrivers"
CAPACITIES = "csistoragecapacities"
ATTACHMENTS = "volumeattachments"
STORAGE = (VOLUME_CLAIMS, VOLUMES, STORAGE_CLASSES, CSI_NODES, CSI_DRIVERS, CAPACITIES, ATTACHMENTS)
SLO_CONFIGS = "configmaps"
NODE_SLOS = "nodeslos"
FOR_SCHEDULING = (
    NODES,
    TOPOLOGIES,
    CLASSES,
    SLICES,
    TAINT_RULES,
    CLAIMS,
    RESERVATIONS,
    *OWNERS.values(),
    *GROUPS.values(),
    *QUEUES.values(),
    *HIERARCHIES.values(),
    NAMESPACES,
    PRIORITY_CLASSES,
    BUDGETS,
    *STORAGE,
    PODS,
)
COLLECTIONS = (*FOR_SCHEDULING, SLO_CONFIGS, NODE_SLOS)
ADDED_COLLECTIONS = (
    GROUPS[GroupApi.KUBERNETES],
    *QUEUES.values(),
    PRIORITY_CLASSES,
    *HIERARCHIES.values(),
    *OWNERS.values(),
    RESERVATIONS,
)
"""Collections that the watcher of 0.1.0 does not list. Its logs must still be complete, so a view waits for one of
these only after its `ListStarted`. A watcher publishes that before any other fact of its term."""

Identity = tuple[str, str]
"""An object's collection, and its key there."""


class Fact(Event, frozen=True):
    family: ClassVar[Family] = Family.FACT


class Deleted(Fact, frozen=True):
    """A fact that an object no longer exists."""

    def identity(self) -> Identity:
        raise NotImplementedError


class Seen(Fact, frozen=True):
    """A fact that gives an object's current state."""

    def deletion(self) -> Deleted:
        raise NotImplementedError

    def identity(self) -> Identity:
        return self.deletion().identity()

    def about(self) -> About | None:
        return self.deletion().about()


class PodDeleted(Deleted, frozen=True):
    pod: PodRef
    node: str = ""

    def identity(self) -> Identity:
        return PODS, self.pod.uid

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class PodSeen(Seen, frozen=True):
    pod: Pod

    def identity(self) -> Identity:
        return PODS, self.pod.ref.uid

    def deletion(self) -> Deleted:
        return PodDeleted(self.pod.ref, self.pod.node)


class NodeDeleted(Deleted, frozen=True):
    node: str

    def identity(self) -> Identity:
        return NODES, self.node

    def about(self) -> About:
        return About(self.node)


class NodeSeen(Seen, frozen=True):
    node: Node

    def deletion(self) -> Deleted:
        return NodeDeleted(self.node.name)


class TopologyDeleted(Deleted, frozen=True):
    node: str

    def identity(self) -> Identity:
        return TOPOLOGIES, self.node

    def about(self) -> About:
        return About(self.node)


class TopologySeen(Seen, frozen=True):
    topology: Topology

    def deletion(self) -> Deleted:
        return TopologyDeleted(self.topology.node)


class ClassDeleted(Deleted, frozen=True):
    name: str

    def identity(self) -> Identity:
        return CLASSES, self.name

    def about(self) -> About:
        return About(name=self.name)


class ClassSeen(Seen, frozen=True):
    device_class: DeviceClass

    def deletion(self) -> Deleted:
        return ClassDeleted(self.device_class.name)


class SliceDeleted(Deleted, frozen=True):
    name: str
    node: str = ""

    def identity(self) -> Identity:
        return SLICES, self.name

    def about(self) -> About:
        return About(self.node, name=self.name)


class SliceSeen(Seen, frozen=True):
    slice: Slice

    def deletion(self) -> Deleted:
        return SliceDeleted(self.slice.name, self.slice.reach.node if self.slice.reach else "")


class TaintRuleDeleted(Deleted, frozen=True):
    name: str

    def identity(self) -> Identity:
        return TAINT_RULES, self.name

    def about(self) -> About:
        return About(name=self.name)


class TaintRuleSeen(Seen, frozen=True):
    rule: TaintRule

    def deletion(self) -> Deleted:
        return TaintRuleDeleted(self.rule.name)


class ClaimDeleted(Deleted, frozen=True):
    claim: ClaimRef

    def identity(self) -> Identity:
        return CLAIMS, str(self.claim)

    def about(self) -> About:
        return About("", self.claim.namespace, self.claim.name)


class ClaimSeen(Seen, frozen=True):
    claim: Claim

    def identity(self) -> Identity:
        return CLAIMS, str(self.claim.ref)

    def deletion(self) -> Deleted:
        return ClaimDeleted(self.claim.ref)


class GroupDeleted(Deleted, frozen=True):
    api: GroupApi
    namespace: str
    name: str

    def identity(self) -> Identity:
        return GROUPS[self.api], f"{self.namespace}/{self.name}"

    def about(self) -> About:
        return About("", self.namespace, self.name)


class GroupSeen(Seen, frozen=True):
    group: PodGroup

    def deletion(self) -> Deleted:
        return GroupDeleted(self.group.api, self.group.namespace, self.group.name)


class SloConfigDeleted(Deleted, frozen=True):
    namespace: str
    name: str

    def identity(self) -> Identity:
        return SLO_CONFIGS, f"{self.namespace}/{self.name}"

    def about(self) -> About:
        return About("", self.namespace, self.name)


class SloConfigSeen(Seen, frozen=True):
    config: SloConfig

    def deletion(self) -> Deleted:
        return SloConfigDeleted(self.config.namespace, self.config.name)


class NodeSloDeleted(Deleted, frozen=True):
    node: str

    def identity(self) -> Identity:
        return NODE_SLOS, self.node

    def about(self) -> About:
        return About(self.node)


class NodeSloSeen(Seen, frozen=True):
    slo: NodeSlo

    def deletion(self) -> Deleted:
        return NodeSloDeleted(self.slo.node)


class ApiFound(Deleted, frozen=True):
    """A collection that was reported by `ApiMissing` can be watched again."""

    collection: str

    def identity(self) -> Identity:
        return self.collection, ""


class ApiMissing(Seen, frozen=True):
    """A collection cannot be watched. This fact is stored as the collection's only member."""

    collection: str
    why: str

    def deletion(self) -> Deleted:
        return ApiFound(self.collection)


class ListStarted(Fact, frozen=True):
    """The watcher has begun to list a collection. The view is incomplete until `ListEnded`."""

    collection: str


class ListEnded(Fact, frozen=True):
    """The list is complete. Any object of the collection that was not seen since `ListStarted` counts as deleted."""

    collection: str
