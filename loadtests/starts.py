"""Plays a trace of jobs, and holds the expected start of those that wait against when they then start.

No job declares a run time. The baseline is the mean wait of the last jobs that started in the same queue.

Usage: python -m loadtests.starts JOBS.csv TENANTS.csv [--days N] [--every N] [--nodes N]
"""

import argparse
import statistics
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from moorage._simulation.starts.outlook import outlooks
from moorage._simulation.starts.run_times import RunTimes
from moorage._simulation.traces.playback import Playback, TaskResult
from moorage._simulation.traces.scenario import Setting, trace_in_table
from moorage._simulation.traces.trace import Trace
from moorage.events.base import Event
from moorage.events.decisions import PodPlaced
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.runtime._gc import raise_gc_thresholds

_RECENT_JOBS = 50
_ASKED_AFTER_MS = 60_000
_DAY_MS = 86_400_000


class Guess(NamedTuple):
    """The seconds from the question to a job's start, by the forecast if it has any, and by the baseline."""

    asked_ms: int
    task: TaskResult
    forecast: float | None
    baseline: float


class Questioned(Playback):
    """Asks about every so many of the jobs that still wait a minute after they were submitted."""

    def __init__(self, trace: Trace, every: int) -> None:
        self.guesses: list[Guess] = []
        self._run_times, self._every, self._waited = RunTimes(), every, 0
        self._waits: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT_JOBS))
        self._queue_of = {job.tasks[0].pod.ref.uid: job.queue for job in trace.jobs}
        super().__init__(trace, checkpoint_ms=1_800_000)
        for job, (first, *_) in self.results:
            self._at(first.task.submit_ms + _ASKED_AFTER_MS, partial(self._ask, job.queue, first))

    def _ask(self, queue: str, result: TaskResult) -> None:
        self._waited += not result.waits
        if not result.waits and self._waited % self._every == 0:
            ref, planners = result.task.pod.ref, list(self._planners.values())
            [outlook] = outlooks(planners, self._now_ms, self._run_times, lambda pod, _: pod.ref == ref).items
            baseline = max(statistics.fmean(self._waits[queue] or [0]) - _ASKED_AFTER_MS / 1000, 0)
            self.guesses.append(Guess(self._now_ms, result, outlook.in_seconds, baseline))

    def _apply_decision(self, event: Event) -> Iterator[Event]:
        if isinstance(event, PodPlaced) and (queue := self._queue_of.get(event.pod.uid)):
            self._waits[queue].append((self._now_ms - self._live[event.pod.uid].since_ms) / 1000)
        return super()._apply_decision(event)

    def _close(self, pod: Pod) -> TaskResult:
        if pod.node and not pod.terminating:
            self._run_times.learn(pod, self._now_ms - pod.bound_ms)
        return super()._close(pod)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("tenants", type=Path)
    parser.add_argument("--days", type=float, default=30, help="how much of the trace is submitted")
    parser.add_argument("--every", type=int, default=25, help="ask about one in so many of the jobs that wait")
    parser.add_argument("--nodes", type=int, help="default: as many as the tenants deserve")
    arguments = parser.parse_args()
    raise_gc_thresholds()
    trace = trace_in_table(
        arguments.jobs, Setting((), arguments.tenants, arguments.nodes, 8, 30), PlannerConfig(), None
    )
    trace.jobs = [job for job in trace.jobs if job.tasks[0].submit_ms < trace.start_ms + arguments.days * _DAY_MS]
    (playback := Questioned(trace, arguments.every)).run()
    guesses = [(each, (each.task.waits[0].end_ms - each.asked_ms) / 1000) for each in playback.guesses]
    known = [(each, actual) for each, actual in guesses if each.forecast is not None]
    print(f"{len(guesses)} jobs asked about; {len(known)} have a forecast. Their errors, in minutes:")
    errors = {
        "forecast": sorted(abs((each.forecast or 0) - actual) / 60 for each, actual in known),
        "recent mean wait": sorted(abs(each.baseline - actual) / 60 for each, actual in known),
    }
    print(f"{'':18}{'mean':>8}{'median':>8}{'p90':>8}")
    for name, each in errors.items():
        print(f"{name:18}{statistics.fmean(each):8.1f}{statistics.median(each):8.1f}{each[len(each) * 9 // 10]:8.1f}")
    return int(sum(errors["forecast"]) >= sum(errors["recent mean wait"]))


if __name__ == "__main__":
    sys.exit(main())
