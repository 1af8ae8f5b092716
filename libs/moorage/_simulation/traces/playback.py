"""Plays a trace to the planners in virtual time. It stands in for the API server, the kubelets and the controllers.

The clock jumps from one event to the next: a submission, the end of a pod, or a timer of a planner.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage._simulation.simulator import Simulator
from moorage._simulation.traces.trace import Job, Task, Trace, creation_time
from moorage.events import decisions as d
from moorage.events.base import Event
from moorage.events.control import ClockTicked
from moorage.events.facts import ClaimSeen, PodSeen
from moorage.model.config import PlannerConfig
from moorage.model.placements import Allocation
from moorage.model.pods import Pod

_RETRY_MS = 300_000
"""How often the first waiting pod of each signature is tried, if any pod has come or gone since the last time."""
_SETTLING_MS = 3_600_000
"""How long the planners' timers still run when nothing else is left to happen."""


class Spell(NamedTuple):
    """A time that one pod spent waiting, or on a node."""

    start_ms: int
    end_ms: int


@dataclass
class TaskResult:
    """What became of one task."""

    task: Task
    waits: list[Spell] = field(default_factory=list)
    runs: list[Spell] = field(default_factory=list)
    evictions: list[tuple[int, d.EvictionRequested]] = field(default_factory=list)
    """Each eviction, with its time."""
    saved_ms: int = 0
    """How much of its work is safe in a checkpoint."""
    lost_ms: int = 0
    """How long it held its room for work that had to be done again."""
    why_waiting: str = ""
    """The planner's reason, if it was still waiting at the end."""
    first_node: str = ""


class JobResult(NamedTuple):
    job: Job
    tasks: list[TaskResult]


class _Live(NamedTuple):
    """A pod that exists: its task, and when it was made or bound."""

    result: TaskResult
    since_ms: int


_Occurrence = Callable[[], None]


