"""`moorage events`: searches, follows and exports the log."""

import asyncio
import difflib
import os
import sys
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import typer

from moorage.cli.errors import CommandError
from moorage.cli.past.opening import moment_of, opened
from moorage.cli.past.wording import counted, line_of, say, say_json
from moorage.events.base import Event, Family
from moorage.events.facts import PodSeen
from moorage.events.numbering import Numbering, Verdict
from moorage.events.records import KINDS, Record
from moorage.events.subjects import matches, pattern
from moorage.history.exports import write_export
from moorage.history.lines import encode_line
from moorage.history.moments import END, Moment
from moorage.history.sources import BusSource, Message, Source
from moorage.history.state import base_for
from moorage.model.values import printable, quote

_KINDS: dict[str, type[Event] | Family] = {
    **{kind.__name__: kind for kind in KINDS if kind.family is not Family.DESIRED},
    **{family.value: family for family in Family if family is not Family.DESIRED},
}
_MARKS = {Verdict.VOID: "(void)", Verdict.REPEAT: "(repeat)"}


class Search(NamedTuple):
    subjects: tuple[str, ...]
    """A message is wanted if it has any of them."""
    of_pod: bool
    selection: str
    since: Moment | None
    until: Moment | None

    @classmethod
    def of(
        cls, pod: str | None, node: str | None, kinds: Iterable[str], since: str | None, until: str | None
    ) -> "Search":
        namespace, name = _pod_name(pod) if pod is not None else (None, None)
        names = [each.strip() for text in kinds for each in text.split(",")]
        wanted = map(_kind, names) if names else [None]
        subjects = tuple(pattern(kind, node=node, namespace=namespace, name=name) for kind in wanted)
        told = [f"the pod {namespace}/{name}"] * (pod is not None) + [f"the node {node}"] * (node is not None)
        selection = " and ".join(told + [f"the kinds {', '.join(names)}"] * bool(names))
        moments = (moment_of(flag, text) if text else None for flag, text in (("--since", since), ("--until", until)))
        return cls(subjects, pod is not None, printable(selection), *moments)

    def wants(self, record: Record) -> bool:
        """A claim or a PodGroup can have a pod's name, and with that its subject."""
        event = record.event
        if self.of_pod and isinstance(event, Event) and not _names_a_pod(event):
            return False
        return len(self.subjects) == 1 or any(matches(subject, record.subject) for subject in self.subjects)

    def is_past(self, record: Record) -> bool:
        sequence, time_ms = self.until or END
        return (sequence is not None and record.sequence > sequence) or (
            time_ms is not None and record.time_ms > time_ms
        )


def run_events(
    file: Path | None, nats_url: str | None, search: Search, *, follow: bool, export: Path | None, as_json: bool
) -> None:
    if follow and (file or export or search.until):
        raise CommandError("--follow reads the bus without an end, so it takes no FILE, --until or --export")

    async def run() -> None:
        async with opened(file, nats_url) as source:
            after = await source.sequence_before(search.since) if search.since else 0
            if export:
                await _export(source, search, after, export)
            else:
                await _print(source, search, after, follow, as_json)

    asyncio.run(run())


async def _found(source: Source, search: Search, after: int, follow: bool = False) -> AsyncGenerator[Message]:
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


async def _print(source: Source, search: Search, after: int, follow: bool, as_json: bool) -> None:
    numbering, found = Numbering(source.id), False
    async with aclosing(_found(source, search, after, follow)) as messages:
        async for message in messages:
            record, found = message.record, True
            if as_json:
                say_json(encode_line(message))
            else:
                say(line_of(record, _MARKS.get(numbering.judge(record.origin), "") if record.origin else ""))
            if follow:
                sys.stdout.flush()
    if not (found or as_json):
        print("No event matches.", file=sys.stderr)


async def _export(source: Source, search: Search, after: int, path: Path) -> None:
    """Without a filter it begins at the checkpoint before `after`, so that it can be replayed."""
    selection = " and ".join(filter(None, (source.selection, search.selection)))
    if after >= (await source.span()).first and not selection:
        base = await base_for(source, after)
        after = base.manifest.sequence - 1 if base else 0
    with _replacing(path) as file:
        async with aclosing(_found(source, search, after)) as messages:
            count = await write_export(file, source.id, messages, selection)
    if str(path) != "-":
        print(printable(f"Wrote {counted(count, 'message')} to {path}"), file=sys.stderr)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """An export that fails leaves what was there before."""
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        draft = target.with_name(f".moorage-export-{os.getpid()}")
        try:
            with draft.open("xb") as file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CommandError(printable(f"cannot write {path}: {error.strerror}")) from None


def _names_a_pod(event: Event) -> bool:
    return isinstance(event, PodSeen) or bool(getattr(event, "pod", None))


def _pod_name(text: str) -> tuple[str, str]:
    namespace, _, name = text.rpartition("/")
    if not name or "/" in namespace:
        raise typer.BadParameter(f"{quote(text)} does not name a pod; write NAMESPACE/POD", param_hint="--pod")
    return namespace or "default", name


def _kind(text: str) -> type[Event] | Family:
    """As in a message or as in a subject: `PodPlaced` or `pod-placed`."""
    names = {name.lower(): name for name in _KINDS}
    if name := names.get(text.lower().replace("-", "")):
        return _KINDS[name]
    close = [names[each] for each in difflib.get_close_matches(text.lower(), names, 1)]
    advice = f"did you mean {close[0]}?" if close else f"some are {', '.join(list(_KINDS)[-6:])}, PodPlaced, PodBound"
    raise typer.BadParameter(f"{quote(text)} is no kind or family of event; {advice}", param_hint="--kind")
