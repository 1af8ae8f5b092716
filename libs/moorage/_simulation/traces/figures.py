"""Sums up a played trace: waits, evictions and use, for each queue and for all jobs. docs/simulate.md defines them."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from msgspec import Struct

from moorage._simulation.traces.playback import JobResult, Spell, TaskResult
from moorage._simulation.traces.racks import Spans
from moorage._simulation.traces.trace import Trace
from moorage.events.facts import NodeSeen
from moorage.model.quantities import CPU, MILLICORES_PER_CPU

POINTS = 240
"""Into how many equal periods the time is cut for a chart."""

_PROMPT_MS = 60_000
_HOUR_MS = 3_600_000


class JobFigures(Struct):
    """One job. Times are in seconds, as in its table or from the start of its log."""

    name: str
    queue: str
    pods: int
    amount: float
    submit_s: float
    start_s: float | None
    """When the last of its pods first started. None if one never did."""
    wait_s: float
    """All its waits together. Of a gang, those of the pod that waited longest."""
    entitled: bool
    evictions: int
    held_hours: float
    lost_hours: float
    why_waiting: str
    moves: int = 0
    """How many of its evictions were moves."""
    racks: int | None = None
    """How many racks a gang spanned when it first started, if the nodes have racks."""
    needless_racks: int | None = None


class Figures(Struct):
    """The figures of one queue, or of all jobs. One that no job bears on is None."""

    queue: str
    jobs: int
    never_started: int
    mean_wait_s: float | None
    p95_wait_s: float | None
    gang_mean_wait_s: float | None
    entitled: int
    entitled_prompt: float | None
    """The share of the entitled jobs that started within a minute."""
    evictions: int
    held_hours: float
    lost_hours: float
    deserved: float | None
    mean_use: float
    use: list[float]
    """The mean amount that was held in each period."""
    waiting: list[float]
    moves: int = 0
    gangs_in_fewest_racks: float | None = None
    """The share of the started gangs that spanned no more racks than their size demands."""

    @property
    def lost_share(self) -> float:
        return self.lost_hours / self.held_hours if self.held_hours else 0


class Outcome(Struct):
    """One run of a trace. Amounts are of `resource`, in CPUs for `cpu`."""

    sharing: str
    resource: str
    capacity: float
    seconds: float
    """How much time the charts and `mean_use` cover."""
    total: Figures
    queues: list[Figures]
    jobs: list[JobFigures]


def outcome_of(sharing: str, trace: Trace, results: Sequence[JobResult]) -> Outcome:
    tally = _Tally(trace, results)
    by_queue: dict[str, list[int]] = {name: [] for name in trace.deserved}
    for index, result in enumerate(results):
        by_queue.setdefault(result.job.queue, []).append(index)
    queues = [tally.figures(name, by_queue[name], trace.deserved.get(name)) for name in sorted(by_queue)]
    facts = (*trace.objects, *(each for _, each in trace.changes))
    nodes = {each.node.name: each.node for each in facts if isinstance(each, NodeSeen)}
    capacity = sum(each.allocatable.get(trace.resource, 0) for each in nodes.values())
    total = tally.figures("", range(len(results)), None)
    return Outcome(sharing, trace.resource, capacity / tally.unit, tally.span_ms / 1000, total, queues, tally.jobs)


class _Tally:
    def __init__(self, trace: Trace, results: Sequence[JobResult]) -> None:
        self._trace, self._results = trace, results
        self.unit = MILLICORES_PER_CPU if trace.resource == CPU else 1
        self.span_ms = max(_busy_until(trace, results) - trace.start_ms, 1)
        self._spans = Spans(trace) if trace.rack_label else None
        self.jobs = [self._job(each, entitled) for each, entitled in zip(results, self._entitled(), strict=True)]

    def figures(self, queue: str, indexes: Sequence[int], deserved: int | None) -> Figures:
        jobs, tasks = [self.jobs[at] for at in indexes], [task for at in indexes for task in self._results[at].tasks]
        submitted = [self.jobs[at] for at in indexes if _was_submitted(self._results[at])]
        waits, entitled = sorted(job.wait_s for job in submitted), [job for job in submitted if job.entitled]
        use = self._series((spell, task) for task in tasks for spell in task.runs)
        return Figures(
            queue=queue,
            jobs=len(jobs),
            never_started=sum(job.start_s is None for job in jobs),
            mean_wait_s=_mean(waits),
            p95_wait_s=waits[math.ceil(0.95 * len(waits)) - 1] if waits else None,
            gang_mean_wait_s=_mean([job.wait_s for job in submitted if job.pods > 1]),
            entitled=len(entitled),
            entitled_prompt=_mean(list(map(_started_promptly, entitled))),
            evictions=sum(job.evictions for job in jobs),
            held_hours=sum(job.held_hours for job in jobs),
            lost_hours=sum(job.lost_hours for job in jobs),
            deserved=None if deserved is None else deserved / self.unit,
            mean_use=fmean(use),
            use=use,
            waiting=self._series((spell, task) for task in tasks for spell in task.waits),
            moves=sum(job.moves for job in jobs),
            gangs_in_fewest_racks=_mean([not job.needless_racks for job in jobs if job.racks]),
        )

    def _amount(self, task: TaskResult) -> float:
        return task.task.pod.requests.get(self._trace.resource, 0) / self.unit

    def _job(self, result: JobResult, entitled: bool) -> JobFigures:
        (job, tasks), start_ms = result, self._trace.zero_ms or self._trace.start_ms
        starts = [task.runs[0].start_ms for task in tasks if task.runs]
        nodes = [task.first_node for task in tasks]
        spans = self._spans if len(nodes) > 1 and all(nodes) else None
        return JobFigures(
            name=job.name,
            queue=job.queue,
            pods=len(tasks),
            amount=job.amount / self.unit,
            submit_s=(job.tasks[0].submit_ms - start_ms) / 1000,
            start_s=(max(starts) - start_ms) / 1000 if len(starts) == len(tasks) else None,
            wait_s=max(_length_ms(task.waits) for task in tasks) / 1000,
            entitled=entitled,
            evictions=len({time_ms for task in tasks for time_ms, _ in task.evictions}),
            held_hours=sum(_length_ms(task.runs) * self._amount(task) for task in tasks) / _HOUR_MS,
            lost_hours=sum(task.lost_ms * self._amount(task) for task in tasks) / _HOUR_MS,
            why_waiting=next((task.why_waiting for task in tasks if task.why_waiting), ""),
            moves=sum(bool(eviction.moved_to) for task in tasks for _, eviction in task.evictions),
            racks=spans.of(nodes) if spans else None,
            needless_racks=max(spans.of(nodes) - spans.fewest(job), 0) if spans else None,
        )

    def _entitled(self) -> list[bool]:
        """For each job, whether its queue deserved it together with the queue's running and waiting jobs."""
        ends: dict[str, list[tuple[int, int]]] = defaultdict(list)
        asked, entitled = Counter[str](), [False] * len(self._results)
        for index, (job, _) in sorted(enumerate(self._results), key=lambda each: each[1].job.tasks[0].submit_ms):
            while ends[job.queue] and ends[job.queue][0][0] <= job.tasks[0].submit_ms:
                asked[job.queue] -= heapq.heappop(ends[job.queue])[1]
            asked[job.queue] += job.amount
            entitled[index] = job.amount > 0 and asked[job.queue] <= self._trace.deserved.get(job.queue, 0)
            heapq.heappush(ends[job.queue], (_end_ms(self._results[index]), job.amount))
        return entitled

    def _series(self, spells: Iterable[tuple[Spell, TaskResult]]) -> list[float]:
        """The mean amount in each period: the slope of its integral over time."""
        steps: dict[int, float] = defaultdict(float, {0: 0, self.span_ms: 0})
        for spell, task in spells:
            steps[spell.start_ms - self._trace.start_ms] += self._amount(task)
            steps[spell.end_ms - self._trace.start_ms] -= self._amount(task)
        times, changes = np.array(sorted(steps.items()), dtype=float).T
        integral = np.concatenate(([0], np.cumsum(np.cumsum(changes)[:-1] * np.diff(times))))
        edges = np.linspace(0, self.span_ms, POINTS + 1)
        means = np.diff(np.interp(edges, times, integral)) / np.diff(edges)
        return [round(max(0.0, each), 3) for each in means.tolist()]


def _busy_until(trace: Trace, results: Sequence[JobResult]) -> int:
    """The end of a log, or else the time when 99% of the jobs were done. The rest may run on for weeks, alone."""
    ends = sorted(map(_end_ms, results))
    return trace.end_ms or (ends[math.ceil(0.99 * len(ends)) - 1] if ends else trace.start_ms)


def _end_ms(result: JobResult) -> int:
    return max((spell.end_ms for task in result.tasks for spell in (*task.waits, *task.runs)), default=0)


def _was_submitted(result: JobResult) -> bool:
    """False for a job that was running when the trace began."""
    return any(not task.pod.node for task in result.job.tasks)


def _started_promptly(job: JobFigures) -> bool:
    return job.start_s is not None and round((job.start_s - job.submit_s) * 1000) <= _PROMPT_MS


def _length_ms(spells: Iterable[Spell]) -> int:
    return sum(spell.end_ms - spell.start_ms for spell in spells)


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
