"""The planner: `apply` takes in one message of the log, `step` decides. Nothing else affects it."""

from collections.abc import Iterator

from msgspec.structs import replace
from sortedcontainers import SortedSet

from moorage.events.base import PLANNER, Event
from moorage.events.control import ClockTicked, PlannerStarted, StepTaken, SyncRequested, ViewConfirmed
from moorage.events.decisions import FenceRequested, PodPlaced, PodRefused, ProblemFound, Step
from moorage.events.facts import (
    Fact,
    NodeDeleted,
    NodeSeen,
    PodDeleted,
    PodSeen,
    TopologyDeleted,
    TopologySeen,
)
from moorage.events.outcomes import BindFailed, Outcome
from moorage.events.records import Record
from moorage.events.view import View
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling.holds import Hold, Holds
from moorage.scheduling.ledger import Ledger
from moorage.scheduling.placer import Placed, Placer, Unplaced
from moorage.scheduling.queue import Entry, Queue, Stage, shape_of
from moorage.scheduling.state import Phase, Progress

STEP_BUDGET = 64
"""How many pods one step handles, so that facts are read between steps."""

_RETRY_MS = 1_000
_LONGEST_RETRY_MS = 60_000
_REFRESH_MS = 10_000
_LONGEST_REFRESH_MS = 300_000


def _backoff(first_ms: int, longest_ms: int, times: int) -> int:
    return min(first_ms << min(times, 16), longest_ms)


