"""The planner: `apply` takes in one message of the log, and `step` decides. Nothing else affects it.

This module only wires the parts together. docs/contributing.md follows a pod through them.
"""

from collections.abc import Iterator

from moorage._compat import keep_old_members
from moorage.events.base import Event, planner_of
from moorage.events.control import ClockTicked, PlannerStarted, StepTaken, SyncRequested, ViewConfirmed
from moorage.events.decisions import Step
from moorage.events.facts import Deleted, Fact, PodSeen, Seen
from moorage.events.outcomes import Outcome
from moorage.events.records import Record
from moorage.events.view import View
from moorage.scheduling import _actions
from moorage.scheduling._binding.dispatcher import Dispatcher
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._controllers.conflicts import Conflicts
from moorage.scheduling._controllers.departures import Departures
from moorage.scheduling._controllers.enqueue import Enqueuer
from moorage.scheduling._controllers.fencing import Fencer
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._controllers.pods import PodController
from moorage.scheduling._controllers.problems import ProblemReporter
from moorage.scheduling._controllers.queues import QueueController
from moorage.scheduling._controllers.reservations import ReservationController
from moorage.scheduling._controllers.resizing import Resizer
from moorage.scheduling._controllers.topology import TopologyController
from moorage.scheduling._cycle import SchedulingCycle
from moorage.scheduling._gangs.priorities import GroupPriorities
from moorage.scheduling._handle import new_handle
from moorage.scheduling._limits import LONGEST_RETRY_MS, RETRY_MS, STEP_WORK
from moorage.scheduling._queueing.hints import QueueingHints
from moorage.scheduling._subscriptions import Subscriptions
from moorage.scheduling._timers import backoff
from moorage.scheduling.plugins._queues import Quota
from moorage.scheduling.state import Phase, Progress

_INPUTS = Fact, Outcome, ClockTicked, ViewConfirmed
_DEVICE_LOOKS_PER_MS = 60
_SEARCH_STEPS_PER_MS = 3
"""How fast the log's time pays back the budgets of long device searches and of failed searches for victims."""

Work = Iterator[Event | None]
"""What one part does in a step: its decisions, and None for a change of state that has no event of its own."""


