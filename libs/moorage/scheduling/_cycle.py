"""The queue's turns: each ends with a pod or a gang placed, nominated, or told why not."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.events.base import Event
from moorage.events.decisions import PodPlaced, Step
from moorage.model.pods import Pod
from moorage.scheduling._actions.preemptor import Preemptor
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.device_requests import device_requests_of
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._handle import STEP_BUDGET, Backlog
from moorage.scheduling._placement.placer import failure
from moorage.scheduling._preemption.search import MOST_STEPS, Job
from moorage.scheduling._queueing.queue import QueuedPodInfo
from moorage.scheduling._results import Placed, Unplaced, Verdicts
from moorage.scheduling.plugins.devices import ALLOCATED_ELSEWHERE, MOST_LOOKS

_SEARCHES_PER_STEP = 4096


def _any_placed(verdicts: Verdicts) -> bool:
    return any(isinstance(each, Placed) for each in verdicts.values())


class SchedulingCycle:
    """Those of one step."""

    def __init__(self, backlog: Backlog, gangs: GangController, prebind: PreBind, step: Step) -> None:
        self._backlog, self._gangs, self._prebind, self._step = backlog, gangs, prebind, step
        self._room = Preemptor(backlog, gangs.index, prebind, step)

    def take(self) -> Iterator[Event | None]:
        """A shape with devices or volumes may need a search of every node, and is charged that even if cached."""
        backlog, shapes = self._backlog, set()
        for _ in range(STEP_BUDGET):
            if not backlog.may_run_ahead or self._room.moves > MOST_STEPS or (waiting := backlog.queue.next()) is None:
                return
            if waiting[0].claims or waiting[0].extended or waiting[0].volumes:
                shapes.add(backlog.shape(waiting[0]))
                if (len(shapes) - 1) * len(backlog.ledger.nodes) > _SEARCHES_PER_STEP:
                    return
            yield None
            if not backlog.park_as_told(*waiting):
                yield from self._announce(waiting[0], self.decide(*waiting))

    def decide(self, pod: Pod, entry: QueuedPodInfo) -> Verdicts:
        backlog = self._backlog
        if backlog.config.learns_mix:
            backlog.ledger.mix.begin(filter(backlog.is_ours, backlog.ledger.bound.values()))
        need = (self._gangs.need(pod) if pod.gang else None) or Job([pod])
        lifted = self._room.lift(need.pods)
        priority = min(each.priority for each in (pod, *need.pods))
        # A single pod takes the room of other schedulers' nominees only if it finds no other.
        verdicts = self._place(pod, entry) if not pod.gang and backlog.ledger.has_nominee_below(priority) else {}
        if not _any_placed(verdicts):
            with backlog.ledger.without_nominees_below(priority):
                verdicts = self._place(pod, entry)
                if not _any_placed(verdicts):
                    try:
                        verdicts |= self._room.make(need, verdicts, lifted[0].nomination if lifted else None)
                    except Exception as error:
                        verdicts = dict.fromkeys(verdicts, failure(error))
        self._room.settle(lifted)
        if backlog.config.learns_mix:
            self._learn(verdicts)
        return verdicts

    def _place(self, pod: Pod, entry: QueuedPodInfo) -> Verdicts:
        """Places the pod, or its gang, in room that is free."""
        backlog, placer = self._backlog, self._backlog.placer
        placer.budget.left = MOST_LOOKS - backlog.progress.looks_spent
        together = self._gangs.decide(pod, entry.failures) if pod.gang else None
        if together is None:
            backlog.free_room(pod.ref.uid)
        verdicts = together or {pod.ref.uid: placer.place(pod, entry.failures)}
        backlog.progress.looks_spent = MOST_LOOKS - max(placer.budget.left, 0)
        return verdicts

    def _learn(self, verdicts: Verdicts) -> None:
        """From each pod when nodes are first judged for it, whether or not one fits."""
        for uid, verdict in verdicts.items():
            pod, entry = self._backlog.queue[uid]
            if not entry.learnt and (isinstance(verdict, Placed) or verdict.groups):
                self._backlog.ledger.mix.learn(pod)
                self._backlog.queue.put(pod, replace(entry, learnt=True))

    def _announce(self, pod: Pod, verdicts: Verdicts) -> Iterator[Event | None]:
        backlog, step = self._backlog, self._step
        placed = [(backlog.queue[uid][0], verdict) for uid, verdict in verdicts.items() if isinstance(verdict, Placed)]
        provisional = self._gangs.is_starting(pod) if placed and pod.gang else None
        decisions = []
        for each, verdict in placed:
            chosen = verdict.placement, each.resource_spec, verdict.candidates, verdict.scores
            decisions.append(PodPlaced(step, each.ref, each.version, *chosen, provisional))
        if decisions:
            yield from self._prebind.begin(step, decisions)
        for uid, refusal in verdicts.items():
            if isinstance(refusal, Unplaced):
                yield from self._unpin(backlog.queue[uid][0], refusal)
                yield backlog.refuse(step, uid, refusal)
        yield from self._room.evictions
        self._room.evictions.clear()

    def _unpin(self, pod: Pod, refusal: Unplaced) -> Iterator[Event]:
        """Gives up one allocation that a scheduler made, that nobody uses, and that keeps the pod off a node."""
        book = self._backlog.ledger.claims
        if any(group.reason == ALLOCATED_ELSEWHERE for group in refusal.groups) and (
            ask := device_requests_of(pod, book)
        ):
            for claim, given in ask.allocated:
                if claim.protected and given.node_terms and not (claim.reserved_for or book.holds.get(str(claim.ref))):
                    yield self._prebind.deallocate(self._step, claim)
                    return
