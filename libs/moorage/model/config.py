"""The settings that a planner decides by. They enter the log, so that decisions can be derived again."""

from msgspec.structs import replace

from moorage.model.pods import Pod
from moorage.model.policies import Strategy
from moorage.model.pools import DEFAULT_POOL, Pools
from moorage.model.values import Value

ZONE_ATTRIBUTES = ("resource.kubernetes.io/numaNode", "dra.net/numaNode", "dra.cpu/numaNodeID", "numaNode", "numa")
ANY_ZONE_DRIVERS = ("compute-domain.nvidia.com",)


class PlannerConfig(Value, frozen=True, omit_defaults=False):
    scheduler_names: tuple[str, ...] = ("moorage",)
    node_strategy: Strategy = Strategy.LEAST_ALLOCATED
    """Between nodes, for pods that have neither a NUMA policy nor pinned CPUs."""
    numa_strategy: Strategy = Strategy.MOST_ALLOCATED
    """For the other pods, unless the pod or its node names one."""
    weights: dict[str, int] = {}
    """By plugin, in place of its own."""
    waivers: tuple[str, ...] = ()
    """The unsupported rules that pods are placed without."""
    max_in_flight: int = 512
    """How far decisions may run ahead of the binders. A pod of higher priority waits behind no more."""
    reissue_ms: int = 15_000
    """How long a hold may make no progress before its decision is sent again."""
    zone_attributes: tuple[str, ...] = ZONE_ATTRIBUTES
    """The first that a device has gives its zone. A bare name is in the domain of the device's driver."""
    attach_timeout_ms: int = 600_000
    """How long a placement waits for its claims, binding conditions included."""
    gang_timeout_ms: int = 600_000
    """How long a gang may stay partly bound, unless it sets its own time."""
    volcano_queues: tuple[str, ...] = ()
    """If any are named, a Volcano PodGroup without pods is ours only if it is in one. Their limits are waived."""
    preemption: bool = True
    starvation_ms: int = 60_000
    """After this long without room, the first pod or gang in the queue has room kept for it. Zero never does."""
    evictions_per_minute: int = 300
    pools: Pools = Pools()
    pool: str = DEFAULT_POOL
    """This planner's own."""
    any_zone_drivers: tuple[str, ...] = ANY_ZONE_DRIVERS
    """A device of one of these drivers suits any zone, unless its own zone is known."""

    def for_pod(self, unbound: Pod) -> "PlannerConfig":
        """As the planner of the pod's pool has it."""
        return replace(self, pool=self.pools.of_pod(unbound.constraints))

    @property
    def learns_mix(self) -> bool:
        return Strategy.LEAST_FRAGMENTED in (self.node_strategy, self.numa_strategy)
