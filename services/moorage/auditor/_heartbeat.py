"""Tells a log that is quiet from one that no longer follows the cluster."""

import time

from moorage.bus.log import Log
from moorage.events.control import HeartbeatSent
from moorage.events.subjects import pattern
from moorage.history.moments import format_time

_MOST_PERIODS = 2.5


async def stale_since(log: Log) -> str:
    """The time of the watcher's last heartbeat, if the next is overdue. Empty otherwise."""
    last = await log.last(pattern(HeartbeatSent))
    if last and isinstance(beat := last.event, HeartbeatSent):
        is_overdue = time.time_ns() // 10**6 - beat.time_ms > _MOST_PERIODS * beat.period_ms
        return format_time(beat.time_ms) if is_overdue else ""
    return ""
