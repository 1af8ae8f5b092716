"""Simulates applying manifests to a cluster, and collects the result for each pod."""

from collections.abc import Collection, Sequence
from enum import StrEnum

import msgspec

from moorage._simulation.applying import Application
from moorage._simulation.manifests import Manifest
from moorage._simulation.simulator import Simulator
from moorage.events.decisions import PodPlaced, PodRefused
from moorage.events.facts import Seen
from moorage.model._errors import MoorageError
from moorage.model.config import PlannerConfig
from moorage.model.placements import Condition, NodeScore, Placement, RefusalGroup
from moorage.model.pods import Pod, PodRef
from moorage.model.quantities import Resources
from moorage.scheduling._cluster.eviction_limiter import pauses_all
from moorage.scheduling._network_book import NetworkDomain, domains_of
from moorage.scheduling.whatif.remedies import Remedy, remedies_for

_ADVISED = 10
"""How many different Pending pods are searched for remedies."""


class Fate(StrEnum):
    """What would become of a pod of the manifests."""

    PLACED = "placed"
    PENDING = "pending"
    EXISTS = "exists"
    """The pod is in the cluster, and applying it again does not move it."""
    PREASSIGNED = "preassigned"
    """The pod has a `nodeName`, so no scheduler sees it."""
    NOT_OURS = "other-scheduler"


class PodForecast(msgspec.Struct, omit_defaults=True):
    """The result for one pod: its placement, or why it would stay Pending."""

    pod: str
    origin: str
    """The kind and name of the object that makes the pod."""
    fate: Fate
    scheduler: str
    requests: Resources
    placement: Placement | None = None
    scores: tuple[NodeScore, ...] = ()
    condition: Condition | None = None
    refusals: tuple[RefusalGroup, ...] = ()
    remedies: list[Remedy] | None = None
    """Changes that would make the pod fit. Of pods with the same origin and reason, only the first has them."""
    domains: list[NetworkDomain] = []
    """The network domains of its node, widest first."""


class Eviction(msgspec.Struct, omit_defaults=True):
    """A pod that would be evicted from a node, and the pod that it would make room for."""

    pod: str
    node: str
    preemptor: str
    moved_to: str = ""
    """Where room would be kept for its replacement, if it would only be moved."""


class Forecast(msgspec.Struct):
    """The result of a simulation. `fits` means that no pod would stay Pending, and that nothing is `unplanned`."""

    fits: bool
    pods: list[PodForecast]
    evictions: list[Eviction]
    notes: list[str]
    unplanned: list[str] = []
    """The objects of kinds that Moorage does not know, which may make pods."""


def forecast(
    stored: Sequence[Seen],
    policies: Sequence[Manifest],
    manifests: Sequence[Manifest],
    config: PlannerConfig,
    *,
    namespace: str = "default",
    any_scheduler: bool = False,
    now_ms: int = 0,
    skip: Collection[str] = (),
) -> Forecast:
    """Simulates applying `manifests` to the cluster in `stored`. Pods that already wait there are scheduled first.

    `skip` has the kinds that the caller knows to make no pods.
    """
    application = Application(
        stored, namespace, config.scheduler_names[0] if any_scheduler else None, config.scheduler_names
    )
    application.apply(manifests, policies)
    simulator = Simulator(stored, config, now_ms)
    anyway = len(simulator.evictions)
    simulator.add(application.facts)

    pods: list[PodForecast] = []
    advised: set[tuple[str, Condition | None]] = set()
    for pod, origin in application.pods:
        pods.append(each := _forecast_of(pod, origin, simulator, is_new=application.is_new(pod)))
        planner = simulator.planner_for(pod)
        each.domains = domains_of(planner.handle, pod, each.placement.node) if each.placement else []
        waiting, has_room = planner.queue.get(pod.ref.uid), pod.ref.uid in planner.ledger.pods
        if waiting and not has_room and (kind := (origin, each.condition)) not in advised and len(advised) < _ADVISED:
            advised.add(kind)
            each.remedies = remedies_for(planner, waiting[0])
    evictions = [Eviction(str(e.pod), e.node, _name(e.preemptor), e.moved_to) for e in simulator.evictions[anyway:]]
    notes = application.notes + ["Moorage is paused; this is what it would do once it goes on."] * pauses_all(stored)
    unplanned = [str(each) for each in application.unplanned if each.kind not in skip]
    return Forecast(
        not unplanned and all(each.fate is not Fate.PENDING for each in pods), pods, evictions, notes, unplanned
    )


def require_own_pods(result: Forecast, config: PlannerConfig, option: str) -> None:
    """Refuses a forecast that fits only because nothing was planned. `option` is how to ask for `any_scheduler`."""
    if not result.pods:
        raise MoorageError(
            " ".join(
                ["the manifests make no pods" + " that can be planned" * bool(result.unplanned) + ".", *result.notes]
            )
        )
    if all(each.fate is Fate.NOT_OURS for each in result.pods):
        names = " or ".join(config.scheduler_names)
        raise MoorageError(f"no pod has the schedulerName {names}; {option} plans them as if they had")


def _forecast_of(pod: Pod, origin: str, simulator: Simulator, *, is_new: bool) -> PodForecast:
    result = PodForecast(str(pod.ref), origin, Fate.PENDING, pod.scheduler, pod.requests)
    planner = simulator.planner_for(pod)
    decision, afterwards = simulator.decisions.get(pod.ref.uid), planner.view.facts.pod(pod.ref.uid)
    if afterwards is None:
        result.condition = Condition("Evicted", "It would be evicted for a pod of higher priority")
    elif pod.node:
        result.fate, result.placement = Fate.PREASSIGNED if is_new else Fate.EXISTS, Placement(pod.node, pod.allocation)
    elif not planner.handle.ownership.owns_pending(pod):
        result.fate = Fate.NOT_OURS if is_new else Fate.EXISTS
    elif isinstance(decision, PodPlaced):
        result.fate, result.placement, result.scores = Fate.PLACED, decision.placement, decision.scores
    elif isinstance(decision, PodRefused):
        result.condition, result.refusals = decision.condition, decision.groups
    return result


def _name(pod: PodRef | None) -> str:
    return str(pod) if pod else ""
