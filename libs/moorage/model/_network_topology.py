"""Network topology: the objects that nest nodes in domains, and the rules that keep a job's pods in one."""

from enum import StrEnum

from moorage.model.selectors import Selector
from moorage.model.values import Value

NODE_LAYER = "NodeTopologyLayer"
CLUSTER_LAYER = "ClusterTopologyLayer"
"""Koordinator's names for the lowest level and the highest."""
MOST_LEVELS = 16


class HierarchyApi(StrEnum):
    """The API groups that describe a hierarchy. A rule that names a node label goes by Kueue's."""

    VOLCANO = "topology.volcano.sh"
    KOORDINATOR = "scheduling.koordinator.sh"
    KUEUE = "kueue.x-k8s.io"

    @property
    def kind(self) -> str:
        return {"VOLCANO": "HyperNode", "KOORDINATOR": "ClusterNetworkTopology", "KUEUE": "Topology"}[self.name]

    @property
    def resource(self) -> str:
        return self.kind.lower().replace("topology", "topologie") + "s"

    @property
    def versions(self) -> tuple[str, ...]:
        """The versions that can be read, most preferred first."""
        return ("v1beta2", "v1beta1") if self is HierarchyApi.KUEUE else ("v1alpha1",)


class HyperNodeMember(Value, frozen=True):
    """Selects nodes, or else HyperNodes, in one of three ways."""

    is_node: bool = True
    name: str = ""
    pattern: str = ""
    labels: Selector | None = None


class LabelLevel(Value, frozen=True):
    name: str
    keys: tuple[str, ...] = ()
    """The node labels that name a domain. The first that a node has counts."""


class HierarchyObject(Value, frozen=True):
    """A HyperNode, which is one domain. Or a ClusterNetworkTopology or Topology, which lists levels."""

    api: HierarchyApi
    name: str
    uid: str = ""
    levels: tuple[LabelLevel, ...] = ()
    """Widest first."""
    tier: int = 0
    tier_name: str = ""
    members: tuple[HyperNodeMember, ...] = ()
    labels: dict[str, str] = {}
    problem: str = ""

    def __str__(self) -> str:
        return f"{self.api.kind} {self.name}"


class PodSlices(Value, frozen=True):
    """Each `size` consecutive ranks are a sub-group, which must lie in one domain of `level`."""

    level: str
    size: int


class TopologyRule(Value, frozen=True):
    api: HierarchyApi
    required: bool = False
    levels: tuple[str, ...] = ()
    """A tier's name, a node label, or layers of which the lowest counts."""
    tier: int | None = None
    slices: tuple[PodSlices, ...] = ()
    """Largest first. Each size divides the one before it."""
    problem: str = ""


class SubGroupPolicy(Value, frozen=True):
    """How a Volcano PodGroup splits some of its pods into sub-groups."""

    name: str
    selector: Selector = ()
    label_keys: tuple[str, ...] = ()
    size: int = 1
    least: int = 0
    """How many of these sub-groups the gang needs."""
    rule: TopologyRule | None = None
