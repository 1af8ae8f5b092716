"""Trims the log by age or size. The stream has no limits of its own, which would cut through live facts."""

from typing import NamedTuple

from moorage.bus.checkpoints import highest_epoch, load_checkpoint, manifests
from moorage.bus.errors import attempting
from moorage.bus.log import STREAM, Log
from moorage.events.base import PLANNER, WATCHER


class Retention(NamedTuple):
    seconds: float = 14 * 24 * 3600
    bytes: int = 4 * 2**30


async def trim(log: Log, retention: Retention) -> int:
    """Purges only below a whole checkpoint that the planner has read past. Returns the first sequence that stays."""
    bases = await manifests(log, WATCHER)
    state = await log.verify()
    first = state.first_seq
    if not bases:
        return first
    oldest_ms = bases[-1].time_ms - retention.seconds * 1000  # by the server's clock, which stamped them all
    if await highest_epoch(log, PLANNER):
        reached = max((own.event.sequence for own in await manifests(log, PLANNER)), default=0)
        bases = [base for base in bases if base.event.sequence <= reached]
    expired = [base for base in bases if base.time_ms <= oldest_ms]
    for base in bases[max(len(expired) - 1, 0) :]:
        if base.time_ms > oldest_ms and state.bytes <= retention.bytes:
            break
        if base.event.sequence > first and await load_checkpoint(log, base):
            await log.verify()  # a sequence of this log must never be purged from its successor
            with attempting("trim the log"):
                await log.jetstream.purge_stream(STREAM, seq=base.event.sequence)
            state, first = await log.verify(), base.event.sequence
    return first
