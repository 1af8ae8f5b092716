"""`moorage events`: searches, follows and exports the log."""

import asyncio
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import BinaryIO

import typer

from moorage.cli._render.wording import counted, line_of, say, say_json
from moorage.cli.commands._handlers.log_source import moment_of, opened
from moorage.events.control import HeartbeatSent
from moorage.events.numbering import Numbering, Verdict
from moorage.history._search import Search, export_matching, matching, search_for
from moorage.history.lines import encode_line
from moorage.history.sources import Source
from moorage.model._errors import MoorageError
from moorage.model.values import InvalidValueError, printable, quote

_MARKS = {Verdict.VOID: "(void)", Verdict.REPEAT: "(repeat)"}


def parse_search(
    pod: str | None, node: str | None, kinds: Iterable[str], since: str | None, until: str | None
) -> Search:
    """The search that the flags describe. A value that cannot be used is reported as a fault of its flag."""
    namespace, _, name = (pod or "").rpartition("/")
    if pod is not None and (not name or "/" in namespace):
        raise typer.BadParameter(f"{quote(pod)} does not name a pod; write NAMESPACE/POD", param_hint="--pod")
    names = [each.strip() for text in kinds for each in text.split(",")]
    first, last = (moment_of(flag, text) if text else None for flag, text in (("--since", since), ("--until", until)))
    try:
        return search_for((namespace or "default", name) if name else None, node, names, first, last)
    except InvalidValueError as error:
        raise typer.BadParameter(str(error), param_hint="--kind") from None


def run_events(
    file: Path | None, nats_url: str | None, search: Search, *, follow: bool, export: Path | None, as_json: bool
) -> None:
    if follow and (file or export or search.until):
        raise MoorageError("--follow reads the bus without an end, so it takes no FILE, --until or --export")

    async def run() -> None:
        async with opened(file, nats_url) as source:
            if export:
                await _export(source, search, export)
            else:
                await _print(source, search, follow, as_json)

    asyncio.run(run())


async def _print(source: Source, search: Search, follow: bool, as_json: bool) -> None:
    numbering, found = Numbering(source.id), False
    async with aclosing(matching(source, search, follow=follow)) as messages:
        async for message in messages:
            if isinstance(message.record.event, HeartbeatSent) and not (as_json or search.selection):
                continue
            record, found = message.record, True
            if as_json:
                say_json(encode_line(message))
            else:
                say(line_of(record, _MARKS.get(numbering.judge(record.origin), "") if record.origin else ""))
            if follow:
                sys.stdout.flush()
    if not (found or as_json):
        print("No event matches.", file=sys.stderr)


async def _export(source: Source, search: Search, path: Path) -> None:
    with _replacing(path) as file:
        count = await export_matching(source, search, file)
    if str(path) != "-":
        print(printable(f"Wrote {counted(count, 'message')} to {path}"), file=sys.stderr)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that replaces `path` only on success, so that a failed export leaves the old file."""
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
        raise MoorageError(printable(f"cannot write {path}: {error.strerror}")) from None
