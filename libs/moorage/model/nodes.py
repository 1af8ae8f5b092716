"""A node and its hardware, reduced to what scheduling reads."""

from moorage.model.cpusets import parse_cpus
from moorage.model.hardware import Kubelet, PciDevice
from moorage.model.network import BitsPerSecond
from moorage.model.policies import NodeRules
from moorage.model.quantities import Resources
from moorage.model.values import Value
from moorage.model.waivers import Reliance


class Taint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Node(Value, frozen=True):
    name: str
    uid: str = ""
    labels: dict[str, str] = {}
    allocatable: Resources = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    rules: NodeRules = NodeRules()
    problem: str = ""
    """Why the node's own settings cannot be understood. Such a node takes no pods."""
    images: dict[str, int] = {}
    """The size in MiB of each large image on the node."""
    bandwidth: BitsPerSecond | None = None
    bandwidth_problem: str = ""
    declared_features: tuple[str, ...] = ()
    reserved_cpus: str = ""
    """The CPUs that the Node's reservation annotation names.

    Like the topology's reserved CPUs, they are never pinned.
    """
    reliances: tuple[Reliance, ...] = ()
    """The node's rules that Moorage does not evaluate. Unless they are waived, it takes no pods."""
    not_ready: bool = False
    """Whether its Ready condition is not true. That is only shown: its taints are what keeps pods off."""

    def __post_init__(self) -> None:
        parse_cpus(self.reserved_cpus)


class Core(Value, frozen=True):
    """A physical core and its hardware threads."""

    socket: int
    cpus: str

    def __post_init__(self) -> None:
        parse_cpus(self.cpus)


class Zone(Value, frozen=True):
    """A NUMA node."""

    id: int
    allocatable: Resources = {}
    cores: tuple[Core, ...] = ()
    distances: tuple[int, ...] = ()
    """The distance to each zone of the topology, in the order of its `zones`."""


class Topology(Value, frozen=True):
    """A node's NodeResourceTopology: its zones, reserved CPUs, kubelet settings and devices."""

    node: str
    zones: tuple[Zone, ...] = ()
    """The zones, in ascending order of id."""
    reserved_cpus: str = ""
    """The CPUs that are never pinned."""
    unshared_cpus: str = ""
    """The reserved CPUs that unpinned pods cannot run on either."""
    kubelet: Kubelet = Kubelet()
    devices: tuple[PciDevice, ...] = ()
    version: str = ""
    """The resourceVersion, kept only if Moorage publishes the object. Other agents rewrite theirs all the time."""
    problem: str = ""
    """Why the object cannot be parsed. The node then counts as one without zones."""

    @property
    def is_pinned_by_kubelet(self) -> bool:
        """Whether kubelet pins CPUs on a node that Moorage's enforcer reports on.

        The enforcer then leaves pinning to kubelet. Another agent may not, so its nodes do not count.
        """
        return bool(self.version) and self.kubelet.picks_cpus

    def __post_init__(self) -> None:
        parse_cpus(self.reserved_cpus)
        parse_cpus(self.unshared_cpus)
        if any(len(zone.distances) != len(self.zones) for zone in self.zones):
            raise ValueError("each zone needs one distance per zone")
