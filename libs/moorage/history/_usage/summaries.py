"""Keeps usage through the trimming of the log: what would be lost is summarized, and appended to the log's end."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import accumulate, groupby

import msgspec
from msgspec.structs import replace

from moorage.bus.checkpoints import Manifest
from moorage.bus.log import Log
from moorage.events._usage import GpuSample, UsageGroup, UsageSummarized
from moorage.events.subjects import pattern
from moorage.events.view import Checkpoint
from moorage.history._usage.meter import Meter
from moorage.history.errors import HistoryError
from moorage.history.inquiry import config_at
from moorage.history.sources import BusSource, Source
from moorage.history.state import base_for
from moorage.model.config import PlannerConfig

KEPT_DAYS = 400
_PART_BYTES = 200_000
_RUNS_AT_ONCE = 1_000
_HOUR_MS = 3_600_000


async def metered(source: Source, base: Checkpoint | None, until: int) -> Meter:
    config = await config_at(source, until) or PlannerConfig()
    meter = await asyncio.to_thread(Meter, source.id, base, config)
    async for record in source.read(after=meter.view.sequence, until=until):
        meter.apply(record)
    return meter


async def summaries_before(source: Source, sequence: int) -> list[list[UsageSummarized]]:
    """The whole summaries that lead up to a checkpoint, the latest first. One that is missing leaves a gap."""
    found: dict[tuple[int, int, int], dict[int, UsageSummarized]] = {}
    async for record in source.read(pattern(UsageSummarized)):
        if isinstance(part := record.event, UsageSummarized) and record.origin and record.origin.log == source.id:
            found.setdefault((part.until, part.after, part.parts), {})[part.part] = part
    chain = []
    for (until, after, count), parts in sorted(found.items(), reverse=True):
        if until <= sequence and len(parts) == count:
            chain.append(list(parts.values()))
            sequence = after
    return chain


async def usage_to_keep(log: Log, checkpoint: Manifest, log_bytes: int) -> AsyncIterator[UsageSummarized]:
    """All that must outlast a trim up to the checkpoint. `log_bytes` is the size that the log may have."""
    source, until = BusSource(log), checkpoint.event.sequence
    oldest_ms = checkpoint.time_ms - KEPT_DAYS * 24 * _HOUR_MS
    if (await log.verify()).bytes > log_bytes:
        oldest_ms = max(oldest_ms, await _latest_beyond(source, log_bytes // 4))
    async for record in source.read(pattern(UsageSummarized), until=until):
        if isinstance(record.event, UsageSummarized) and record.event.until_ms > oldest_ms:
            yield record.event
    try:
        base = await base_for(source, until, earliest=True)
    except HistoryError:
        return  # without a checkpoint to start from, the period stays partial
    if (after := base.manifest.sequence if base else 0) < until:
        meter = await metered(source, base, until)
        whole = UsageSummarized(after, until, meter.since_ms, meter.until_ms, gaps=tuple(meter.gaps))
        parts = list(_parts(meter.groups())) or [()]
        for number, groups in enumerate(parts):
            yield replace(whole, part=number, parts=len(parts), groups=groups)


async def _latest_beyond(source: Source, most_bytes: int) -> int:
    """The end of the latest summary for which there is no room, if the later ones go first. Zero if all fit."""
    sizes = Counter[int]()
    async for record, data in source.messages(pattern(UsageSummarized)):
        if isinstance(record.event, UsageSummarized):
            sizes[record.event.until_ms] += len(data)
    ends = sorted(sizes, reverse=True)
    return next(
        (end for end, total in zip(ends, accumulate(map(sizes.__getitem__, ends)), strict=True) if total > most_bytes),
        0,
    )


def _parts(groups: Sequence[UsageGroup]) -> Iterator[tuple[UsageGroup, ...]]:
    part: list[UsageGroup] = []
    size = 0
    for piece in (piece for group in groups for piece in _pieces(group)):
        part.append(piece)
        if (size := size + len(msgspec.json.encode(piece))) > _PART_BYTES:
            yield tuple(part)
            part, size = [], 0
    if part:
        yield tuple(part)


def _pieces(group: UsageGroup) -> Iterator[UsageGroup]:
    """The group in pieces of a bounded size, with its samples added up by the hour."""
    by_hour = groupby(sorted(group.samples), key=lambda each: each.start_ms // _HOUR_MS)
    samples = tuple(_added_up(list(same)) for _, same in by_hour)
    for at in range(0, max(len(group.runs), len(group.evictions_ms), len(samples)), _RUNS_AT_ONCE):
        cut = slice(at, at + _RUNS_AT_ONCE)
        yield replace(group, runs=group.runs[cut], evictions_ms=group.evictions_ms[cut], samples=samples[cut])


def _added_up(samples: list[GpuSample]) -> GpuSample:
    starts, ends, measured, idle = zip(*samples, strict=True)
    return GpuSample(min(starts), max(ends), sum(measured), sum(idle))