@keep_old_members
class Planner:
    def __init__(self, view: View, progress: Progress) -> None:
        """Use `start`, or `checkpoint.restore`."""
        self.view, self.progress, self.config = view, progress, progress.started.config
        self.name = planner_of(self.config.pool)
        self.handle = handle = new_handle(progress, view.facts.pod)
        self.ledger, self.queue, self.holds = ledger, queue, holds = handle.ledger, handle.queue, handle.holds
        ownership, assumed = handle.ownership, handle.assumed
        self._priorities = GroupPriorities(view.facts)
        for fact in list(view.facts) if not progress.step else ():
            if isinstance(fact, PodSeen):
                self._priorities.rewrite(fact)
        ledger.reservations.set_time(progress.stamp_ms)
        for fact in view.facts:
            ledger.record(fact)
            handle.gangs.record(fact)

        self.reservation_controller = ReservationController(handle)
        self.topology_controller = TopologyController(handle)
        self.topology_controller.load(view.facts)
        self.reporter = handle.requeuer.reporter
        self.dispatcher = dispatcher = Dispatcher(progress, holds, ledger.claims.holds)
        self.prebind = prebind = PreBind(progress, ledger, ownership, queue, assumed, handle.requeuer, dispatcher)
        self.gang_controller = gangs = GangController(
            progress, ledger.events, ownership, handle.gangs, queue, assumed, handle.limiter
        )
        self.fencer = Fencer(view, progress, ledger, ownership, dispatcher)
        self.departures = Departures(view, progress, ledger.claims)
        self.conflicts = Conflicts(ledger, ownership, prebind)
        self.resizer = Resizer(ledger, ownership, dispatcher)
        self.problem_reporter = ProblemReporter(view, ledger, ownership)
        self.pod_controller = PodController(
            view, handle, prebind, gangs, self.fencer, self.conflicts, self.resizer, dispatcher
        )
        self.enqueuer = gangs.enqueuer = Enqueuer(handle)
        self.enqueuer.review = gangs.unreviewed.add
        next(each for each in handle.placer.plugins if isinstance(each, Quota)).awaits_admission = self.enqueuer.refusal
        self.queue_controller = QueueController(handle, self.enqueuer, prebind, dispatcher, self.fencer)
        self.queue_controller.load(view.facts)
        self.actions = [kind(handle, prebind, gangs) for kind in _actions.ACTIONS]
        self.hints = QueueingHints(
            progress,
            ledger,
            queue,
            holds,
            handle.placer,
            self.actions,
            handle.fair_share.classes,
            handle.gangs.lacks_members,
        )
        self.cycle = SchedulingCycle(handle, dispatcher, prebind, gangs, self.actions, self.hints)
        """A replay can put its own in, to watch each attempt."""
        for fact in view.facts:
            if isinstance(fact, PodSeen):
                self.resizer.record(fact.pod.ref.uid, fact.pod)
                self.fencer.suspects.refresh(fact.pod.ref.uid)

        # Each part says which facts and outcomes it `reads`. They get one in this order, the ledger last.
        self._readers: Subscriptions[Event] = Subscriptions()
        self._readers.subscribe(self.topology_controller.on_fact, self.topology_controller.reads)
        for reader in (gangs, self.problem_reporter, self.fencer, ownership, dispatcher, prebind, self.pod_controller):
            self._readers.subscribe(reader.on_fact, reader.reads)
        self._readers.subscribe(self.queue_controller.on_fact, self.queue_controller.reads)
        self._readers.subscribe(self.reservation_controller.on_fact, self.reservation_controller.reads)
        self._readers.subscribe(self.reporter.on_fact, self.reporter.reads)
        self._readers.subscribe(self.departures.on_fact, self.departures.reads)
        self._readers.subscribe(ledger.record, (Seen, Deleted), but=self.pod_controller.reads)
        self._readers.subscribe(self._on_priority_changed, self._priorities.reads)
        self._readers.subscribe(self._on_view_confirmed, (ViewConfirmed,))

    @classmethod
    def start(cls, view: View, record: Record) -> "Planner":
        """A planner at the start of its epoch. `record` is the `PlannerStarted` that the view has just been given."""
        assert isinstance(record.event, PlannerStarted)
        assert record.origin is not None
        planner = cls(view, Progress(record.origin.epoch, record.event, record.time_ms))
        for fact in view.facts:
            planner.problem_reporter.on_fact(fact)
            if isinstance(fact, PodSeen):
                planner.pod_controller.enqueue(fact.pod)
        planner.gang_controller.review_all()
        planner.queue_controller.review_all()
        planner.topology_controller.review_all()
        planner.reservation_controller.take_over(view.reserved_after(record.event.loaded))
        planner.departures.review(planner.ledger.claims.reserved)
        planner.fencer.departed.update(record.event.departed)
        planner.fencer.placed.update(f"{uid} {node}" for uid, node in view.placed_after(record.event.loaded))
        return planner

    @property
    def deposed(self) -> bool:
        """Whether a successor has started. Its first message precedes its fences, so we never decide on their facts."""
        return self.view.numbering.epoch_of(self.name) > self.progress.epoch

    @property
    def is_paused(self) -> bool:
        """Whether an operator has paused it. Its time stands still too, so that no timeout runs out meanwhile."""
        return self.handle.limiter.is_paused and not self._needs_sync

    @property
    def wait_ms(self) -> int | None:
        """How long after the latest input the next timer is due. None if there is none."""
        timers = [self.progress.sync_due_ms] if self._needs_sync else []
        if self.view.complete:
            of_writes, gangs = (self.holds, self.ledger.claims.holds, self.prebind.plans), self.gang_controller
            parts = (
                self.queue,
                self.fencer.suspects.timers,
                *of_writes,
                gangs.countdowns,
                gangs.confirmations,
                gangs.pauses,
                self.handle.moves.timers,
            )
            timers += [each.due_ms for each in parts if each.due_ms is not None]
            if self.progress.phase is Phase.DECIDING:
                deciding = self.reporter, self.progress.queues, self.reservation_controller
                timers += [each.due_ms for each in deciding if each.due_ms is not None]
        return min(timers) - self.progress.now_ms if timers and not self._is_idle else None

    def apply(self, record: Record) -> None:
        for event in self.view.apply(record):
            if isinstance(event, _INPUTS):
                if record.time_ms != self.progress.stamp_ms:
                    self._advance_clock(record.time_ms)
                self.reservation_controller.on_time()
                self._readers.publish(self._priorities.rewrite(event) if isinstance(event, PodSeen) else event)
            elif isinstance(event, PlannerStarted) and event.config.pools != self.config.pools:
                self.progress.rival = planner_of(event.config.pool)

    def step(self) -> list[Event]:
        """Returns at least one event if it changed anything, and none if there was nothing to do."""
        if self._is_idle:
            return []
        step = Step(self.progress.epoch, self.progress.step + 1, self.view.sequence)
        work = list(self._sync(step))
        if self.view.complete and self.progress.phase is not Phase.CONFIRMING:
            work += self._work(step)
        if not work:
            return []
        self.progress.step += 1
        return [event for event in work if event] or [StepTaken(step)]

    @property
    def _is_idle(self) -> bool:
        return self.deposed or bool(self.progress.rival) or self.is_paused

    @property
    def _needs_sync(self) -> bool:
        return bool(self.view.fault) or self.progress.phase is Phase.CONFIRMING

    def _advance_clock(self, stamp_ms: int) -> None:
        progress = self.progress
        passed_ms = 0 if self.is_paused else max(stamp_ms - progress.stamp_ms, 0)
        progress.now_ms += passed_ms
        progress.stamp_ms = stamp_ms
        progress.looks_spent = max(progress.looks_spent - passed_ms * _DEVICE_LOOKS_PER_MS, 0)
        progress.moves_wasted = max(progress.moves_wasted - passed_ms * _SEARCH_STEPS_PER_MS, 0)

    def _on_priority_changed(self, fact: Event) -> None:
        for member in self._priorities.changed_members(fact, self.handle.gangs, self.holds):
            self._readers.publish(member)

    def _on_view_confirmed(self, answer: ViewConfirmed) -> None:
        if answer == ViewConfirmed(self.progress.epoch, self.name) and self.progress.phase is Phase.CONFIRMING:
            self.progress.phase = Phase.CONFIRMED

    def _sync(self, step: Step) -> Work:
        """Asks the watcher to confirm the view at the start, and to list again after a fault."""
        progress = self.progress
        if progress.fault != self.view.fault:
            progress.fault = self.view.fault
            yield None
        if self._needs_sync and progress.sync_due_ms <= progress.now_ms:
            if progress.now_ms - progress.sync_due_ms > RETRY_MS:
                progress.sync_requests = 0  # a new occasion, not a repeat
            progress.sync_due_ms = progress.now_ms + backoff(RETRY_MS, LONGEST_RETRY_MS, progress.sync_requests)
            progress.sync_requests += 1
            yield SyncRequested(step, self.view.fault)

    def _work(self, step: Step) -> Work:
        yield from self.dispatcher.work(step, self.view.facts.pod)
        self.pod_controller.work()
        yield from self.fencer.work(step)
        yield from self.handle.moves.work()
        self.handle.fair_share.begin_step()
        self.enqueuer.begin_step()
        if self.progress.phase is Phase.DECIDING:
            yield from self.queue_controller.work(step)
            yield from self.topology_controller.work(step)
            yield from self.reservation_controller.work(step)
        yield from self.hints.work()
        if self.progress.phase is Phase.DECIDING:
            yield from self.problem_reporter.work(step)
            yield from self.conflicts.work(step)
            yield from self.resizer.work(step)
            yield from self.prebind.work(step)
            yield from (of_gangs := list(self.gang_controller.work(step)))
            if len(of_gangs) > STEP_WORK // 8:  # such as a large gang's confirmation; the next step follows at once
                return
            yield from self.prebind.sweep(step)  # before any attempt, so that no pod is bound on a stale reservation
            yield from self.cycle.work(step)
            yield from self.reporter.work(step)
