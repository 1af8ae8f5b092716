"""Simulates applying manifests to a cluster, and collects the result for each pod."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import islice

import msgspec
from msgspec.structs import replace

from moorage._simulation.applying import Application
from moorage._simulation.changes import (
    Changes,
    budget_notes,
    copy_of,
    drained_pods,
    node_named,
    nodes_like,
    replacement,
)
from moorage._simulation.manifests import Manifest
from moorage._simulation.simulator import Simulator
from moorage._simulation.traces.trace import creation_time
from moorage.events.decisions import PodPlaced, PodRefused
from moorage.events.facts import ClaimSeen, NodeSeen, PodSeen, Seen
from moorage.model._errors import MoorageError
from moorage.model.config import PlannerConfig
from moorage.model.placements import Condition, NodeScore, Placement, RefusalGroup
from moorage.model.pods import Pod, PodRef
from moorage.model.quantities import Resources
from moorage.scheduling._cluster.eviction_limiter import pauses_all
from moorage.scheduling._network_book import NetworkDomain, domains_of
from moorage.scheduling._results import Unplaced
from moorage.scheduling.whatif.remedies import Remedy, remedies_for

_ADVISED = 10
"""How many different Pending pods are searched for remedies."""
_TRIED_AGAIN = 200
MOST_COPIED = 20_000
_MISMATCH = re.compile("not matched|taint|cordon|another pool")


class Fate(StrEnum):
    """What would become of a pod of the manifests."""

    PLACED = "placed"
    PENDING = "pending"
    EXISTS = "exists"
    """The pod is in the cluster, and applying it again does not move it."""
    PREASSIGNED = "preassigned"
    """The pod has a `nodeName`, so no scheduler sees it."""
    NOT_OURS = "other-scheduler"
    GONE = "gone"
    """A drain would evict the pod, and no controller would replace it."""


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


class Copies(msgspec.Struct):
    """How many times the manifests' pods would fit."""

    count: int
    without_evictions: int
    is_all: bool
    """False if the search has stopped at `MOST_COPIED` pods."""


class Forecast(msgspec.Struct):
    """The result of a simulation. `fits` means that no pod would stay Pending, and that nothing is `unplanned`."""

    fits: bool
    pods: list[PodForecast]
    evictions: list[Eviction]
    notes: list[str]
    unplanned: list[str] = []
    """The objects of kinds that Moorage does not know, which may make pods."""
    started: list[PodForecast] = []
    """The pods that wait in the cluster, and that would start because of the change."""
    still_waiting: int = 0
    copies: Copies | None = None
    limit: str = ""
    """What keeps most of the pods waiting that still would, or else keeps out one more copy."""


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
    changes: Changes | None = None,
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
    changes, waiting = changes or Changes(), _waiting_in(simulator)
    if changes.add_nodes:
        simulator.add(list(nodes_like(stored, changes.like, changes.add_nodes)))
    drained, of_drain = _drain(simulator, changes, config, now_ms)
    simulator.add(application.facts)

    pods: list[PodForecast] = []
    advised: set[tuple[str, Condition | None]] = set()
    for pod, origin in (*drained, *application.pods):
        pods.append(each := _forecast_of(pod, origin, simulator, is_new=application.is_new(pod)))
        each.fate = Fate.GONE if pod.node in changes.drain and not simulator.facts.pod(pod.ref.uid) else each.fate
        planner = simulator.planner_for(pod)
        each.domains = domains_of(planner.handle, pod, each.placement.node) if each.placement else []
        queued, has_room = planner.queue.get(pod.ref.uid), pod.ref.uid in planner.ledger.pods
        if queued and not has_room and (kind := (origin, each.condition)) not in advised and len(advised) < _ADVISED:
            advised.add(kind)
            each.remedies = remedies_for(planner, queued[0])
    others = [_forecast_of(pod, "waits in the cluster", simulator, is_new=False) for pod in waiting]
    unplanned = [str(each) for each in application.unplanned if each.kind not in skip]
    pending = [each for each in pods if each.fate is Fate.PENDING]
    result = Forecast(not (unplanned or pending), pods, [], [*application.notes, *of_drain], unplanned)
    result.notes += ["Moorage is paused; this is what it would do once it goes on."] * pauses_all(stored)
    result.started = [each for each in others if each.fate is Fate.PLACED]
    result.still_waiting = len(others) - len(result.started)
    result.limit = _limit(simulator, pending or list(_tried_again(simulator, zip(waiting, others, strict=True))))
    if changes.how_many:
        result.copies = _count_copies(simulator, application, result, anyway)
    evicted = simulator.evictions[anyway:]
    result.evictions = [Eviction(str(e.pod), e.node, _name(e.preemptor), e.moved_to) for e in evicted]
    return result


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


