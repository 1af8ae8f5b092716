"""What another configuration would have decided in each scheduling attempt, on the state that the planner had."""

from collections.abc import Callable

from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.events.base import Event
from moorage.events.decisions import Step
from moorage.model.config import PlannerConfig
from moorage.model.placements import Allocation
from moorage.model.pods import Pod, PodRef
from moorage.model.values import Value
from moorage.scheduling import checkpoint
from moorage.scheduling._actions.action import Session
from moorage.scheduling._cycle import SchedulingCycle
from moorage.scheduling._placement.placer import Placer, failure
from moorage.scheduling._queueing.queue import QueuedPodInfo
from moorage.scheduling._results import Placed, Unplaced, Verdicts
from moorage.scheduling.planner import Planner
from moorage.scheduling.plugins.devices import MOST_LOOKS


class Choice(Value, frozen=True):
    """What an attempt decided for a pod, without the scores that led there."""

    node: str = ""
    """The pod's node. For a pod that stays Pending, its nominated node, if any."""
    allocation: Allocation = Allocation()
    devices: tuple[str, ...] = ()
    pending: str = ""
    """The Pending reason, if the pod was not placed."""
    evicts: tuple[str, ...] = ()

    @classmethod
    def of(cls, verdict: Placed | Unplaced, evicts: tuple[str, ...] = ()) -> "Choice":
        if isinstance(verdict, Unplaced):
            return cls(verdict.nominated, pending=verdict.condition.reason, evicts=evicts)
        placement = verdict.placement
        return cls(placement.node, placement.allocation, tuple(each.device for each in placement.devices))


NOT_TAKEN_UP = Choice(pending="not taken up")
"""The choice for a pod that the attempt did not consider."""

Choices = dict[PodRef, Choice]


class Change(Value, frozen=True):
    """A pod for which the two configurations decide differently."""

    pod: PodRef
    seen: int
    """The sequence of the state on which both choices were made."""
    recorded: Choice
    otherwise: Choice


@keep_old_members
class Comparison:
    """Steps a replayed planner, and reports each choice that `config` would have made differently."""

    def __init__(self, config: PlannerConfig, on_change: Callable[[Change], None], after: int = 0) -> None:
        self.config = config
        self.compared = 0
        self.recorded_configs: list[PlannerConfig] = []
        self._on_change, self._after = on_change, after
        self._planner: Planner | None = None
        self._placer: Placer | None = None

    def step(self, planner: Planner) -> list[Event]:
        """As `planner.step`, with each attempt first made under the other configuration."""
        if planner.view.sequence <= self._after:
            return planner.step()
        if planner is not self._planner:
            self._planner = planner
            config = replace(self.config, pool=planner.config.pool)
            self._placer = Placer(planner.ledger, config) if shares_ledger(planner.config, config) else None
            self.recorded_configs += [planner.config] * (planner.config not in self.recorded_configs)
        planner.cycle = _ComparedCycle(self, planner)
        return planner.step()

    def try_attempt(self, step: Step, pod: Pod, entry: QueuedPodInfo) -> Choices:
        """Makes the attempt under the other configuration: on a copy of the planner, unless a quick trial will do."""
        planner = self._planner
        assert planner is not None
        if pod.scheduler not in self.config.scheduler_names:
            return {}
        if self._placer and (verdict := _quick_trial(planner, self._placer, pod, entry)):
            return {pod.ref: Choice.of(verdict)}
        progress = replace(planner.progress, started=replace(planner.progress.started, config=self.config.for_pod(pod)))
        copy = checkpoint.restore(planner.view, [checkpoint.encode_item(progress), *checkpoint.save(planner)[1:]])
        session = Session(step)
        return _choices(copy, session, copy.cycle.attempt(session, pod, entry))

    def note(self, step: Step, recorded: Choices, otherwise: Choices) -> None:
        for pod in recorded | otherwise:
            self.compared += 1
            if (one := recorded.get(pod, NOT_TAKEN_UP)) != (other := otherwise.get(pod, NOT_TAKEN_UP)):
                self._on_change(Change(pod, step.seen, one, other))


class _ComparedCycle(SchedulingCycle):
    """A scheduling cycle that first makes each attempt under the comparison's configuration."""

    def __init__(self, comparison: Comparison, planner: Planner) -> None:
        super().__init__(
            planner.handle, planner.dispatcher, planner.prebind, planner.gang_controller, planner.actions, planner.hints
        )
        self._comparison, self._planner = comparison, planner

    def attempt(self, session: Session, pod: Pod, entry: QueuedPodInfo) -> Verdicts:
        otherwise = self._comparison.try_attempt(session.step, pod, entry)
        verdicts = super().attempt(session, pod, entry)
        self._comparison.note(session.step, _choices(self._planner, session, verdicts), otherwise)
        return verdicts


def _choices(planner: Planner, session: Session, verdicts: Verdicts) -> Choices:
    choices = {}
    for uid, verdict in verdicts.items():
        ref = planner.queue[uid][0].ref
        victims = sorted(str(each.pod) for each in session.evictions if each.preemptor == ref)
        choices[ref] = Choice.of(verdict, tuple(victims))
    return choices


def shares_ledger(one: PlannerConfig, other: PlannerConfig) -> bool:
    """Whether two configurations can use one ledger: the settings that are built into it are the same."""
    built_in = {
        (each.zone_attributes, each.any_zone_drivers, each.numa_strategy, each.learns_mix, each.pools)
        for each in (one, other)
    }
    return len(built_in) == 1


def _quick_trial(planner: Planner, placer: Placer, pod: Pod, entry: QueuedPodInfo) -> Placed | Unplaced | None:
    """Tries a lone pod in a statement that is undone. None if that settles nothing, as when it might preempt."""
    ledger = planner.ledger
    if pod.gang or pod.ref.uid in ledger.pods:
        return None
    placer.budget.left = MOST_LOOKS - planner.progress.looks_spent
    try:
        with placer.statement() as statement:
            verdict = placer.add_pod(statement, pod, entry.failures)
    except Exception as error:
        return failure(error)
    outranks = ledger.has_priority_below(pod.priority)
    return None if isinstance(verdict, Unplaced) and (outranks or planner.handle.nominator) else verdict
