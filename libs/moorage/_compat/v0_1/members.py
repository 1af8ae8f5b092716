"""The methods and attributes that classes of `scheduling` had in 0.1.0, and that no longer have a like."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import SimpleNamespace

from moorage._compat.v0_1.backlog import Backlog, GangKeeper
from moorage._compat.v0_1.room import Turns
from moorage.events.facts import Deleted, Seen
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster import events
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.volumes import topics_of
from moorage.scheduling._controllers.resizing import Resizer
from moorage.scheduling._packing.profile import WorkloadProfile
from moorage.scheduling._placement.evaluation import Evaluator
from moorage.scheduling._placement.placer import FEW_NODES, Placer
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._results import claim_topic
from moorage.scheduling.planner import Planner


def _set_turns(planner: Planner, make: Callable[..., Turns]) -> None:
    parts = Backlog.of(planner), GangKeeper.of(planner), planner.prebind
    vars(planner)["cycle"] = SimpleNamespace(turns=make, work=lambda step: make(*parts, step).take())


backlog = property(Backlog.of)
gangs = property(GangKeeper.of)
problems = property(lambda planner: planner.problem_reporter.unreported)
turns = property(lambda planner: getattr(planner.cycle, "turns", Turns), _set_turns)
mix = property(lambda ledger: ledger.plugin_state(WorkloadProfile))


def on_claim(self: PreBind, key: str) -> None:
    self._ledger.events.publish(events.ClaimChanged((), (claim_topic(key),), key))


def on_storage(self: PreBind, fact: Seen | Deleted) -> None:
    self._ledger.events.publish(events.StorageChanged((), tuple(topics_of(fact))))


def on_node(self: PreBind, name: str) -> None:
    self.on_cluster_event(events.NodeChanged((name,)))


def on_other_owner(self: PreBind, name: str) -> None:
    self.on_cluster_event(events.NodePoolChanged((name,)))


def ease(self: Resizer, node: str) -> None:
    self.on_cluster_event(events.NodeChanged((node,)))


def asleep(self: SchedulingQueue, *, minding_neighbours: bool = False) -> list[tuple[str, Pod]]:
    return [(each, pod) for each, pod in self.sleeping() if pod.has_inter_pod_constraints or not minding_neighbours]


def may_fit_any(self: Evaluator, pod: Pod, nodes: Iterable[NodeInfo]) -> bool:
    refusals = (self.first_refusal(pod, node) for node in nodes if node.exists)
    return any(each is None or each[1].unsure for each in refusals)


def could_fit(self: Placer, pod: Pod, nodes: set[str] | None) -> bool:
    return self.refusing_plugins(pod, nodes) is None


def could_preempt(self: Placer, pod: Pod, nodes: set[str]) -> bool:
    if len(nodes) > FEW_NODES or not self._ledger.has_priority_below(pod.priority):
        return False
    for node in filter(None, map(self._ledger.nodes.get, sorted(nodes))):
        with suppress(Exception):
            if node.exists and self.fits_without(pod, node, lambda other: other.priority < pod.priority):
                return True
    return False


def not_too_large(self: Placer, shapes: list[tuple[str, Pod]], nodes: set[str] | None) -> list[tuple[str, Pod]]:
    cpu, memory = (self._ledger.most_free(each, nodes) for each in (CPU, MEMORY))
    lowest = min(+self._ledger.priorities, default=math.inf)
    return [
        (shape, pod)
        for shape, pod in shapes
        if pod.priority > lowest or (pod.requests.get(CPU, 0) <= cpu and pod.requests.get(MEMORY, 0) <= memory)
    ]
