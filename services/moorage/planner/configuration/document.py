"""The structs of the configuration file, and their conversion to a `PlannerConfig`. The schema is built from them."""

import re
from itertools import pairwise
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from moorage.model._scoring import PACKING, SPREADING, TOP_SHAPE_SCORE, ResourceScoring
from moorage.model.config import ANY_ZONE_DRIVERS, ZONE_ATTRIBUTES, PlannerConfig
from moorage.model.durations import DURATION, parse_milliseconds
from moorage.model.policies import Strategy
from moorage.model.pools import DEFAULT_POOL, Pools
from moorage.model.selectors import NodeTerm, Requirement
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
Resource = Annotated[
    str, Meta(pattern=f"^({_NAME}/)?[A-Za-z0-9][-A-Za-z0-9_.]{{0,62}}{_END}", title="a resource's name")
]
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


class Point(Section, frozen=True):
    utilization: Annotated[int, Meta(ge=0, le=100)]
    score: Annotated[int, Meta(ge=0, le=TOP_SHAPE_SCORE)]


class ResourceSettings(Section, frozen=True):
    strategy: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] | UnsetType = UNSET
    weight: Annotated[int, Meta(ge=0, le=HEAVIEST)] | UnsetType = UNSET
    shape: Annotated[tuple[Point, ...], Meta(description="The line of RequestedToCapacityRatio.")] = ()

    @property
    def fault(self) -> str:
        """What is wrong between the fields."""
        if bool(self.shape) != (self.strategy == "RequestedToCapacityRatio"):
            return "shape must be given with the strategy RequestedToCapacityRatio, and with no other"
        is_rising = all(one.utilization < other.utilization for one, other in pairwise(self.shape))
        return "" if is_rising else "shape must have its points in rising order of utilization"

    def scoring(self) -> ResourceScoring:
        named = {"LeastAllocated": SPREADING, "MostAllocated": PACKING}.get(self.strategy or "")
        shape = named or tuple((each.utilization, each.score) for each in self.shape)
        return ResourceScoring(None if self.weight is UNSET else self.weight, shape)


class Expression(Section, frozen=True):
    key: Label
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Section, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    @property
    def fault(self) -> str:
        if any(each.key != "metadata.name" or each.operator not in ("In", "NotIn") for each in self.match_fields):
            return "may only match the field metadata.name, with In or NotIn"
        for each in (*self.match_expressions, *self.match_fields):
            if bool(each.values) == (each.operator in ("Exists", "DoesNotExist")):
                return f"has {'values' if each.values else 'no values'} for {each.key} {each.operator}"
            if each.operator in ("Gt", "Lt") and not re.fullmatch("-?[0-9]{1,19}", " ".join(each.values)):
                return f"needs one whole number for {each.key} {each.operator}"
        return "" if self.match_expressions or self.match_fields else "is empty, and would match no node"

    def term(self) -> NodeTerm:
        parts = self.match_expressions, self.match_fields
        return NodeTerm(*(tuple(Requirement(e.key, e.operator, e.values) for e in each) for each in parts))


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
    resources: Annotated[
        dict[Resource, ResourceSettings], Meta(description="By resource, what differs from `node`. `gpu` is any GPU.")
    ] = {}
    balanced: Annotated[tuple[Resource, ...], Meta(description="The resources that should fill a node evenly.")] = ()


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
    added_affinity: Annotated[
        dict[Name, Annotated[tuple[NodeSelectorTerm, ...], Meta(min_length=1)]],
        Meta(description="For a scheduler name, node selector terms of which its pods' nodes must match one."),
    ] = {}

    def faults(self) -> list[str]:
        """What is wrong between settings that are each valid alone."""
        by_resource = self.strategies.resources.items()
        faults = [f"strategies.resources.{name}.{each.fault}" for name, each in by_resource if each.fault]
        for name, terms in self.added_affinity.items():
            faults += [f"addedAffinity.{name} is not among schedulerNames"] * (name not in self.scheduler_names)
            faults += [f"addedAffinity.{name}[{at}] {each.fault}" for at, each in enumerate(terms) if each.fault]
        return faults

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
            resource_scoring={name: each.scoring() for name, each in sorted(self.strategies.resources.items())},
            balanced_resources=tuple(dict.fromkeys(self.strategies.balanced)),
            added_affinity={
                name: tuple(e.term() for e in terms) for name, terms in sorted(self.added_affinity.items())
            },
            waivers=tuple(sorted({waiver.value for waiver in self.waivers})),
        )