def _waiting_in(simulator: Simulator) -> list[Pod]:
    pods = (fact.pod for fact in simulator.facts if isinstance(fact, PodSeen) and fact.pod.is_unbound)
    return [pod for pod in pods if simulator.planner_for(pod).handle.ownership.owns_pending(pod)]


def _drain(
    simulator: Simulator, changes: Changes, config: PlannerConfig, now_ms: int
) -> tuple[list[tuple[Pod, str]], list[str]]:
    """Cordons the nodes and evicts their pods. Returns each pod or its replacement with its origin, and notes."""
    if not changes.drain:
        return [], []
    simulator.add([NodeSeen(replace(node_named(simulator.facts, name), cordoned=True)) for name in changes.drain])
    evicted = drained_pods(simulator.facts, changes.drain)
    claims = [each for each in simulator.facts if isinstance(each, ClaimSeen)]
    notes, facts, pods = list(budget_notes(simulator.facts, evicted)), list[Seen](), []
    for pod in evicted:
        simulator.remove(again := pod)
        if pod.controller and not pod.terminating:
            as_created = changes.as_created.get(pod.ref.uid)
            own = [each for each in claims if pod.ref.uid in each.claim.reserved_for]
            again, anew = replacement(pod, as_created, own, creation_time(now_ms))
            if pod.scheduler not in config.scheduler_names:
                again = replace(again, scheduler=config.scheduler_names[0])
                notes.append(f"The pods of {pod.scheduler} are planned as Moorage would place them.")
            if not (as_created or pod.template):
                notes.append(f"The node selector and tolerations of {pod.ref} are not known, and are left out.")
            facts += [*anew, PodSeen(again)]
        pods.append((again, f"drained from {pod.node}"))
    simulator.add(facts)
    return pods, notes


def _count_copies(simulator: Simulator, application: Application, first: Forecast, anyway: int) -> Copies:
    """Adds copies of the manifests until one does not fit whole. `first` has the result of the first, and the limit."""
    pods = (each.pod for each in application.facts if isinstance(each, PodSeen))
    if not (size := sum(simulator.planner_for(pod).handle.ownership.owns_pending(pod) for pod in pods)):
        raise MoorageError("there is nothing to count: the manifests' pods exist already, or are another scheduler's")
    if not first.fits:
        return Copies(0, 0, is_all=True)
    copies = Copies(1, int(len(simulator.evictions) == anyway), is_all=False)
    while (copies.count + 1) * size <= MOST_COPIED:
        before = len(simulator.evictions)
        simulator.add(facts := list(copy_of(application.facts, copies.count + 1)))
        results = (_forecast_of(each.pod, "", simulator, is_new=True) for each in facts if isinstance(each, PodSeen))
        if pending := [each for each in results if each.fate is Fate.PENDING]:
            del simulator.evictions[before:]
            copies.is_all, first.limit = True, _limit(simulator, pending)
            break
        copies.count += 1
        copies.without_evictions += len(simulator.evictions) == anyway
    return copies


def _tried_again(simulator: Simulator, results: Iterable[tuple[Pod, PodForecast]]) -> Iterator[PodForecast]:
    """The first pods that still wait, with the refusals of the present. A planner refreshes them only now and then."""
    for pod, result in islice((each for each in results if each[1].fate is Fate.PENDING), _TRIED_AGAIN):
        placer = simulator.planner_for(pod).handle.placer
        with placer.dry_run():
            verdict = placer.place_pod(pod)
        yield replace(result, refusals=verdict.groups) if isinstance(verdict, Unplaced) and verdict.groups else result


def _limit(simulator: Simulator, pending: Sequence[PodForecast]) -> str:
    """The commonest cause. A lack of room, on nodes that are large enough for the pod, says more than a mismatch."""
    sizes = {each.node.name: each.node.allocatable for each in simulator.facts if isinstance(each, NodeSeen)}

    def is_large_enough(pod: PodForecast, node: str) -> bool:
        return all(sizes.get(node, {}).get(resource, 0) >= amount for resource, amount in pod.requests.items())

    def cause(pod: PodForecast) -> str:
        if not pod.refusals or (pod.condition and not pod.condition.lacks_room):
            return pod.condition.message if pod.condition else ""
        group = max(
            pod.refusals,
            key=lambda each: (
                not _MISMATCH.search(each.reason),
                any(is_large_enough(pod, e.node) for e in each.examples),
                each.nodes,
            ),
        )
        return f"{group.reason}, on {group.nodes:,} of {sum(each.nodes for each in pod.refusals):,} nodes"

    return next((text for text, _ in Counter(filter(None, map(cause, pending))).most_common(1)), "")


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
