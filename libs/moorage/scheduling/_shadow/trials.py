"""Asks a planner what it would do with a pod now, in free room, and leaves its ledger as it was."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from moorage.events._shadow import Choice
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
from moorage.scheduling._shadow.measures import IdleGpus
from moorage.scheduling._shadow.racks import Racks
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

    def racks(self) -> Racks:
        return Racks(self._handle, self._rack_label)

    def refused_rule(self, pod: Pod, choice: Choice) -> str:
        """Why Moorage would refuse the pod whatever the room. Empty if it would not."""
        if choice.refusal is None:
            return ""
        own = self._handle.placer.run_pre_filter(pod)
        conditions = choice.refusal, *([own.condition] if own else ())
        return next((each.message for each in conditions if is_final(each)), "")

    def decide(self, pod: Pod) -> dict[str, Choice]:
        """By uid, the choice for the pod and for those that would start with it.

        The pods on one node share its change in idle GPUs evenly.
        """
        with self._dry_run([pod]):
            choices, sharing = self._choices(self._attempt(pod)), dict[str, list[str]]()
            for uid in (uid for uid, each in choices.items() if each.node):
                sharing.setdefault(choices[uid].node, []).append(uid)
            after = {node: measures.idle_gpus(self.ledger, node) for node in sharing}
        for node, uids in sharing.items():
            before = measures.idle_gpus(self.ledger, node)
            for at, uid in enumerate(uids):
                choices[uid] = with_effect(choices[uid], before, after[node], at, len(uids))
        return choices

    def decide_together(self, pods: Sequence[Pod], taken: Sequence[Result]) -> dict[str, Choice]:
        """By uid, the choices for waiting pods in that order. Each finds the room that the earlier ones have left.

        `taken` are devices that no fact shows as allocated yet.
        """
        choices: dict[str, Choice] = {}
        refusals: dict[tuple[str, str, str], Choice] = {}
        with self._dry_run(pods, taken):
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
    def _dry_run(self, pods: Sequence[Pod], taken: Sequence[Result] = ()) -> Iterator[None]:
        enqueuer = self._planner.enqueuer
        self._handle.fair_share.begin_step()
        enqueuer.begin_step()
        if any(map(enqueuer.refusal, pods)):
            enqueuer.work()
            enqueuer.begin_step()
        self.ledger.claims.promise("", taken)
        try:
            with self._handle.placer.dry_run():
                yield
        finally:
            self.ledger.claims.promise("", ())
            enqueuer.admitted.clear()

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


def with_effect(choice: Choice, before: IdleGpus, after: IdleGpus, part: int = 0, parts: int = 1) -> Choice:
    """The choice with the change in idle GPUs, or with one of so many parts that add up to it."""
    stranded, fragmented = ((new - old + part) // parts for old, new in zip(before, after, strict=True))
    return replace(choice, stranded_gpus=stranded, fragmented_gpus=fragmented)


def is_final(refusal: Condition) -> bool:
    """Whether the refusal is for a rule, so that no room and no other object would change it."""
    return refusal.reason in (PendingReason.UNSUPPORTED, PendingReason.INVALID)
