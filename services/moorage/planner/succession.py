"""Works out what a new planner must fence, from how its predecessors started and stopped."""

from moorage.bus.log import Log
from moorage.events.base import PLANNER
from moorage.events.control import PlannerStarted, PlannerStopped
from moorage.events.records import Record
from moorage.events.subjects import own_subject
from moorage.model.config import PlannerConfig
from moorage.runtime.leadership import Term


async def suspects(term: Term, config: PlannerConfig, latest_start: Record | None) -> tuple[str, ...] | None:
    """The uids of the pods that must be fenced, or None for all unbound pods.

    With pools it is always None, since any node may have changed pools.
    """
    if config.pools.names or (latest_start and has_pools(latest_start)):
        return None
    if not term.previous_epoch:
        return ()
    stop = await _clean_stop(term.log, PLANNER, term.previous_epoch)
    return stop.open_holds if stop else None


async def dropped_names(log: Log, config: PlannerConfig, latest_start: Record | None) -> tuple[str, ...]:
    """The scheduler names that earlier planners served and this one does not.

    Each planner passes them on until one stops cleanly, since only that shows that their pods have been fenced.
    """
    if not (latest_start and latest_start.origin and isinstance(started := latest_start.event, PlannerStarted)):
        return ()
    names = set(started.config.scheduler_names)
    if started.dropped_names and not await _clean_stop(log, latest_start.origin.writer, latest_start.origin.epoch):
        names.update(started.dropped_names)
    return tuple(sorted(names.difference(config.scheduler_names)))


def has_pools(record: Record) -> bool:
    return isinstance(record.event, PlannerStarted) and bool(record.event.config.pools.names)


async def _clean_stop(log: Log, writer: str, epoch: int) -> PlannerStopped | None:
    last = await log.last(own_subject(PlannerStopped, writer))
    if last and last.origin and isinstance(last.event, PlannerStopped):
        return last.event if (last.origin.log, last.origin.epoch) == (log.id, epoch) else None
    return None
