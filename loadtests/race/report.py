"""The figures of all runs: as lines of a table, as verdicts on the targets, and as JSON."""

import os
import platform
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from loadtests.race.rows import Contender, Entry, Row
from loadtests.race.running import API_SERVER, ETCD, NATS, SCHEDULER, Result

Results = dict[Entry, list[Result]]


class Column(NamedTuple):
    group: str
    name: str
    read: Callable[[Result, int], float]
    """From a result and the number of pods."""
    decimals: int = 0


def _cpu(name: str, process: str) -> Column:
    return Column("CPU per pod, ms", name, lambda run, pods: 1000 * run.cpu_seconds.get(process, 0) / pods, 2)


def _own(by_process: dict[str, float]) -> float:
    return by_process[SCHEDULER] + by_process.get(NATS, 0)


_COLUMNS = (
    Column("pods/s, to last", "Binding", lambda run, _: run.rate),
    Column("pods/s, to last", "Event", lambda run, _: run.rate_with_events),
    Column("latency, ms", "p50", lambda run, _: run.p50_ms, 1),
    Column("latency, ms", "p99", lambda run, _: run.p99_ms, 1),
    _cpu("own", SCHEDULER),
    _cpu("NATS", NATS),
    _cpu("API", API_SERVER),
    _cpu("etcd", ETCD),
    Column("start-up, s", "wall", lambda run, _: run.start_up_seconds, 1),
    Column("start-up, s", "CPU", lambda run, _: _own(run.start_up_cpu_seconds), 1),
    Column("peak", "MiB", lambda run, _: _own(run.peak_mebibytes)),
    Column("written", "Events", lambda run, _: run.events),
)
_WIDTH, _NAMES_WIDTH = 8, 24


def heading() -> str:
    groups = [column.group for column in _COLUMNS]
    upper = "".join(f"{group:>{_WIDTH * groups.count(group)}}" for group in dict.fromkeys(groups))
    lower = "".join(f"{column.name:>{_WIDTH}}" for column in _COLUMNS)
    return f"{'':{_NAMES_WIDTH}}{upper}\n{'':{_NAMES_WIDTH}}{lower}"


def line(entry: Entry, runs: list[Result]) -> str:
    """With the median of each column."""
    cells = (f"{median(c.read(run, entry.workload.pods) for run in runs):{_WIDTH}.{c.decimals}f}" for c in _COLUMNS)
    return f"{f'{entry.workload.name:8} {entry.contender}':{_NAMES_WIDTH}}{''.join(cells)}"


def figures(row: Row, runs: list[Result]) -> list[float]:
    """Of each run, the one that the row is judged by."""
    return [run.p99_ms if row.by_latency else run.rate for run in runs]


def ratio(row: Row, results: Results) -> float:
    return median(figures(row, results[row.subject])) / median(figures(row, results[row.rival]))


class Comparison(NamedTuple):
    """Moorage's figure over another's, with its target."""

    what: str
    ours: list[float]
    theirs: list[float]
    target: float
    """Zero for none."""
    at_most: bool = False
    in_every_round: bool = False

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.theirs)

    @property
    def by_round(self) -> list[float]:
        return [a / b for a, b in zip(self.ours, self.theirs, strict=True)]

    @property
    def is_met(self) -> bool:
        judged = self.by_round if self.in_every_round else [self.ratio]
        return max(judged) <= self.target if self.at_most else min(judged) >= self.target

    def __str__(self) -> str:
        target = f"at {'most' if self.at_most else 'least'} {self.target:g}{' in every round' * self.in_every_round}"
        verdict = f" (target: {target}; {'met' if self.is_met else 'MISSED'})" if self.target else ""
        return f"{self.ratio:.2f} times {self.what}{verdict}; by round {', '.join(f'{x:.2f}' for x in self.by_round)}"


def comparisons(row: Row, results: Results) -> list[Comparison]:
    ours, theirs, rival = results[row.subject], results[row.rival], row.label(row.rival)
    what = f"the {'p99 latency' if row.by_latency else 'rate'} of {rival}"
    found = [Comparison(what, figures(row, ours), figures(row, theirs), row.target, row.by_latency, row.in_every_round)]
    if row.bare:
        bare = results[Entry(row.workload, Contender.BARE)]
        found.append(Comparison("the rate of bare writes", figures(row, ours), figures(row, bare), row.of_bare))
    if not (row.by_latency or row.workload.is_full):
        rates = ([run.rate_with_events for run in runs] for runs in (ours, theirs))
        found.append(Comparison(f"the rate of {rival}, to the last Event", *rates, row.with_events))
    return found


def is_met(row: Row, results: Results) -> bool:
    return (any if row.either else all)(each.is_met for each in comparisons(row, results) if each.target)


def verdict(row: Row, results: Results) -> Iterator[str]:
    yield f"{'met' if is_met(row, results) else 'MISSED':7}{row.title}{' (one target is enough)' * row.either}"
    yield from (f"{'':7}{each}" for each in comparisons(row, results))


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}"


def document(rows: list[Row], results: Results) -> dict[str, object]:
    return {
        "machine": machine(),
        "rows": [
            {"title": row.title, "ratio": ratio(row, results), "target": row.target, "met": is_met(row, results)}
            for row in rows
        ],
        "entries": [
            {"workload": asdict(entry.workload), "contender": entry.contender, "runs": list(map(asdict, runs))}
            for entry, runs in results.items()
        ],
    }
