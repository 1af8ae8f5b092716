"""A node's hardware and kubelet settings, as its enforcer discovers them."""

from moorage.model.cpusets import parse_cpus
from moorage.model.policies import Policy
from moorage.model.quantities import Resources
from moorage.model.values import Value


class Cpu(Value, frozen=True):
    id: int
    core: int
    """The id of the physical core, which is unique only within its socket."""
    socket: int
    zone: int


class MemoryZone(Value, frozen=True):
    """A NUMA node's memory, and its distances to the others."""

    id: int
    resources: Resources = {}
    """The zone's hugepages, and its memory less what the hugepages take."""
    distances: dict[int, int] = {}
    gpu_bytes: int = 0
    """The memory of a zone that is a GPU's. It is not among the `resources`, since no pod's request can have it."""


class PciDevice(Value, frozen=True):
    address: str
    """The PCI address, such as `0000:3b:00.0`."""
    kind: str = ""
    """The kind of device: `gpu` or `nic`."""
    zone: int | None = None
    root: str = ""
    name: str = ""
    uuid: str = ""
    peers: tuple[str, ...] = ()
    """The PCI addresses of the GPUs that this one reaches by NVLink."""
    fault: str = ""


class GpuUsage(Value, frozen=True):
    """How much of a GPU is in use. None stands for what its driver does not tell, such as the load under MIG."""

    uuid: str
    address: str
    busy_percent: float | None = None
    """The share of the time in which a kernel ran."""
    used_bytes: int | None = None
    total_bytes: int | None = None


class Kubelet(Value, frozen=True):
    """What a node's kubelet assigns by itself, through its CPU, memory, topology and device managers."""

    picks_cpus: bool = False
    """Whether kubelet's CPU manager policy is `static`."""
    picks_memory: bool = False
    whole_cores: bool = False
    policy: Policy = Policy.NONE
    per_pod: bool = False
    """Whether kubelet's topology manager aligns the whole pod, and not each container by itself."""
    reserved_cpus: str = ""
    pins: dict[str, str] = {}
    """The CPUs that kubelet has given to each pod, by uid."""
    plugin_resources: tuple[str, ...] | None = None
    """The resources that device plugins serve. None if that is not known."""
    has_cpu_driver: bool = False
    """Whether the CPU DRA driver, which sets every container's cpuset, is among kubelet's plugins."""

    def __post_init__(self) -> None:
        for cpus in (self.reserved_cpus, *self.pins.values()):
            parse_cpus(cpus)


class Hardware(Value, frozen=True):
    cpus: tuple[Cpu, ...] = ()
    """The CPUs that are online."""
    zones: tuple[MemoryZone, ...] = ()
    caches: tuple[str, ...] = ()
    """The CPUs of each last-level cache."""
    offline_cpus: str = ""
    isolated_cpus: str = ""
    devices: tuple[PciDevice, ...] = ()
    kubelet: Kubelet = Kubelet()
    has_koordlet: bool = False
    problems: tuple[str, ...] = ()
