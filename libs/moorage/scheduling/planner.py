"""The planner: `apply` takes in one message of the log, `step` decides. Nothing else affects it."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace
from sortedcontainers import SortedSet

from moorage.events import facts, objects
from moorage.events.base import Event, planner_of
from moorage.events.control import ClockTicked, PlannerStarted, StepTaken, SyncRequested, ViewConfirmed
from moorage.events.decisions import FenceRequested, PodPlaced, ProblemFound, Step
from moorage.events.facts import Fact, NodeSeen, PodDeleted, PodSeen, TopologySeen
from moorage.events.outcomes import BindFailed, ClaimWriteFailed, Outcome
from moorage.events.records import Record
from moorage.events.view import View
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.holds import Hold
from moorage.scheduling._cluster.ledger import is_about_storage
from moorage.scheduling._controllers.conflicts import Conflicts
from moorage.scheduling._controllers.fencing import Fencer
from moorage.scheduling._controllers.gangs import GangController
from moorage.scheduling._controllers.resizing import Resizer
from moorage.scheduling._cycle import SchedulingCycle
from moorage.scheduling._handle import LONGEST_RETRY_MS, RETRY_MS, STEP_BUDGET, Backlog
from moorage.scheduling._results import CLASSES, DEVICES, node_topic
from moorage.scheduling._timers import backoff
from moorage.scheduling.state import Phase, Progress

_LOOKS_PER_MS = 60
_MOVES_PER_MS = 3


class Planner:
    def __init__(self, view: View, progress: Progress) -> None:
        """Use `start`, or `checkpoint.restore`."""
        self.view = view
        self.progress = progress
        self.config = progress.started.config
        self.name = planner_of(self.config.pool)
        self.backlog = Backlog(progress)
        self.ledger, self.queue, self.holds = self.backlog.ledger, self.backlog.queue, self.backlog.holds
        self.prebind = PreBind(self.backlog)
        self.gangs = GangController(self.backlog)
        self.resizer = Resizer(self.backlog)
        self.conflicts = Conflicts(self.backlog, self.prebind)
        self.turns: Callable[[Backlog, GangController, PreBind, Step], SchedulingCycle] = SchedulingCycle
        """A replay can put its own in, to watch each turn."""
        self.fencer = Fencer(self.backlog, view)
        self.problems: SortedSet[str] = SortedSet()
        """The nodes, and the uids of bound pods, whose owners have yet to be told."""
        for fact in view.facts:
            self.ledger.record(fact)
            self.gangs.index.record(fact)
            if isinstance(fact, PodSeen):
                self.resizer.record(fact.pod.ref.uid, fact.pod)

    @classmethod
    def start(cls, view: View, record: Record) -> "Planner":
        """`record` is the `PlannerStarted` that the view has just been given."""
        assert isinstance(record.event, PlannerStarted)
        assert record.origin is not None
        planner = cls(view, Progress(record.origin.epoch, record.event, record.time_ms))
        for fact in view.facts:
            planner._note_problem(fact)
            if isinstance(fact, PodSeen):
                planner.backlog.enqueue(fact.pod, view.sequence)
        planner.gangs.unreviewed.update(planner.gangs.index.names())
        return planner

    @property
    def deposed(self) -> bool:
        """A successor's first message precedes every version that its fences make, so we never decide on one."""
        return self.view.numbering.epoch_of(self.name) > self.progress.epoch

    @property
    def is_paused(self) -> bool:
        """Its time stands still too, so that no timeout runs out meanwhile. It still sees to having a whole view."""
        return self.backlog.limiter.is_paused and not self._needs_sync

    @property
    def wait_ms(self) -> int | None:
        """How long after the latest input a timer is due."""
        timers = [self.progress.sync_due_ms] if self._needs_sync else []
        if self.view.complete:
            agendas = self.holds, self.queue, self.ledger.claims.holds, self.prebind.plans
            of_gangs = self.gangs.countdowns, self.gangs.confirmations, self.gangs.pauses
            timers += [a.due_ms for a in (*agendas, *of_gangs) if a.due_ms is not None]
        return min(timers) - self.progress.now_ms if timers and not self._is_idle else None

    def apply(self, record: Record) -> None:
        for event in self.view.apply(record):
            if isinstance(event, PlannerStarted) and event.config.pools != self.config.pools:
                self.progress.rival = planner_of(event.config.pool)
            if isinstance(event, Fact | Outcome | ClockTicked | ViewConfirmed):
                passed_ms = 0 if self.is_paused else max(record.time_ms - self.progress.stamp_ms, 0)
                self.progress.now_ms += passed_ms
                self.progress.stamp_ms = record.time_ms
                self.progress.looks_spent = max(self.progress.looks_spent - passed_ms * _LOOKS_PER_MS, 0)
                self.progress.moves_wasted = max(self.progress.moves_wasted - passed_ms * _MOVES_PER_MS, 0)
                self._take_in(event)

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

    # Taking in facts and outcomes

    def _take_in(self, event: Event) -> None:
        self.gangs.record(event)
        self._note_problem(event)
        match event:
            case PodSeen(pod):
                self._on_pod(event, pod.ref.uid, pod)
            case PodDeleted(ref):
                self._on_pod(event, ref.uid, None)
            case facts.ClaimSeen() | facts.ClaimDeleted():
                self.backlog.on_devices_freed(self.ledger.record(event))
                self.prebind.on_claim(event.identity()[1])
            case NodeSeen() | facts.NodeDeleted() | TopologySeen() | facts.TopologyDeleted():
                self._on_node(event, event.identity()[1])
            case facts.SliceSeen() | facts.SliceDeleted() | facts.TaintRuleSeen() | facts.TaintRuleDeleted():
                self.backlog.ease_pools(self.ledger.record(event))
                self.queue.activate(DEVICES)
            case facts.ClassSeen() | facts.ClassDeleted() | facts.ApiMissing() | facts.ApiFound():
                self.backlog.ease_pools(self.ledger.record(event))
                self.queue.activate(CLASSES)
            case objects.NamespaceSeen() | objects.ObjectDeleted(facts.NAMESPACES):
                self.ledger.record(event)
                self.backlog.ease(None)
            case objects.BudgetSeen() | objects.ObjectDeleted(facts.BUDGETS):
                self.ledger.record(event)
            case facts.Seen() | facts.Deleted() if is_about_storage(event):
                if node := self.ledger.volumes.node_of(event):
                    self.backlog.ease(node)
                self.ledger.record(event)
                self.prebind.on_storage(event)
            case BindFailed():
                self._on_bind_failed(event)
            case ClaimWriteFailed():
                self.prebind.on_failure(event)
            case ViewConfirmed(self.progress.epoch, self.name) if self.progress.phase is Phase.CONFIRMING:
                self.progress.phase = Phase.CONFIRMED

    def _on_node(self, fact: Event, name: str) -> None:
        owned = self.backlog.owns(name)
        if isinstance(fact, NodeSeen | facts.NodeDeleted):
            self.fencer.before(fact)
        self.ledger.record(fact)
        if self.backlog.owns(name) != owned:
            self.prebind.on_other_owner(name)
            self.gangs.unreviewed.update(self.gangs.index.names())
            self.resizer.due.update(uid for uid, pod in self.resizer.pods.items() if pod.node == name)
        self.resizer.ease(name)
        self.prebind.on_node(name)
        self.queue.activate(node_topic(name))
        # Labels draw the domains of anti-affinity, so one node's change can free another.
        self.backlog.ease(None if self.ledger.repelling else name)
        self.backlog.stir()

    def _on_pod(self, fact: PodSeen | PodDeleted, uid: str, pod: Pod | None) -> None:
        hold = self.holds.get(uid)
        if hold and pod and pod.version == hold.decision.version:
            return  # the write can still succeed
        if plan := self.prebind.plan_of(uid):
            before, entry = self.queue[uid]
            if pod and pod.is_much_as(before):
                self.queue.put(pod, entry)
                self.prebind.unchecked.add(plan.key)
                return
            self.prebind.abandon(plan)
        if self.backlog.nominator.of(uid):
            if pod and pod.is_much_as(self.queue[uid][0]):
                self.backlog.enqueue(pod, self.view.sequence)
                return
            self.backlog.withdraw_nomination(uid)
        self.holds.end(uid)
        self.fencer.unfenced.discard(uid)
        tenant, was_bound = self.ledger.pods.get(uid), uid in self.ledger.bound
        if not (tenant and pod and self.backlog.waits(pod) and self.gangs.is_under_way(pod)):
            self.ledger.record(fact)
        if pod and uid in self.ledger.bound and not was_bound:
            self.conflicts.on_bound(pod)
        if hold and pod and pod.gang:
            self.gangs.unreviewed.add(pod.gang_name)  # its siblings may have kept their room only for its sake
        if tenant and tenant != self.ledger.pods.get(uid):
            self.backlog.vacated(tenant)
            self.resizer.ease(tenant.node)
            self.queue.activate(node_topic(tenant.node))
        self.resizer.record(uid, pod)
        if tenant or (pod and pod.node):
            self.backlog.stir()
        if pod:
            self.backlog.enqueue(pod, self.view.sequence, failed=bool(hold and hold.failure))
        else:
            self.queue.remove(uid)

    def _on_bind_failed(self, outcome: BindFailed) -> None:
        hold = self.holds.get(outcome.pod.uid)
        if hold and isinstance(hold.decision, PodPlaced) and hold.decision.version == outcome.version:
            failure = f"Binding to {outcome.node} failed: {outcome.message}"
            self.holds.put(Hold(hold.decision, self.progress.now_ms, failure=failure))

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
    def _is_idle(self) -> bool:
        return self.deposed or bool(self.progress.rival) or self.is_paused

    @property
    def _needs_sync(self) -> bool:
        return bool(self.view.fault) or self.progress.phase is Phase.CONFIRMING

    def _sync(self, step: Step) -> Iterator[Event | None]:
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

    def _work(self, step: Step) -> Iterator[Event | None]:
        yield from self._reissue(step)
        yield from self.fencer.work(step)
        yield from self.backlog.wake()
        if self.progress.phase is Phase.DECIDING:
            yield from self._report_problems(step)
            yield from self.conflicts.work(step)
            yield from self.resizer.work(step)
            yield from self.prebind.work(step)
            yield from self.gangs.work(step)
            yield from self.prebind.sweep(step)  # before any turn, so that no pod is bound on a stale reservation
            yield from self.turns(self.backlog, self.gangs, self.prebind, step).take()

    def _reissue(self, step: Step) -> Iterator[Event]:
        for _ in range(STEP_BUDGET):
            if (hold := self.holds.next_due(self.progress.now_ms)) is None:
                return
            decision = replace(hold.decision, step=step)
            if hold.failure:
                condition = Condition.of(PendingReason.ERROR, hold.failure)
                decision = FenceRequested(step, decision.pod, decision.version, condition)
            self.backlog.hold(decision, hold.reissues + 1, hold.failure)
            yield decision

    def _report_problems(self, step: Step) -> Iterator[Event | None]:
        for _ in range(min(STEP_BUDGET, len(self.problems))):
            key = self.problems.pop()
            yield None
            if (pod := self.view.facts.pod(key)) and pod.problem and self.backlog.owns(pod.node):
                yield ProblemFound(step, pod.problem, pod.node, pod=pod.ref)
            if (state := self.ledger.nodes.get(key)) and self.backlog.owns(key):
                for problem in filter(None, (state.node.problem, state.topology.problem if state.topology else "")):
                    yield ProblemFound(step, problem, key, state.node.uid)