class Playback(Simulator):
    def __init__(self, trace: Trace, checkpoint_ms: int, *, every_retry: bool = False) -> None:
        """A victim resumes from a checkpoint that is made every `checkpoint_ms`.

        A planner tries each waiting pod again every few minutes, to refresh its Pending reason. On a long backlog that
        is nearly all of the work, so only one pod of each signature is tried, unless `every_retry` is set.
        """
        self.results = [JobResult(job, [TaskResult(task) for task in job.tasks]) for job in trace.jobs]
        self._trace, self._checkpoint_ms = trace, checkpoint_ms
        self._live: dict[str, _Live] = {}
        self._agenda: list[tuple[int, int, _Occurrence]] = []
        self._order = itertools.count()
        self._needs_retry = not every_retry
        super().__init__(trace.objects, trace.config, trace.start_ms)
        for planner in self._planners.values():
            planner.cycle.may_skip_attempts, planner.handle.requeuer.refreshes = True, every_retry
        for time_ms, fact in trace.changes:
            self._at(time_ms, partial(self._publish, [fact]))
        for result in (each for _, tasks in self.results for each in tasks):
            self._at(result.task.submit_ms, partial(self._submit, result, result.task.pod))

    def run(self, on_progress: Callable[[int], None] = lambda _: None) -> list[JobResult]:
        """Plays the trace to its end. `on_progress` is given the virtual time."""
        end_ms, busy_ms = self._trace.end_ms, self._now_ms
        while (due_ms := self._next_ms(busy_ms)) is not None and (end_ms is None or due_ms <= end_ms):
            self._now_ms = due_ms
            while self._agenda and self._agenda[0][0] <= due_ms:
                heapq.heappop(self._agenda)[2]()
                busy_ms = due_ms
            if any(each.progress.stamp_ms < due_ms for each in self._planners.values()):
                self._publish([ClockTicked()])
            self._run_until_idle()
            on_progress(due_ms)
        last_ms = max((spell.end_ms for each in self.results for task in each.tasks for spell in task.runs), default=0)
        self._now_ms = end_ms or max([last_ms, self._trace.start_ms, *(each.since_ms for each in self._live.values())])
        for pod in filter(None, map(self._view.facts.pod, list(self._live))):
            self._close(pod).why_waiting = pod.condition.message if pod.condition else ""
        return self.results

    def _adapted(self, config: PlannerConfig) -> PlannerConfig:
        return config

    def _next_ms(self, busy_ms: int) -> int | None:
        """When the next thing happens. Timers alone keep the clock going only for a while after `busy_ms`."""
        waits = [wait for each in self._planners.values() if (wait := each.wait_ms) is not None]
        timer_ms = self._now_ms + max(min(waits), 1) if waits else None
        if self._agenda:
            return min(self._agenda[0][0], timer_ms or self._agenda[0][0])
        return timer_ms if timer_ms and timer_ms <= (self._trace.end_ms or busy_ms + _SETTLING_MS) else None

    def _at(self, time_ms: int, occurrence: _Occurrence) -> None:
        heapq.heappush(self._agenda, (max(time_ms, self._now_ms), next(self._order), occurrence))

    def _submit(self, result: TaskResult, pod: Pod) -> None:
        self._live[pod.ref.uid] = _Live(result, self._now_ms)
        self._publish([PodSeen(pod)])
        if pod.node:
            self._start(pod.ref.uid)
        if result.task.withdrawn_ms is not None:
            self._at(result.task.withdrawn_ms, partial(self._finish, pod.ref.uid))

    def _apply_decision(self, event: Event) -> Iterator[Event]:
        if isinstance(event, d.EvictionRequested) and event.pod.uid in self._live:
            yield from self._evict(event)
            return
        for fact in super()._apply_decision(event):
            yield fact
            if isinstance(event, d.PodPlaced) and (live := self._live.get(event.pod.uid)):
                live.result.waits.append(Spell(live.since_ms, self._now_ms))
                live.result.first_node = live.result.first_node or event.placement.node
                self._start(event.pod.uid)
        if isinstance(event, d.PodRefused):
            self._plan_retry()

    def _start(self, uid: str) -> None:
        result = self._live[uid].result
        self._live[uid] = _Live(result, self._now_ms)
        if result.task.duration_ms is not None:
            self._at(self._now_ms + result.task.duration_ms - result.saved_ms, partial(self._finish, uid))

    def _finish(self, uid: str) -> None:
        if (pod := self._view.facts.pod(uid)) and not pod.terminating:
            self._close(pod)
            self._publish(self._deleted(pod))
            self._plan_retry()

    def _evict(self, eviction: d.EvictionRequested) -> Iterator[Event]:
        """The victim stops working at once, and holds its room for all of its grace period."""
        if (pod := self._view.facts.pod(eviction.pod.uid)) and not pod.terminating:
            (result, since_ms), gone_ms = self._live[pod.ref.uid], self._now_ms + pod.grace_seconds * 1000
            unsaved_ms = (self._now_ms - since_ms) % self._checkpoint_ms
            result.saved_ms += self._now_ms - since_ms - unsaved_ms
            result.lost_ms += unsaved_ms + gone_ms - self._now_ms
            result.evictions.append((self._now_ms, eviction))
            self._at(gone_ms, partial(self._recreate, pod))
            yield PodSeen(replace(pod, terminating=True, deleted_ms=gone_ms))

    def _recreate(self, victim: Pod) -> None:
        """Replaces a victim that has gone, as its controller would."""
        result = self._close(victim)
        self._publish(self._deleted(victim))
        first = result.task.pod
        ref = replace(first.ref, uid=f"{first.ref.uid}-{len(result.evictions)}")
        if victim.gang:
            first = replace(first, gang=replace(victim.gang, provisional=False))
        pod = replace(first, ref=ref, node="", version="1", created=creation_time(self._now_ms), bound_ms=0)
        claims = (self._claims.stored.get(f"{ref.namespace}/{each.claim}") for each in pod.claims if each.generated)
        self._publish([ClaimSeen(replace(claim, owner=ref.uid)) for claim in claims if claim])
        self._submit(result, replace(pod, allocation=Allocation(), started_ms=0))

    def _close(self, pod: Pod) -> TaskResult:
        result, since_ms = self._live.pop(pod.ref.uid)
        (result.runs if pod.node else result.waits).append(Spell(since_ms, self._now_ms))
        return result

    def _plan_retry(self) -> None:
        if self._needs_retry and any(each.queue.has_unschedulable for each in self._planners.values()):
            self._needs_retry = False
            self._at(self._now_ms + _RETRY_MS, self._retry)

    def _retry(self) -> None:
        for queue in (planner.queue for planner in self._planners.values()):
            for signature, _ in queue.sleeping():
                if first := queue.first_sleeping(signature):
                    queue.activate_pod(first[1].uid)
        self._publish([ClockTicked()])
        self._run_until_idle()
        self._needs_retry = True
