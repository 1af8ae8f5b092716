"""Makes a trace from the log: Moorage's pods become jobs, and all else happens again as it did."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass

from msgspec.structs import replace

from moorage._simulation.traces.scenario import deserved_by_leaf
from moorage._simulation.traces.trace import GPU, NO_QUEUE, Job, Task, Trace
from moorage.events.base import Event
from moorage.events.facts import (
    ClaimDeleted,
    ClaimSeen,
    Deleted,
    GroupDeleted,
    GroupSeen,
    PodDeleted,
    PodSeen,
    Seen,
)
from moorage.events.objects import NamespaceSeen, QueueSeen
from moorage.events.view import View
from moorage.history.errors import HistoryError
from moorage.history.inquiry import config_at
from moorage.history.sources import Source
from moorage.history.state import base_for, require_whole
from moorage.model.config import PlannerConfig
from moorage.model.gangs import GroupApi, GroupStatus
from moorage.model.pods import Pod
from moorage.model.quantities import CPU
from moorage.scheduling._quota.membership import Membership
from moorage.scheduling._quota.tree import Tree


@dataclass
class _Life:
    """What the log has shown of one pod so far."""

    pod: Pod
    """Its last fact before it was bound, or else its first."""
    submit_ms: int
    bound_ms: int | None = None
    ended_ms: int | None = None

    def task(self) -> Task:
        pod = replace(self.pod, condition=None, nominated="", extended_claim="")
        if self.bound_ms is None:
            return Task(pod, self.submit_ms, None, self.ended_ms)
        return Task(pod, self.submit_ms, None if self.ended_ms is None else self.ended_ms - self.bound_ms)


class _Reader:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.lives: dict[str, _Life] = {}
        self._made: set[tuple[str, str]] = set()
        """The claims and PodGroups that exist in the trace."""

    def take(self, fact: Event, time_ms: int) -> Iterator[Seen | Deleted]:
        """Notes a fact about one of Moorage's pods, and yields any other as the simulation should see it.

        A job may run later than it did, so its claims and its PodGroup stay. Their status is the simulation's to write.
        """
        match fact:
            case PodSeen(pod) if pod.scheduler in self._trace.config.scheduler_names:
                self._see(pod, time_ms)
            case PodDeleted(ref) if life := self.lives.get(ref.uid):
                life.ended_ms = life.ended_ms or time_ms
            case ClaimDeleted() | GroupDeleted():
                self._made.discard(fact.identity())
            case ClaimSeen() | GroupSeen() if fact.identity() in self._made:
                pass
            case GroupSeen(group) if time_ms > self._trace.start_ms:
                self._made.add(fact.identity())
                yield GroupSeen(replace(group, status=GroupStatus()))
            case ClaimSeen() | GroupSeen():
                self._made.add(fact.identity())
                yield fact
            case Seen() | Deleted():
                yield fact

    def _see(self, pod: Pod, time_ms: int) -> None:
        has_ended = pod.finished or pod.terminating
        if (life := self.lives.get(pod.ref.uid)) is None:
            if has_ended or pod.constraints.gates:
                return
            life = self.lives[pod.ref.uid] = _Life(pod, time_ms)
        if pod.is_unbound:
            life.pod = pod
        if pod.node and life.bound_ms is None:
            life.bound_ms = time_ms
        if has_ended and life.ended_ms is None:
            life.ended_ms = time_ms


async def trace_in_log(source: Source, config: PlannerConfig | None, resource: str | None) -> Trace:
    """The trace from the first moment at which the log shows the whole cluster. Its jobs are not yet given queues."""
    require_whole(source)
    span = await source.span()
    config = config or await config_at(source, span.last) or PlannerConfig()
    view = View(source.id, await base_for(source, span.last, earliest=True))
    trace, reader = Trace([], [], config, 0, span.last_ms), None
    async with aclosing(source.read(after=view.sequence, until=span.last)) as records:
        async for record in records:
            facts = view.apply(record)
            if reader:
                trace.changes += [(record.time_ms, new) for each in facts for new in reader.take(each, record.time_ms)]
            elif view.complete:
                trace.start_ms, reader = record.time_ms, _Reader(trace)
                first = (new for each in view.facts for new in reader.take(each, record.time_ms))
                trace.objects = [each for each in first if isinstance(each, Seen)]
    if reader is None:
        raise HistoryError("the log never shows the whole cluster: the watcher had not finished listing it")
    tasks = [life.task() for life in reader.lives.values()]
    if not tasks:
        raise HistoryError(f"the log holds no pods with the schedulerName {' or '.join(config.scheduler_names)}")
    trace.resource = resource or (GPU if any(GPU in task.pod.requests for task in tasks) else CPU)
    trace.jobs = list(_jobs(tasks, trace.resource))
    return trace


def assign_queues(trace: Trace) -> None:
    """Reports each job under the queue that its first pod is in, by the last facts about queues in the trace."""
    facts = {
        fact.identity(): fact
        for fact in (*trace.objects, *(each for _, each in trace.changes))
        if isinstance(fact, Seen)
    }
    trace.deserved = deserved_by_leaf(
        (each.queue for each in facts.values() if isinstance(each, QueueSeen)), trace.resource
    )
    groups = (each.group for each in facts.values() if isinstance(each, GroupSeen))
    membership = Membership(
        Tree((each.queue for each in facts.values() if isinstance(each, QueueSeen)), trace.config),
        trace.config,
        {f"{each.namespace}/{each.name}": each.queue for each in groups if each.api is GroupApi.VOLCANO},
        {each.name: each.queue for each in facts.values() if isinstance(each, NamespaceSeen)},
    )
    queues = (membership.queue_of(job.tasks[0].pod) for job in trace.jobs)
    trace.jobs = [job._replace(queue=queue.key if queue else "") for job, queue in zip(trace.jobs, queues, strict=True)]


def _jobs(tasks: list[Task], resource: str) -> Iterator[Job]:
    """The pods of a gang make one job, and any other pod its own."""
    together: dict[str, list[Task]] = {}
    for task in tasks:
        together.setdefault(task.pod.gang_name or task.pod.ref.uid, []).append(task)
    for members in together.values():
        first, amount = members[0].pod, sum(task.pod.requests.get(resource, 0) for task in members)
        yield Job(first.gang_name or str(first.ref), NO_QUEUE, tuple(members), amount)
