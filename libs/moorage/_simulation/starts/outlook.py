"""The place in line and the expected start of waiting jobs."""

import math
import time
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from moorage._simulation.starts.future import MOST_MOMENTS, Future, Start
from moorage._simulation.starts.run_times import Basis, RunTimes, run_times_in
from moorage.events.view import View
from moorage.history.inquiry import planners_at
from moorage.history.moments import END, Moment, format_time
from moorage.history.sources import BusSource, Source
from moorage.model.pods import Pod
from moorage.scheduling import checkpoint
from moorage.scheduling.planner import Planner

MOST_JOBS = 20
_DRAWS = 5

Wanted = Callable[[Pod, str], bool]
"""Tells, from a waiting pod and the name of its queue, whether its job is asked about."""


class Outlook(Struct):
    """When one waiting job will start: a pod, or a gang with its first pod."""

    job: str
    pods: int
    queue: str
    place: int
    """Its place among the waiting jobs of its queue, from 1. A job that fits may pass those before it."""
    waiting_jobs: int
    start: str = ""
    """Empty if it is not known."""
    in_seconds: float | None = None
    earliest_seconds: float | None = None
    latest_seconds: float | None = None
    """The range over several draws from earlier run times. The latest is None if one of them gives no start."""
    based_on: list[Basis] = []
    unknown: str = ""
    """Why there is no expected start."""


class Outlooks(Struct):
    total: int
    """How many waiting jobs were asked about."""
    items: list[Outlook]


async def outlooks_in(
    source: Source, view: View, wanted: Wanted, moment: Moment = END, seconds: float = math.inf
) -> Outlooks:
    """Forecasts from the planners' own state, as of the view. The end of a live log is now."""
    if not (planners := await planners_at(source, view)):
        return Outlooks(0, [])
    now_ms = max(each.progress.stamp_ms for each in planners)
    now_ms = max(
        now_ms, time.time_ns() // 10**6 if moment == END and isinstance(source, BusSource) else moment.time_ms or 0
    )
    return outlooks(planners, now_ms, await run_times_in(source, view.sequence), wanted, seconds)


def outlooks(
    planners: Sequence[Planner], now_ms: int, run_times: RunTimes, wanted: Wanted, seconds: float = math.inf
) -> Outlooks:
    """The planners, one for each pool, are left as they are. After `seconds`, the draws that are complete must do."""
    deadline = time.monotonic() + seconds
    jobs = [job for planner in planners for job in _waiting_jobs(planner, wanted)]
    shown = sorted(jobs, key=lambda job: job[0].place)[:MOST_JOBS]
    if (is_paused := any(planner.is_paused for planner in planners)) or not planners[0].view.complete:
        for outlook, _ in shown:
            outlook.unknown = "Moorage is paused" if is_paused else "the watcher has not yet listed everything"
        return Outlooks(len(jobs), [outlook for outlook, _ in shown])
    draws: list[list[Start | None]] = []
    why = ""
    while shown and len(draws) < _DRAWS:
        future = Future([_copy(each) for each in planners], now_ms, run_times, len(draws))
        is_through = future.run_until_started([uids[0] for _, uids in shown], deadline)
        is_late = not is_through and time.monotonic() > deadline
        if is_late and draws:
            break
        why = (
            f"the forecast had not reached it within {seconds:g} s"
            if is_late
            else _why_unknown(future, is_through=is_through)
        )
        draws.append([min(filter(None, map(future.starts.get, uids)), default=None) for _, uids in shown])
        if is_late or not future.has_drawn:
            break
    for at, (outlook, _) in enumerate(shown):
        _fill_in(outlook, [draw[at] for draw in draws], now_ms, why)
    return Outlooks(len(jobs), [outlook for outlook, _ in shown])


def _copy(planner: Planner) -> Planner:
    return checkpoint.restore(planner.view.copy(), checkpoint.save(planner))


def _waiting_jobs(planner: Planner, wanted: Wanted) -> Iterable[tuple[Outlook, list[str]]]:
    queue = planner.queue
    lines: dict[str, dict[str, list[Pod]]] = {}
    for pod in queue.in_order():
        lines.setdefault(queue.leaf_of(pod).strip(), {}).setdefault(pod.gang_name or str(pod.ref), []).append(pod)
    for leaf, line in lines.items():
        for place, (name, pods) in enumerate(line.items(), 1):
            if uids := [pod.ref.uid for pod in pods if wanted(pod, leaf)]:
                yield Outlook(name, len(pods), leaf, place, len(line)), uids


def _fill_in(outlook: Outlook, starts: list[Start | None], now_ms: int, why: str) -> None:
    """The expected start is the median of the draws."""
    known = sorted(filter(None, starts), key=lambda each: each.time_ms)
    if len(known) <= len(starts) // 2:
        outlook.unknown = why
        return
    median = known[len(starts) // 2]
    outlook.start, outlook.based_on = format_time(median.time_ms), sorted(median.bases)
    outlook.in_seconds, outlook.earliest_seconds = ((each.time_ms - now_ms) / 1000 for each in (median, known[0]))
    outlook.latest_seconds = (known[-1].time_ms - now_ms) / 1000 if len(known) == len(starts) else None


def _why_unknown(future: Future, *, is_through: bool) -> str:
    if not is_through:
        return f"it had not started after {MOST_MOMENTS:,} ends and timers"
    if future.stuck:
        return f"it would not start by the ends that are known; {min(future.stuck)} should have ended, and has not"
    if not future.endless:
        return "it would not start even once all running pods have ended, other than services and daemons"
    pods = "1 running pod declares" if future.endless == 1 else f"{future.endless:,} running pods declare"
    return f"it would not start by the ends that are known; {pods} no run time, and the past tells none"
