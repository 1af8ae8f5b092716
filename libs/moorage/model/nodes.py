"""A node and its hardware, reduced to what scheduling reads."""

from moorage.model.cpusets import parse_cpus
from moorage.model.hardware import Kubelet, PciDevice
from moorage.model.network import BitsPerSecond
from moorage.model.policies import NodeRules
from moorage.model.quantities import Resources
from moorage.model.values import Value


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
    """The size of each large one, in MiB."""
    bandwidth: BitsPerSecond | None = None
    bandwidth_problem: str = ""
    declared_features: tuple[str, ...] = ()
    reserved_cpus: str = ""
    """The CPUs that the Node's own reservation names. They are never pinned, like those of its topology."""

    def __post_init__(self) -> None:
        parse_cpus(self.reserved_cpus)


class Core(Value, frozen=True):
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
    """To each zone of the topology, in its order."""


class Topology(Value, frozen=True):
    node: str
    zones: tuple[Zone, ...] = ()
    """In ascending order of id."""
    reserved_cpus: str = ""
    """Never pinned."""
    unshared_cpus: str = ""
    """The reserved CPUs that unpinned pods cannot run on either."""
    kubelet: Kubelet = Kubelet()
    devices: tuple[PciDevice, ...] = ()
    version: str = ""
    """Only of one that Moorage publishes. Other agents rewrite theirs all the time."""
    problem: str = ""
    """Why the report cannot be understood. The node then counts as one without zones."""

    @property
    def is_pinned_by_kubelet(self) -> bool:
        """The enforcer stands down there. Another agent may not."""
        return bool(self.version) and self.kubelet.picks_cpus

    def __post_init__(self) -> None:
        parse_cpus(self.reserved_cpus)
        parse_cpus(self.unshared_cpus)
        if any(len(zone.distances) != len(self.zones) for zone in self.zones):
            raise ValueError("each zone needs one distance per zone")
