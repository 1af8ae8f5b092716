"""Trims the log by age or size. The stream has no limits of its own, since those would drop facts still in use."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from moorage.bus.checkpoints import Manifest, load_checkpoint, manifests
from moorage.bus.errors import attempting
from moorage.bus.log import STREAM, Log
from moorage.events.base import WATCHER, is_planner
from moorage.events.checkpoints import CheckpointWritten
from moorage.events.control import EpochStarted
from moorage.events.subjects import pattern

_RETIRED_MS = 3_600_000
"""A planner that has been silent this much longer than another is assumed to be of a pool that was removed."""


class Retention(NamedTuple):
    """How much history the log keeps."""

    seconds: float = 14 * 24 * 3600
    bytes: int = 4 * 2**30


async def trim(log: Log, retention: Retention, save: Callable[[Manifest], Awaitable[None]] | None = None) -> int:
    """Trims the log, and returns the first sequence that stays.

    It purges only below an intact checkpoint that every planner has read past. `save` is called first with
    that checkpoint, to keep what must outlast the messages before it.
    """
    bases = await manifests(log, WATCHER)
    state = await log.verify()
    first = state.first_seq
    if not bases:
        return first
    oldest_ms = bases[-1].time_ms - retention.seconds * 1000  # by the server's clock, which stamped every message
    if (reached := await _reached_by_all(log)) is not None:
        bases = [base for base in bases if base.event.sequence <= reached]
    expired = [base for base in bases if base.time_ms <= oldest_ms]
    for base in bases[max(len(expired) - 1, 0) :]:
        if base.time_ms > oldest_ms and state.bytes <= retention.bytes:
            break
        if base.event.sequence > first and await load_checkpoint(log, base):
            if save:
                await save(base)
            await log.verify()  # if the log was replaced, this sequence must not be purged from the new one
            with attempting("trim the log"):
                await log.jetstream.purge_stream(STREAM, seq=base.event.sequence)
            state, first = await log.verify(), base.event.sequence
    return first


async def _reached_by_all(log: Log) -> int | None:
    """The sequence up to which every active planner has a checkpoint. None if no planner has ever led."""
    heard_ms: dict[str, int] = {}
    for kind in (EpochStarted, CheckpointWritten):
        async for _, time_ms, _, origin, _ in log.read(pattern(kind)):
            if origin and is_planner(origin.writer):
                heard_ms[origin.writer] = max(time_ms, heard_ms.get(origin.writer, 0))
    active = [name for name, time_ms in heard_ms.items() if time_ms > max(heard_ms.values()) - _RETIRED_MS]
    reached = [max((each.event.sequence for each in await manifests(log, name)), default=0) for name in active]
    return min(reached, default=None)
