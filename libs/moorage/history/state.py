"""Rebuilds the cluster at a past moment, from the nearest checkpoint before it and the messages since."""

import asyncio
from collections.abc import Iterable, Sequence

from moorage.bus.checkpoints import Manifest, load_checkpoint, manifests
from moorage.events.base import WATCHER
from moorage.events.facts import FOR_SCHEDULING
from moorage.events.view import Checkpoint, View
from moorage.history.errors import HistoryError
from moorage.history.moments import END, Moment, format_time
from moorage.history.sources import Source


async def state_at(source: Source, moment: Moment = END, collections: Sequence[str] = FOR_SCHEDULING) -> View:
    """The cluster at a moment. The view is not `complete` if the watcher was listing then, or facts were lost."""
    sequence = await locate(source, moment)
    return await view_from(source, await base_for(source, sequence), sequence, collections)


async def view_from(
    source: Source, base: Checkpoint | None, sequence: int, collections: Sequence[str] = FOR_SCHEDULING
) -> View:
    # Decoding a large checkpoint takes long enough to hold up the services on the same event loop.
    view = await asyncio.to_thread(View, source.id, base, collections)
    async for record in source.read(after=view.sequence, until=sequence):
        view.apply(record)
    return view


async def locate(source: Source, moment: Moment) -> int:
    """The sequence of a moment. Raises if the source is filtered, or does not cover that moment."""
    require_whole(source)
    sequence, span = await source.sequence_at(moment), await source.span()  # in this order, since the log grows
    if sequence < span.first:
        start = f"message {span.first}, at {format_time(span.first_ms)}"
        raise HistoryError(f"the log does not reach back to {moment}; it begins with {start}")
    if sequence > span.last:
        raise HistoryError(f"there is no {moment}; the log ends with message {span.last}")
    return sequence


def require_whole(source: Source) -> None:
    if source.selection:
        raise HistoryError(f"the export holds only the events of {source.selection}; export the log without a filter")


async def base_for(source: Source, sequence: int, *, earliest: bool = False) -> Checkpoint | None:
    """The watcher's latest complete checkpoint by a sequence, or its earliest. None: read the log from its start."""
    is_trimmed, usable = (await source.span()).first > 1, await bases(source)
    if earliest and not is_trimmed:
        return None
    by_then = [each for each in usable if each.event.sequence <= sequence]
    if (checkpoint := await first_whole(source, by_then if earliest else reversed(by_then))) or not is_trimmed:
        return checkpoint
    later = next((each.event.sequence for each in usable if each.event.sequence > sequence), None)
    advice = f"; the next is at message {later}" if later else ""
    raise HistoryError(f"the log was trimmed, and has no whole checkpoint by message {sequence}{advice}")


async def bases(source: Source) -> list[Manifest]:
    """The watcher's checkpoints after which no message has been trimmed, oldest first."""
    first = (await source.span()).first
    return [each for each in await manifests(source, WATCHER) if each.event.sequence + 1 >= first]


async def first_whole(source: Source, candidates: Iterable[Manifest]) -> Checkpoint | None:
    for manifest in candidates:
        if checkpoint := await load_checkpoint(source, manifest):
            return checkpoint
    return None
