"""Works out what a new planner must fence, from how its predecessors started and stopped."""

from typing import NamedTuple

from moorage.bus.log import Log
from moorage.events.base import PLANNER
from moorage.events.control import PlannerStarted, PlannerStopped
from moorage.events.facts import NODES, QUEUES, ListEnded, NodeDeleted, NodeSeen
from moorage.events.objects import ObjectDeleted, QueueSeen
from moorage.events.records import Record
from moorage.events.subjects import own_subject, pattern
from moorage.model.config import PlannerConfig
from moorage.runtime.leadership import Term


class Handover(NamedTuple):
    """What a pool's planner has left to its successor by a clean stop, and what has happened to nodes since."""

    fence: tuple[str, ...]
    departed: tuple[str, ...]
    checked: int
    """The sequence up to which the log holds nothing that `voids_handover`, and `departed` is complete."""


async def handover(term: Term, config: PlannerConfig, dropped: tuple[str, ...]) -> Handover | None:
    """With pools: what the predecessor has handed over. None if all unbound pods must be fenced.

    They must while there are `dropped` names, since this planner's clean stop will vouch for their pods in every pool.
    """
    stop = await _clean_stop(term.log, term.writer.name, term.previous_epoch) if config.pools.names else None
    if dropped or not (stop and stop.pools == config.pools):
        return None
    checked, departed = (await term.log.verify()).last_seq, set(stop.departed)
    for kind in (PlannerStarted, NodeSeen, NodeDeleted, QueueSeen, ObjectDeleted, ListEnded):
        async for record in term.log.read(pattern(kind), after=stop.seen):
            if isinstance(record.event, NodeDeleted):
                departed.add(record.event.node)  # only a later one voids it, since it cannot be passed on
            elif voids_handover(record, config):
                return None
    is_whole = (await term.log.verify()).first_seq <= stop.seen + 1
    return Handover(stop.open_holds, tuple(sorted(departed)), checked) if is_whole else None


def voids_handover(record: Record, config: PlannerConfig) -> bool:
    """Whether the record may mean that another planner has had a node or queue that is this pool's, or will be."""
    match record.event:
        case NodeSeen(node):
            return config.pools.of_node(node.labels) == config.pool
        case PlannerStarted(config=other):
            return other.pools != config.pools
        case ObjectDeleted(collection):
            return collection in QUEUES.values()
        case ListEnded(collection):  # it deletes what the list has left out
            return collection == NODES or collection in QUEUES.values()
    return isinstance(record.event, NodeDeleted | QueueSeen)


async def suspects(term: Term, config: PlannerConfig, latest_start: Record | None) -> tuple[str, ...] | None:
    """The uids of the pods that must be fenced, or None for all unbound pods.

    With pools it is None, and only a `handover` can say more.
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