class Planner:
    def __init__(self, view: View, progress: Progress) -> None:
        """Use `start`, or `checkpoint.restore`."""
        self.view = view
        self.progress = progress
        self.config = progress.started.config
        self.ledger = Ledger()
        self.queue = Queue()
        self.holds = Holds()
        self.unfenced: SortedSet[str] = SortedSet()
        """The uids whose fences have yet to be asked for."""
        self.problems: SortedSet[str] = SortedSet()
        """The nodes, and the uids of bound pods, whose owners have yet to be told."""
        self.placer = Placer(self.ledger, self.config)
        for fact in view.facts:
            self.ledger.record(fact)

    @classmethod
    def start(cls, view: View, record: Record) -> "Planner":
        """`record` is the `PlannerStarted` that the view has just been given."""
        assert isinstance(record.event, PlannerStarted)
        assert record.origin is not None
        planner = cls(view, Progress(record.origin.epoch, record.event, record.time_ms))
        for fact in view.facts:
            planner._note_problem(fact)
            if isinstance(fact, PodSeen):
                planner._enqueue(fact.pod, failed=False)
        return planner

    @property
    def deposed(self) -> bool:
        """A successor's first message precedes every version that its fences make, so we never decide on one."""
        return self.view.numbering.epoch_of(PLANNER) > self.progress.epoch

    @property
    def wait_ms(self) -> int | None:
        """How long after the latest input a timer is due."""
        timers = [self.progress.sync_due_ms] if self._needs_sync else []
        if self.view.complete:
            timers += [due for due in (self.holds.due_ms, self.queue.due_ms) if due is not None]
        return min(timers) - self.progress.now_ms if timers and not self.deposed else None

    def apply(self, record: Record) -> None:
        for event in self.view.apply(record):
            if not isinstance(event, Fact | Outcome | ClockTicked | ViewConfirmed):
                continue
            self.progress.now_ms += max(record.time_ms - self.progress.stamp_ms, 0)
            self.progress.stamp_ms = record.time_ms
            match event:
                case PodSeen(pod):
                    self._on_pod(event, pod.ref.uid, pod)
                case PodDeleted(ref):
                    self._on_pod(event, ref.uid, None)
                case NodeSeen() | NodeDeleted() | TopologySeen() | TopologyDeleted():
                    self.ledger.record(event)
                    self._note_problem(event)
                    # Labels draw the domains of anti-affinity, so one node's change can free another.
                    self._ease(None if self.ledger.repulsions else event.about().node)
                case BindFailed():
                    self._on_bind_failed(event)
                case ViewConfirmed(self.progress.epoch) if self.progress.phase is Phase.CONFIRMING:
                    self.progress.phase = Phase.CONFIRMED

    def step(self) -> list[Event]:
        """Returns at least one event if it changed anything, and none if there was nothing to do."""
        if self.deposed:
            return []
        step = Step(self.progress.epoch, self.progress.step + 1, self.view.sequence)
        work = list(self._sync(step))
        if self.view.complete and self.progress.phase is not Phase.CONFIRMING:
            work += self._work(step)
        if not work:
            return []
        self.progress.step += 1
        return [event for event in work if event] or [StepTaken(step)]

    # Taking in facts and outcomes

    def _on_pod(self, fact: PodSeen | PodDeleted, uid: str, pod: Pod | None) -> None:
        hold = self.holds.get(uid)
        if hold and pod and pod.version == hold.decision.version:
            return  # the write can still succeed
        self.holds.end(uid)
        self.unfenced.discard(uid)
        before = self.ledger.tenants.get(uid)
        self.ledger.record(fact)
        if before and before != self.ledger.tenants.get(uid):
            self._ease(None if before.repulsions else before.node)
        self._note_problem(fact)
        if pod:
            self._enqueue(pod, failed=bool(hold and hold.failure))
        else:
            self.queue.remove(uid)

    def _enqueue(self, pod: Pod, *, failed: bool) -> None:
        uid = pod.ref.uid
        if pod.node or pod.terminating or pod.finished or pod.scheduler not in self.config.scheduler_names:
            self.queue.remove(uid)
            return
        before, entry = self.queue.get(uid) or (pod, Entry(uid, self.view.sequence))
        if failed:
            entry = self._after_failure(entry)
        elif entry.stage is Stage.HELD or replace(before, version=pod.version, condition=pod.condition) != pod:
            entry = replace(entry, stage=Stage.READY, due_ms=0, refusals=0)
        elif entry.refusal and entry.refusal != pod.condition and entry.due_ms and not entry.failures:
            # Someone else's write beat the binder's, so the pod does not show its reason yet.
            entry = replace(entry, due_ms=min(entry.due_ms, self.progress.now_ms + _RETRY_MS))
        self.queue.put(pod, entry)

    def _after_failure(self, entry: Entry) -> Entry:
        due_ms = self.progress.now_ms + _backoff(_RETRY_MS, _LONGEST_RETRY_MS, entry.failures)
        return replace(entry, stage=Stage.RESTING, due_ms=due_ms, failures=entry.failures + 1)

    def _on_bind_failed(self, outcome: BindFailed) -> None:
        hold = self.holds.get(outcome.pod.uid)
        if hold and isinstance(hold.decision, PodPlaced) and hold.decision.version == outcome.version:
            failure = f"Binding to {outcome.node} failed: {outcome.message}"
            self.holds.put(Hold(hold.decision, self.progress.now_ms, failure=failure))

    def _ease(self, node: str | None) -> None:
        if self.queue.has_parked and self.progress.eased is not None:
            if node is None:
                self.progress.eased = None
            else:
                self.progress.eased.add(node)

    def _note_problem(self, fact: Event) -> None:
        match fact:
            case PodSeen(pod) if pod.problem and pod.node and not pod.finished:
                self.problems.add(pod.ref.uid)
            case NodeSeen(node) if node.problem:
                self.problems.add(node.name)
            case TopologySeen(topology) if topology.problem:
                self.problems.add(topology.node)

    # Stepping. Each of these yields an event, or None for a change that has none of its own.

    @property
    def _needs_sync(self) -> bool:
        return bool(self.view.fault) or self.progress.phase is Phase.CONFIRMING

    def _sync(self, step: Step) -> Iterator[Event | None]:
        progress = self.progress
        if progress.fault != self.view.fault:
            progress.fault = self.view.fault
            yield None
        if self._needs_sync and progress.sync_due_ms <= progress.now_ms:
            if progress.now_ms - progress.sync_due_ms > _RETRY_MS:
                progress.sync_requests = 0  # a new occasion, not a repeat
            progress.sync_due_ms = progress.now_ms + _backoff(_RETRY_MS, _LONGEST_RETRY_MS, progress.sync_requests)
            progress.sync_requests += 1
            yield SyncRequested(step, self.view.fault)

    def _work(self, step: Step) -> Iterator[Event | None]:
        yield from self._reissue(step)
        yield from self._take_over(step)
        yield from self._wake()
        if self.progress.phase is Phase.DECIDING:
            yield from self._report_problems(step)
            for _ in range(min(STEP_BUDGET, self.config.max_in_flight - self.holds.in_flight)):
                if (waiting := self.queue.next()) is None:
                    break
                yield self._decide(step, *waiting)

    def _reissue(self, step: Step) -> Iterator[Event]:
        for _ in range(STEP_BUDGET):
            if (hold := self.holds.next_due(self.progress.now_ms)) is None:
                return
            decision = replace(hold.decision, step=step)
            if hold.failure:
                condition = Condition.of(PendingReason.ERROR, hold.failure)
                decision = FenceRequested(step, decision.pod, decision.version, condition)
            self._hold(decision, hold.reissues + 1, hold.failure)
            yield decision

    def _hold(self, decision: PodPlaced | FenceRequested, reissues: int = 0, failure: str = "") -> None:
        wait_ms = _backoff(self.config.reissue_ms, 4 * self.config.reissue_ms, reissues)
        self.holds.put(Hold(decision, self.progress.now_ms + wait_ms, reissues, failure))

    def _take_over(self, step: Step) -> Iterator[Event | None]:
        progress = self.progress
        if progress.phase is Phase.CONFIRMED:
            suspects = progress.started.fence
            uids = [entry.uid for entry in self.queue] if suspects is None else suspects
            # No Binding can succeed on a gated pod, and lifting the gate changes its version.
            self.unfenced.update(u for u in uids if (found := self.queue.get(u)) and not found[0].constraints.gates)
            progress.phase = Phase.FENCING
            yield None
        while self.unfenced and self.holds.in_flight < self.config.max_in_flight:
            pod = self.view.facts.pod(self.unfenced.pop())
            assert pod is not None
            self._hold(fence := FenceRequested(step, pod.ref, pod.version))
            yield fence
        if progress.phase is Phase.FENCING and not (self.unfenced or self.holds.inherited):
            progress.phase = Phase.DECIDING
            yield None

    def _wake(self) -> Iterator[None]:
        if (eased := self.progress.eased) != set():
            self.progress.eased = set()
            self.queue.awake.update(shape for shape, pod in self.queue.asleep() if self.placer.could_fit(pod, eased))
            yield None
        if (due_ms := self.queue.due_ms) is not None and due_ms <= self.progress.now_ms:
            self.queue.release_due(self.progress.now_ms)
            yield None

    def _report_problems(self, step: Step) -> Iterator[Event | None]:
        for _ in range(min(STEP_BUDGET, len(self.problems))):
            key = self.problems.pop()
            yield None
            if (pod := self.view.facts.pod(key)) and pod.problem:
                yield ProblemFound(step, pod.problem, pod.node, pod=pod.ref)
            if state := self.ledger.nodes.get(key):
                for problem in filter(None, (state.node.problem, state.topology.problem if state.topology else "")):
                    yield ProblemFound(step, problem, key, state.node.uid)

    def _decide(self, step: Step, pod: Pod, entry: Entry) -> Event | None:
        match self.placer.place(pod):
            case Placed(placement, feasible_nodes, scores):
                self.queue.put(pod, replace(entry, stage=Stage.HELD, due_ms=0, refusals=0, refusal=None))
                decision = PodPlaced(step, pod.ref, pod.version, placement, pod.resource_spec, feasible_nodes, scores)
                self._hold(decision)
                return decision
            case Unplaced(condition, groups):
                self._put_aside(pod, entry, condition)
                # The API server keeps the condition of a gated pod itself.
                told = condition == pod.condition or condition.reason == PendingReason.GATED
                if told and condition == entry.refusal:
                    return None
                return PodRefused(step, pod.ref, pod.version, condition, groups, already_told=told)

    def _put_aside(self, pod: Pod, entry: Entry, refusal: Condition) -> None:
        if refusal.reason == PendingReason.ERROR:
            self.queue.put(pod, replace(self._after_failure(entry), refusal=refusal))
            return
        stage = Stage.PARKED if refusal.reason == PendingReason.UNSCHEDULABLE else Stage.RESTING
        due_ms = self.progress.now_ms + _backoff(_REFRESH_MS, _LONGEST_REFRESH_MS, entry.refusals)
        self.queue.put(pod, Entry(entry.uid, entry.arrival, stage, due_ms, 0, entry.refusals + 1, refusal))
        if stage is Stage.PARKED:
            self.queue.awake.discard(shape_of(pod))
