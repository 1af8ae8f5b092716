"""A machine as its enforcer finds it."""

from moorage.model.cpusets import parse_cpus
from moorage.model.policies import Policy
from moorage.model.quantities import Resources
from moorage.model.values import Value


class Cpu(Value, frozen=True):
    id: int
    core: int
    """Numbered within its socket."""
    socket: int
    zone: int


class MemoryZone(Value, frozen=True):
    id: int
    resources: Resources = {}
    """Memory, without what hugepages take, and hugepages."""
    distances: dict[int, int] = {}


class PciDevice(Value, frozen=True):
    address: str
    """As `0000:3b:00.0`."""
    kind: str = ""
    """`gpu` or `nic`."""
    zone: int | None = None
    root: str = ""
    name: str = ""
    uuid: str = ""
    peers: tuple[str, ...] = ()
    """The addresses of the GPUs that it reaches by NVLink."""
    fault: str = ""


class Kubelet(Value, frozen=True):
    """What kubelet decides by itself."""

    picks_cpus: bool = False
    """Its CPU manager is static."""
    picks_memory: bool = False
    whole_cores: bool = False
    policy: Policy = Policy.NONE
    per_pod: bool = False
    """Its policy aligns a whole pod, and not each container by itself."""
    reserved_cpus: str = ""
    pins: dict[str, str] = {}
    """The CPUs that it has given to each pod, by uid."""
    plugin_resources: tuple[str, ...] | None = None
    """Those that device plugins serve. None if that is not known."""

    def __post_init__(self) -> None:
        for cpus in (self.reserved_cpus, *self.pins.values()):
            parse_cpus(cpus)


class Hardware(Value, frozen=True):
    cpus: tuple[Cpu, ...] = ()
    """Those that are online."""
    zones: tuple[MemoryZone, ...] = ()
    caches: tuple[str, ...] = ()
    """The CPUs of each last-level cache."""
    offline_cpus: str = ""
    isolated_cpus: str = ""
    devices: tuple[PciDevice, ...] = ()
    kubelet: Kubelet = Kubelet()
    has_koordlet: bool = False
    problems: tuple[str, ...] = ()
