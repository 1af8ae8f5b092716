"""The structs of the configuration file, and their conversion to a `PlannerConfig`. The schema is built from them."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from moorage.model.config import ANY_ZONE_DRIVERS, ZONE_ATTRIBUTES, PlannerConfig
from moorage.model.durations import DURATION, parse_milliseconds
from moorage.model.policies import Strategy
from moorage.model.pools import DEFAULT_POOL, Pools
from moorage.model.waivers import Waiver

HEAVIEST = 100

_NAME = "[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_END = r"$(?!\n)"  # in Python, `$` alone also matches before a final line break
_EXAMPLES = "such as 500ms, 15s, 10m, 12h or 14d"

# A title completes the sentence "it must be ...".
Name = Annotated[str, Meta(pattern=f"^{_NAME}{_END}", title="a name that Kubernetes allows")]
LeaseName = Annotated[str, Meta(pattern=f"^{_NAME}/{_NAME}{_END}", title="a Lease, as NAMESPACE/NAME")]
PoolName = Annotated[
    str,
    Meta(
        pattern=f"^(?!{DEFAULT_POOL}$)[a-z0-9]([-a-z0-9]{{0,30}}[a-z0-9])?{_END}",
        title=f"up to 32 lower-case letters, digits and dashes, other than {DEFAULT_POOL}",
    ),
]
Label = Annotated[str, Meta(pattern=f"^({_NAME}/)?[A-Za-z0-9][-A-Za-z0-9_.]{{0,62}}{_END}", title="a label's key")]
Attribute = Annotated[str, Meta(pattern=rf"^([^\s/,]+/)?[^\s/,]+{_END}", title="an attribute, as NAME or DOMAIN/NAME")]
Driver = Annotated[
    str, Meta(pattern=f"^[A-Za-z0-9]([-A-Za-z0-9.]{{0,61}}[A-Za-z0-9])?{_END}", title="a DRA driver's name")
]
Duration = Annotated[str, Meta(pattern=f"^(?=.*[1-9]){DURATION}{_END}", title=f"a duration above zero, {_EXAMPLES}")]
DurationOrNever = Annotated[
    str, Meta(pattern=f"^(never|(?=.*[1-9]){DURATION}){_END}", title=f"never, or a duration {_EXAMPLES}")
]


class Section(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class PluginSettings(Section, frozen=True):
    enabled: bool = True
    weight: Annotated[int, Meta(ge=0, le=HEAVIEST)] | UnsetType = UNSET


class Strategies(Section, frozen=True):
    """Whether to spread pods or to pack them."""

    node: Annotated[
        Literal["LeastAllocated", "MostAllocated", "LeastFragmented"],
        Meta(description="Between nodes, for pods that have neither a NUMA policy nor pinned CPUs."),
    ] = "LeastAllocated"
    numa: Annotated[
        Literal["MostAllocated", "LeastAllocated", "DistributeEvenly", "LeastFragmented"],
        Meta(description="For the other pods, unless the pod or its node names a strategy."),
    ] = "MostAllocated"


class Timeouts(Section, frozen=True):
    """How long Moorage waits."""

    attach: Annotated[Duration, Meta(description="How long a placed pod waits for its claims.")] = "10m"
    gang: Annotated[Duration, Meta(description="How long a gang may stay partly bound.")] = "10m"
    reissue: Annotated[Duration, Meta(description="When a decision that makes no progress is sent again.")] = "15s"
    starvation: Annotated[
        DurationOrNever,
        Meta(description="How long the first pod or gang in the queue waits until room is kept for it."),
    ] = "60s"


class NodePools(Section, frozen=True):
    """Each pool has a planner of its own. The nodes that are in none of them form the default pool."""

    label: Annotated[Label, Meta(description="The node label whose value is the pool.")] = "moorage.io/pool"
    names: Annotated[tuple[PoolName, ...], Meta(description="The values that are pools.")] = ()


class Queues(Section, frozen=True):
    """How queues share the cluster."""

    reclaim: Annotated[
        Literal["fair", "deserved", "never"],
        Meta(description="Whether a queue may evict for its fair share, only for what it deserves, or not at all."),
    ] = "fair"
    half_life: Annotated[
        DurationOrNever, Meta(description="How long a queue's past borrowing counts. With never, it does not.")
    ] = "never"


class Configuration(Section, frozen=True):
    """The file that `moorage run` and `moorage planner` take with --config."""

    schema: Annotated[str, Meta(description="For editors.")] = msgspec.field(default="", name="$schema")
    scheduler_names: Annotated[
        tuple[Name, ...], Meta(min_length=1, description="Pods whose spec.schedulerName is one of these are placed.")
    ] = ("moorage",)
    scheduler_leases: Annotated[
        dict[Name, tuple[LeaseName, ...]],
        Meta(description="For a scheduler name, the Leases of its original scheduler, in place of the usual one."),
    ] = {}
    plugins: Annotated[dict[str, PluginSettings], Meta(description="The rules and scores, by name.")] = {}
    strategies: Strategies = Strategies()
    zone_attributes: Annotated[
        tuple[Attribute, ...], Meta(description="The first of these that a device has gives its NUMA zone.")
    ] = ZONE_ATTRIBUTES
    timeouts: Timeouts = Timeouts()
    preemption: Annotated[bool, Meta(description="Whether a pod may evict pods of lower priority.")] = True
    evictions_per_minute: Annotated[
        int, Meta(ge=1, le=60_000, description="How many pods one planner may evict in a minute.")
    ] = 300
    pools: NodePools = NodePools()
    volcano_queues: Annotated[
        tuple[Name, ...], Meta(description="The Volcano queues that Moorage serves, without enforcing their limits.")
    ] = ()
    waivers: Annotated[
        tuple[Waiver, ...], Meta(description="Pods that rely on these unsupported rules are placed without them.")
    ] = ()
    any_zone_drivers: Annotated[
        tuple[Driver, ...], Meta(description="The DRA drivers whose devices suit any NUMA zone if they have none.")
    ] = ANY_ZONE_DRIVERS
    queues: Queues = Queues()
    defragmentation: Annotated[
        bool, Meta(description="Whether pods that opt in are moved to make room for a waiting job.")
    ] = True

    def planner_config(self) -> PlannerConfig:
        weights = {name: each.weight if each.enabled else 0 for name, each in sorted(self.plugins.items())}
        starvation = self.timeouts.starvation
        pools = Pools(self.pools.label, tuple(sorted(set(self.pools.names)))) if self.pools.names else Pools()
        return PlannerConfig(
            scheduler_names=tuple(dict.fromkeys(self.scheduler_names)),
            node_strategy=Strategy(self.strategies.node),
            numa_strategy=Strategy(self.strategies.numa),
            weights={name: weight for name, weight in weights.items() if weight is not UNSET},
            zone_attributes=self.zone_attributes,
            any_zone_drivers=self.any_zone_drivers,
            reissue_ms=parse_milliseconds(self.timeouts.reissue),
            attach_timeout_ms=parse_milliseconds(self.timeouts.attach),
            gang_timeout_ms=parse_milliseconds(self.timeouts.gang),
            starvation_ms=0 if starvation == "never" else parse_milliseconds(starvation),
            preemption=self.preemption,
            defragmentation=self.defragmentation,
            evictions_per_minute=self.evictions_per_minute,
            pools=pools,
            reclaim=self.queues.reclaim,
            half_life_ms=0 if self.queues.half_life == "never" else parse_milliseconds(self.queues.half_life),
            volcano_queues=self.volcano_queues,
            waivers=tuple(sorted({waiver.value for waiver in self.waivers})),
        )
