"""What pods and nodes can ask of the CPU and NUMA layout. The spellings are Koordinator's."""

from enum import StrEnum

from moorage.model.values import Value


class Policy(StrEnum):
    NONE = "None"
    BEST_EFFORT = "BestEffort"
    RESTRICTED = "Restricted"
    SINGLE_ZONE = "SingleNUMANode"

    @property
    def is_strict(self) -> bool:
        return self in (Policy.RESTRICTED, Policy.SINGLE_ZONE)


class Exclusivity(StrEnum):
    """How firmly one-zone pods and spanning pods are kept apart."""

    REQUIRED = "Required"
    PREFERRED = "Preferred"


class Strategy(StrEnum):
    MOST_ALLOCATED = "MostAllocated"
    LEAST_ALLOCATED = "LeastAllocated"
    DISTRIBUTE_EVENLY = "DistributeEvenly"
    LEAST_FRAGMENTED = "LeastFragmented"
    """Moorage's own. Only the configuration can name it, since the planner must learn from every pod."""


class Qos(StrEnum):
    SYSTEM = "SYSTEM"
    LSE = "LSE"
    LSR = "LSR"
    LS = "LS"
    BE = "BE"


class BindPolicy(StrEnum):
    WHOLE_CORES = "FullPCPUs"
    SPREAD = "SpreadByPCPUs"


class CpuExclusivity(StrEnum):
    """What a pod would rather not share with pods that ask the same."""

    NONE = "None"
    CORE = "PCPULevel"
    ZONE = "NUMANodeLevel"


class Pinning(StrEnum):
    NO = "No"
    IMPLIED = "Implied"
    """Follows from a policy on a Guaranteed pod. Dropped on a node that publishes no CPU ids."""
    REQUIRED = "Required"


class NumaSpec(Value, frozen=True):
    """A pod's wishes, whichever way they were spelled."""

    policy: Policy = Policy.NONE
    as_on_empty_machine: bool = False
    """Restricted means no wider than on an empty machine, not the narrowest set that fits now."""
    exclusivity: Exclusivity | None = None
    strategy: Strategy | None = None
    qos: Qos = Qos.LS
    pinning: Pinning = Pinning.NO
    bind_policy: BindPolicy = BindPolicy.WHOLE_CORES
    bind_required: bool = False
    cpu_exclusivity: CpuExclusivity = CpuExclusivity.NONE
    whole_cpus: bool = False
    """It is Guaranteed and each container asks for whole CPUs, so a static kubelet would pin all of it."""
    many_containers: bool = False
    """Init containers count, since kubelet aligns each of those by itself too."""
    guaranteed: bool = False

    @property
    def wants_locality(self) -> bool:
        return self.policy is not Policy.NONE or self.pinning is not Pinning.NO


class NodeRules(Value, frozen=True):
    """What a node's labels impose on every pod."""

    policy: Policy = Policy.NONE
    bind_policy: BindPolicy | None = None
    strategy: Strategy | None = None
