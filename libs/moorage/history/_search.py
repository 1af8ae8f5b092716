"""Selects messages of the log by pod, node, kind and time, to be listed or exported."""

import difflib
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import BinaryIO, NamedTuple

from moorage._compat import keep_old_members
from moorage.events.base import Event, Family
from moorage.events.facts import PodSeen
from moorage.events.numbering import Numbering, Verdict
from moorage.events.records import KINDS, Record
from moorage.events.subjects import matches, pattern
from moorage.history.errors import HistoryError
from moorage.history.exports import write_export
from moorage.history.moments import END, Moment
from moorage.history.sources import BusSource, Message, Source
from moorage.history.state import base_for
from moorage.model.values import InvalidValueError, printable, quote

_KINDS: dict[str, type[Event] | Family] = {
    **{kind.__name__: kind for kind in KINDS if kind.family is not Family.DESIRED},
    **{family.value: family for family in Family if family is not Family.DESIRED},
}


@keep_old_members
class Search(NamedTuple):
    """Which messages of the log are wanted. `selection` is the filter in words, for an export's header."""

    subjects: tuple[str, ...]
    """Subject patterns, of which a message must match one."""
    of_pod: bool
    selection: str
    since: Moment | None
    until: Moment | None

    def wants(self, record: Record) -> bool:
        """Whether a record matches. A claim or PodGroup with a pod's name shares its subject, and is left out here."""
        event = record.event
        if self.of_pod and isinstance(event, Event) and not _names_a_pod(event):
            return False
        return len(self.subjects) == 1 or any(matches(subject, record.subject) for subject in self.subjects)

    def is_past(self, record: Record) -> bool:
        sequence, time_ms = self.until or END
        return (sequence is not None and record.sequence > sequence) or (
            time_ms is not None and record.time_ms > time_ms
        )


def search_for(
    pod: tuple[str, str] | None, node: str | None, kinds: Sequence[str], since: Moment | None, until: Moment | None
) -> Search:
    """Builds a search. `pod` is a namespace and a name. Raises `InvalidValueError` for an unknown kind."""
    namespace, name = pod or (None, None)
    wanted = map(_kind, kinds) if kinds else [None]
    subjects = tuple(pattern(kind, node=node, namespace=namespace, name=name) for kind in wanted)
    filters = [f"the pod {namespace}/{name}"] * (pod is not None) + [f"the node {node}"] * (node is not None)
    selection = " and ".join(filters + [f"the kinds {', '.join(kinds)}"] * bool(kinds))
    return Search(subjects, pod is not None, printable(selection), since, until)


async def matching(source: Source, search: Search, *, follow: bool = False) -> AsyncGenerator[Message]:
    """The messages that a search selects, in order. With `follow`, it then waits for new ones on the bus."""
    async with aclosing(_matching_after(source, search, await _start_of(source, search), follow)) as messages:
        async for message in messages:
            yield message


async def valid_records(source: Source, after: int = 0, *, follow: bool = False) -> AsyncGenerator[Record]:
    """The records after a sequence, without repeats and without those of another log or of a replaced leader."""
    if follow and not isinstance(source, BusSource):
        raise HistoryError("an export cannot be followed; give the URL of NATS")
    numbering = Numbering(source.id)
    async with aclosing(_matching_after(source, search_for(None, None, (), None, None), after, follow)) as messages:
        async for record, _ in messages:
            if not record.origin or numbering.judge(record.origin) not in (Verdict.REPEAT, Verdict.VOID):
                yield record


async def export_matching(source: Source, search: Search, file: BinaryIO) -> int:
    """Writes the selected messages as an export, and returns their number.

    An export without a filter begins at the checkpoint before `search.since`, so that it can be replayed.
    """
    after = await _start_of(source, search)
    selection = " and ".join(filter(None, (source.selection, search.selection)))
    if after >= (await source.span()).first and not selection:
        base = await base_for(source, after)
        after = base.manifest.sequence - 1 if base else 0
    async with aclosing(_matching_after(source, search, after, follow=False)) as messages:
        return await write_export(file, source.id, messages, selection)


async def _start_of(source: Source, search: Search) -> int:
    return await source.sequence_before(search.since) if search.since else 0


async def _matching_after(source: Source, search: Search, after: int, follow: bool) -> AsyncGenerator[Message]:
    subject = search.subjects[0] if len(search.subjects) == 1 else pattern()
    if follow and isinstance(source, BusSource):
        reading = source.messages(subject, after=after, follow=True)
    else:
        reading = source.messages(subject, after=after)
    async with aclosing(reading) as messages:
        async for message in messages:
            if search.is_past(message.record):
                return
            if search.wants(message.record):
                yield message


def _kind(text: str) -> type[Event] | Family:
    """The event class or family with this name, spelled as in a message (`PodPlaced`) or a subject (`pod-placed`)."""
    names = {name.lower(): name for name in _KINDS}
    if name := names.get(text.lower().replace("-", "")):
        return _KINDS[name]
    close = [names[each] for each in difflib.get_close_matches(text.lower(), names, 1)]
    advice = f"did you mean {close[0]}?" if close else f"some are {', '.join(list(_KINDS)[-6:])}, PodPlaced, PodBound"
    raise InvalidValueError(f"{quote(text)} is no kind or family of event; {advice}")


def _names_a_pod(event: Event) -> bool:
    return isinstance(event, PodSeen) or bool(getattr(event, "pod", None))
