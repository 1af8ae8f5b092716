"""What pods and nodes can ask of the CPU and NUMA layout. The spellings are Koordinator's."""

from enum import StrEnum

from moorage.model.values import Value


class Policy(StrEnum):
    """A NUMA topology policy: how strictly a pod's resources must be aligned to zones."""

    NONE = "None"
    BEST_EFFORT = "BestEffort"
    RESTRICTED = "Restricted"
    SINGLE_ZONE = "SingleNUMANode"

    @property
    def is_strict(self) -> bool:
        return self in (Policy.RESTRICTED, Policy.SINGLE_ZONE)


class Exclusivity(StrEnum):
    """How strictly pods that lie in one zone are kept apart from pods that span several."""

    REQUIRED = "Required"
    PREFERRED = "Preferred"


class Strategy(StrEnum):
    """How to choose among the nodes or zones that have room."""

    MOST_ALLOCATED = "MostAllocated"
    LEAST_ALLOCATED = "LeastAllocated"
    DISTRIBUTE_EVENLY = "DistributeEvenly"
    LEAST_FRAGMENTED = "LeastFragmented"
    """Moorage's own strategy. Only the configuration can name it, since the planner must learn from every pod."""


class Qos(StrEnum):
    """Koordinator's QoS classes: latency-sensitive exclusive (LSE), reserved (LSR) or shared (LS), and best-effort."""

    SYSTEM = "SYSTEM"
    LSE = "LSE"
    LSR = "LSR"
    LS = "LS"
    BE = "BE"


class BindPolicy(StrEnum):
    """Whether a pod's pinned CPUs fill whole cores or are spread over cores."""

    WHOLE_CORES = "FullPCPUs"
    SPREAD = "SpreadByPCPUs"


class CpuExclusivity(StrEnum):
    """What a pod would rather not share, a core or a zone, with other pods that ask the same."""

    NONE = "None"
    CORE = "PCPULevel"
    ZONE = "NUMANodeLevel"


class Pinning(StrEnum):
    """Whether a pod gets CPUs of its own."""

    NO = "No"
    IMPLIED = "Implied"
    """Pinning follows from a NUMA policy on a Guaranteed pod. It is dropped on a node that publishes no CPU ids."""
    REQUIRED = "Required"


class NumaSpec(Value, frozen=True):
    """What a pod asks of the CPU and NUMA layout, whichever labels and annotations it used to say so."""

    policy: Policy = Policy.NONE
    as_on_empty_machine: bool = False
    """Whether Restricted allows no more zones than the pod would need on an empty machine.

    Otherwise it allows the narrowest set that fits now.
    """
    exclusivity: Exclusivity | None = None
    strategy: Strategy | None = None
    qos: Qos = Qos.LS
    pinning: Pinning = Pinning.NO
    bind_policy: BindPolicy = BindPolicy.WHOLE_CORES
    bind_required: bool = False
    cpu_exclusivity: CpuExclusivity = CpuExclusivity.NONE
    whole_cpus: bool = False
    """Whether the pod is Guaranteed with whole CPUs in each container, so that a static kubelet would pin it all."""
    many_containers: bool = False
    """Whether the pod has several containers.

    Init containers count, since kubelet aligns each of those separately too.
    """
    guaranteed: bool = False

    @property
    def wants_locality(self) -> bool:
        return self.policy is not Policy.NONE or self.pinning is not Pinning.NO


class NodeRules(Value, frozen=True):
    """What a node's labels impose on every pod."""

    policy: Policy = Policy.NONE
    bind_policy: BindPolicy | None = None
    strategy: Strategy | None = None
