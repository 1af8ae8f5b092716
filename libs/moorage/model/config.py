"""The planner's settings. They are written to the log, so that decisions can be replayed."""

from msgspec.structs import replace

from moorage.model._scoring import ResourceScoring
from moorage.model.pods import Pod
from moorage.model.policies import Strategy
from moorage.model.pools import DEFAULT_POOL, Pools
from moorage.model.selectors import NodeTerm
from moorage.model.values import Value

ZONE_ATTRIBUTES = ("resource.kubernetes.io/numaNode", "dra.net/numaNode", "dra.cpu/numaNodeID", "numaNode", "numa")
ANY_ZONE_DRIVERS = ("compute-domain.nvidia.com",)


class PlannerConfig(Value, frozen=True, omit_defaults=False):
    scheduler_names: tuple[str, ...] = ("moorage",)
    node_strategy: Strategy = Strategy.LEAST_ALLOCATED
    """How nodes are scored for pods that have neither a NUMA policy nor pinned CPUs."""
    numa_strategy: Strategy = Strategy.MOST_ALLOCATED
    """The strategy for pods with a NUMA policy or pinned CPUs, unless the pod or its node names one."""
    weights: dict[str, int] = {}
    """Score weights by plugin name, which override the plugins' defaults."""
    waivers: tuple[str, ...] = ()
    """The unsupported rules to ignore, so that pods which have them are placed anyway."""
    max_in_flight: int = 512
    """How many decisions may be outstanding at the binders, and so the most that a high-priority pod waits behind."""
    reissue_ms: int = 15_000
    """How long a hold may make no progress before its decision is sent again."""
    zone_attributes: tuple[str, ...] = ZONE_ATTRIBUTES
    """The device attributes that can give a device's zone; the first that the device has counts.

    A bare name is in the domain of the device's driver.
    """
    attach_timeout_ms: int = 600_000
    """How long a placed pod waits for its claims to be ready, binding conditions included."""
    gang_timeout_ms: int = 600_000
    """How long a gang may stay partly bound, unless it sets its own timeout."""
    volcano_queues: tuple[str, ...] = ()
    """The Volcano queues that Moorage serves, with their limits waived.

    A PodGroup in one of them is Moorage's even before it has pods.
    """
    preemption: bool = True
    starvation_ms: int = 60_000
    """How long the first pod or gang in the queue may find no room before room is reserved for it.

    Zero turns such reservations off.
    """
    evictions_per_minute: int = 300
    pools: Pools = Pools()
    pool: str = DEFAULT_POOL
    """The pool that this planner schedules."""
    any_zone_drivers: tuple[str, ...] = ANY_ZONE_DRIVERS
    """A device of one of these drivers suits any zone, unless its own zone is known."""
    reclaim: str = "fair"
    """Which evictions between queues are allowed: `fair` (both kinds), `deserved` or `never`."""
    half_life_ms: int = 0
    """The half-life of the queues' history. Zero turns history off."""
    defragmentation: bool = True
    """Whether pods that opt in are moved to make room for a waiting job."""
    resource_scoring: dict[str, ResourceScoring] = {}
    """By resource, how it counts in the score of the plugin `resources`."""
    balanced_resources: tuple[str, ...] = ()
    """The resources that should fill a node evenly."""
    added_affinity: dict[str, tuple[NodeTerm, ...]] = {}
    """By scheduler name, terms of which a node must match one to take that name's pods."""

    def for_pod(self, unbound: Pod) -> "PlannerConfig":
        """These settings as the planner of the pod's pool has them."""
        return replace(self, pool=self.pools.of_pod(unbound.constraints))

    @property
    def learns_mix(self) -> bool:
        return Strategy.LEAST_FRAGMENTED in (self.node_strategy, self.numa_strategy)
