"""Asks a planner what it would do with a pod now, in free room, and leaves its ledger as it was."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from moorage.events._shadow import Choice, GangAttempt
from moorage.events.base import Event, planner_of
from moorage.events.control import PlannerStarted
from moorage.events.decisions import Step
from moorage.events.facts import Seen
from moorage.events.records import Origin, Record
from moorage.events.view import View
from moorage.model.claims import Result
from moorage.model.config import PlannerConfig
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Session
from moorage.scheduling._actions.allocate import Allocate
from moorage.scheduling._cycle import SchedulingCycle
from moorage.scheduling._queueing.queue import signature
from moorage.scheduling._results import Placed, Unplaced, Verdicts
from moorage.scheduling._shadow import measures
from moorage.scheduling.planner import Planner

_MOST_RESUMPTIONS = 20
_CUT_SHORT = Unplaced.because(PendingReason.ERROR, "The search for the gang's room was cut short")


class Trials:
    """The planner of one pool. It takes in facts and never steps, so it holds nothing that they do not show."""

    def __init__(self, facts: Iterable[Seen], config: PlannerConfig, rack_label: str, time_ms: int) -> None:
        view, self._rack_label = View(""), rack_label
        for fact in facts:
            view.facts.apply(fact)
        started = Record(1, time_ms, "", Origin("", planner_of(config.pool), 1), PlannerStarted("", config, fence=()))
        self._planner = planner = Planner.start(view, started)
        self.facts, self.ledger, self._handle = view.facts, planner.ledger, planner.handle
        parts = planner.prebind, planner.gang_controller
        self._cycle = SchedulingCycle(self._handle, planner.dispatcher, *parts, [Allocate(self._handle, *parts)])

    def apply(self, event: Event, time_ms: int) -> None:
        self._planner.apply(Record(self._planner.view.sequence + 1, time_ms, "", None, event))

    def racks(self) -> measures.Racks:
        return measures.Racks(self._handle, self._rack_label)

    def refused_rule(self, pod: Pod, choice: Choice) -> str:
        """Why Moorage would refuse the pod whatever the room. Empty if it would not."""
        if choice.refusal is None:
            return ""
        own = self._handle.placer.run_pre_filter(pod)
        conditions = choice.refusal, *([own.condition] if own else ())
        return next((each.message for each in conditions if is_final(each)), "")

    def decide(self, pod: Pod) -> tuple[dict[str, Choice], GangAttempt | None]:
        """By uid, the choice for the pod and for those that would start with it. The first bears the effect on GPUs."""
        with self._dry_run():
            verdicts = self._attempt(pod)
            choices = self._choices(verdicts)
            nodes = [each.node for each in choices.values() if each.node]
            after = measures.idle_gpus(self.ledger, nodes)
        uid = pod.ref.uid
        choices[uid] = with_effect(choices[uid], measures.idle_gpus(self.ledger, nodes), after)
        if len(choices) == 1 and not pod.gang:
            return choices, None
        racks, members = self.racks(), [self._handle.queue[each][0] for each in choices]
        choices = {each: replace(choice, rack=racks.of(choice.node)) for each, choice in choices.items()}
        fewest = racks.fewest_for(members) if len(members) > 1 else 0
        return choices, GangAttempt(pod.gang_name or str(pod.ref), uid, len(members), fewest)

    def decide_together(self, pods: Sequence[Pod]) -> dict[str, Choice]:
        """By uid, the choices for waiting pods in that order. Each finds the room that the earlier ones have left."""
        choices: dict[str, Choice] = {}
        refusals: dict[tuple[str, str, str], Choice] = {}
        with self._dry_run():
            for pod in (pod for pod in pods if pod.ref.uid not in choices):
                own = signature(pod, self.ledger.claims), self._handle.placer.distinction(pod), pod.queue
                if own in refusals and not (pod.gang or pod.topology):
                    choices[pod.ref.uid] = refusals[own]
                    continue
                choices |= self._choices(self._attempt(pod))
                if (refusal := choices[pod.ref.uid].refusal) and refusal.lacks_room:
                    refusals[own] = choices[pod.ref.uid]
        return choices

    @contextmanager
    def _dry_run(self) -> Iterator[None]:
        enqueuer = self._planner.enqueuer
        self._handle.fair_share.begin_step()
        enqueuer.begin_step()
        enqueuer.work()
        with self._handle.placer.dry_run():
            yield

    def _attempt(self, pod: Pod) -> Verdicts:
        for _ in range(_MOST_RESUMPTIONS):
            verdicts = self._cycle.attempt(Session(Step(1, 0, 0)), *self._handle.queue[pod.ref.uid])
            if pod.ref.uid in verdicts:
                return verdicts
        return {pod.ref.uid: _CUT_SHORT}

    def _choices(self, verdicts: Verdicts) -> dict[str, Choice]:
        devices: dict[str, list[Result]] = {}
        for draft in self.ledger.claims.drafts.values():
            for user in draft.users:
                devices.setdefault(user.pod.uid, []).extend(draft.allocation.results)

        def choice(uid: str, verdict: Placed | Unplaced) -> Choice:
            if isinstance(verdict, Unplaced):
                return Choice(refusal=verdict.condition)
            pod, placement = self._handle.queue[uid][0], verdict.placement
            return measures.placed(self.ledger, pod, placement.node, placement.allocation, devices.get(uid, ()))

        return {uid: choice(uid, verdict) for uid, verdict in verdicts.items()}


def with_effect(choice: Choice, before: measures.IdleGpus, after: measures.IdleGpus) -> Choice:
    stranded, fragmented = after.stranded - before.stranded, after.fragmented - before.fragmented
    return replace(choice, stranded_gpus=stranded, fragmented_gpus=fragmented)


def is_final(refusal: Condition) -> bool:
    """Whether the refusal is for a rule, so that no room and no other object would change it."""
    return refusal.reason in (PendingReason.UNSUPPORTED, PendingReason.INVALID)
