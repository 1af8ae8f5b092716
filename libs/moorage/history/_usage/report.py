"""Adds usage up over a period, by queue, namespace or label."""

import time
from collections.abc import Callable
from itertools import pairwise

from msgspec import Struct

from moorage.events._usage import UsageGroup
from moorage.history._usage.meter import GENERATED_LABELS
from moorage.history._usage.summaries import metered, summaries_before
from moorage.history.errors import HistoryError
from moorage.history.moments import END, Moment, format_time
from moorage.history.sources import BusSource, Source
from moorage.history.state import base_for, require_whole
from moorage.model.values import InvalidValueError, quote

_HOUR_MS = 3_600_000


class UsageRow(Struct):
    name: str
    """The queue, namespace or label's value. Empty for the pods that have none."""
    gpu_hours: float = 0
    cpu_hours: float = 0
    pods_started: int = 0
    mean_wait_seconds: float = 0
    longest_wait_seconds: float = 0
    evictions: int = 0
    measured_gpu_hours: float = 0
    """The GPU hours for which enforcers have reported the load."""
    idle_gpu_hours: float = 0


class Usage(Struct):
    by: str
    since: str
    until: str
    partial: list[str]
    """What the records do not cover of the period. Empty if they cover all."""
    rows: list[UsageRow]
    """Most GPU hours first, then most CPU hours."""


def grouping(by: str) -> Callable[[UsageGroup], str]:
    kind, _, label = by.partition(":")
    if by in ("queue", "namespace"):
        return lambda group: str(getattr(group, by))
    if kind != "label" or not label:
        raise InvalidValueError(f"cannot add up by {quote(by)}; write queue, namespace, or label:KEY")
    if label in GENERATED_LABELS:
        raise InvalidValueError(f"the label {label} only tells a controller's pods apart, and is not kept")
    return lambda group: group.labels.get(label, "")


async def usage_in(source: Source, by: str, since: Moment | None = None, until: Moment = END) -> Usage:
    """Without `since`, the period begins with the records. The end of a live log is now."""
    name_of = grouping(by)
    require_whole(source)
    if not (span := await source.span()).last:
        raise HistoryError("the log is empty")
    base = await base_for(source, span.last, earliest=True)
    meter, sequence = await metered(source, base, span.last), base.manifest.sequence if base else 0
    last_ms = max(time.time_ns() // 10**6, span.last_ms) if isinstance(source, BusSource) else span.last_ms
    groups, gaps = meter.groups(last_ms), meter.gaps + meter.silence_until(last_ms)
    stretches = [(sequence, span.last, meter.since_ms or span.last_ms, last_ms)]
    for parts in await summaries_before(source, sequence):
        groups += (group for part in parts for group in part.groups)
        gaps += parts[0].gaps
        stretches.append((parts[0].after, parts[0].until, parts[0].since_ms, parts[0].until_ms))
    gaps += [(earlier[3], later[2]) for later, earlier in pairwise(stretches) if earlier[1] != later[0]]
    first_ms = stretches[-1][2]
    start_ms = await _time_of(source, since, last_ms) if since else first_ms
    end_ms = await _time_of(source, until, last_ms)
    if start_ms > end_ms and since:
        raise InvalidValueError(f"the period would begin at {format_time(start_ms)}, after its end")
    partial = [f"the records begin at {format_time(first_ms)}"] * (start_ms < first_ms or end_ms < first_ms)
    partial += [f"the records end at {format_time(last_ms)}"] * (end_ms > last_ms)
    missed = sorted(gap for gap in gaps if gap[0] < end_ms and gap[1] > start_ms)
    partial += [f"nothing was recorded from {format_time(start)} to {format_time(end)}" for start, end in missed]
    rows, period = dict[str, UsageRow](), (max(start_ms, first_ms), min(end_ms, last_ms))
    for group in groups:
        _add(rows.setdefault(name := name_of(group), UsageRow(name)), group, *period, is_first=start_ms <= first_ms)
    used = sorted(
        (row for row in rows.values() if row != UsageRow(row.name)), key=lambda r: (-r.gpu_hours, -r.cpu_hours, r.name)
    )
    return Usage(by, format_time(min(start_ms, end_ms)), format_time(end_ms), partial, used)


def _add(row: UsageRow, group: UsageGroup, start_ms: int, end_ms: int, *, is_first: bool) -> None:
    """A wait counts in the period in which it ended. Kubernetes gives that time in whole seconds, rounded down."""

    def overlap(since_ms: int, until_ms: int) -> int:
        return max(min(until_ms, end_ms) - max(since_ms, start_ms), 0)

    earliest_ms = start_ms - start_ms % 1000 if is_first else start_ms
    for run in group.runs:
        hours = overlap(run.start_ms, run.end_ms) / _HOUR_MS
        row.gpu_hours += hours * run.milligpus / 1000
        row.cpu_hours += hours * run.millicores / 1000
        if run.waited_ms is not None and earliest_ms <= run.start_ms < end_ms:
            row.pods_started += 1
            row.mean_wait_seconds += (run.waited_ms / 1000 - row.mean_wait_seconds) / row.pods_started
            row.longest_wait_seconds = max(row.longest_wait_seconds, run.waited_ms / 1000)
    row.evictions += sum(start_ms <= each < end_ms for each in group.evictions_ms)
    for sample in group.samples:
        part = overlap(sample.start_ms, sample.end_ms) / (sample.end_ms - sample.start_ms) / _HOUR_MS
        row.measured_gpu_hours += part * sample.measured_ms
        row.idle_gpu_hours += part * sample.idle_ms


async def _time_of(source: Source, moment: Moment, end_ms: int) -> int:
    if moment == END:
        return end_ms
    if moment.time_ms is not None:
        return moment.time_ms
    sequence = await source.sequence_at(moment)
    times = [record.time_ms async for record in source.read(after=max(sequence - 1, 0), until=sequence)]
    if not times:
        raise HistoryError(f"the log has no {moment}; give a time instead")
    return times[0]
