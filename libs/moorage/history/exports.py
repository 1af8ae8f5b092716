"""Writes and reads exports: copies of the log in a file. An export is validated before use, and read as a stream."""

import asyncio
import codecs
import stat
from bisect import bisect_right
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from moorage.events.checkpoints import CheckpointWritten
from moorage.events.control import EpochStarted, PlannerStarted
from moorage.events.subjects import matches, pattern
from moorage.history import lines
from moorage.history.errors import HistoryError
from moorage.history.lines import End, Header, Line
from moorage.history.sources import Message, Source, Span
from moorage.model.values import printable, shorten

_LINES_PER_BOOKMARK = 1024
_YEARS = range(1970, 9999)
_BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError)
_INDEXED_SUBJECTS = tuple(
    pattern(kind).rstrip("*.") + "." for kind in (EpochStarted, PlannerStarted, CheckpointWritten)
)
"""The subject prefixes of epoch starts and checkpoints. Every query looks for these first, so they are indexed."""


async def write_export(file: BinaryIO, log: str, messages: AsyncIterable[Message], selection: str = "") -> int:
    """Writes messages to a file as an export, and returns their number."""
    file.write(msgspec.json.encode(Header(lines.FORMAT, lines.VERSION, log, selection)) + b"\n")
    count = 0
    async for message in messages:
        file.write(lines.encode_line(message, with_checksum=True))
        count += 1
    file.write(msgspec.json.encode(End(count)) + b"\n")
    return count


class _Position(NamedTuple):
    offset: int
    number: int
    """The line number."""


class _Bookmark(NamedTuple):
    """An entry of the sparse index by which a read seeks to a sequence or a time."""

    sequence: int
    time_ms: int
    place: _Position


class Export(Source):
    """An export as a source of history."""

    def __init__(self, path: Path, *, allow_changes: bool = False) -> None:
        """Validates the whole file. With `allow_changes`, a wrong checksum is noted in `changed` and not refused."""
        self.path = path
        self.changed = ""
        self._span = Span()
        self._bookmarks: list[_Bookmark] = []
        self._indexed: dict[str, list[_Position]] = {}
        self._allow_changes = allow_changes
        with self._open() as file:
            self._check(self._texts(file, _Position(0, 1)))

    async def span(self) -> Span:
        return self._span

    async def messages(self, subject: str | None = None, *, after: int = 0) -> AsyncGenerator[Message]:
        with self._open() as file:
            found: Iterator[Line]
            if subject and subject.startswith(_INDEXED_SUBJECTS):
                places = (place for key, ours in self._indexed.items() if matches(subject, key) for place in ours)
                found = (line for place in sorted(places) for line in self._lines(file, place, 1))
            else:
                found = self._lines_from(file, bisect_right(self._bookmarks, after, key=lambda each: each.sequence))
            for count, line in enumerate(found, 1):
                if line.sequence > after and (subject is None or matches(subject, line.subject)):
                    yield line.to_message()
                if count % _LINES_PER_BOOKMARK == 0:
                    await asyncio.sleep(0)  # lets in other tasks, and Ctrl-C

    async def last_by(self, time_ms: int) -> int:
        sequence = max(self._span.first - 1, 0)
        with self._open() as file:
            for line in self._lines_from(file, bisect_right(self._bookmarks, time_ms, key=lambda each: each.time_ms)):
                if line.time_ms > time_ms:
                    break
                sequence = line.sequence
        return sequence

    # Checking

    def _check(self, texts: Iterator[tuple[_Position, bytes]]) -> None:
        place, text = next(texts, (_Position(0, 1), b""))
        self._check_header(place, text)
        for count, (place, text) in enumerate(texts):
            try:
                line = lines.decode_line(text)
            except _BAD_JSON as error:
                self._check_end(place, text, count, error, next(texts, None))
                return
            self._check_line(place, line)
            if count % _LINES_PER_BOOKMARK == 0:
                self._bookmarks.append(_Bookmark(line.sequence, line.time_ms, place))
            if line.subject.startswith(_INDEXED_SUBJECTS):
                self._indexed.setdefault(line.subject, []).append(place)
        raise self._refusal(place, "the export is cut short: the line that marks its end is missing")

    def _check_header(self, place: _Position, text: bytes) -> None:
        try:
            header = msgspec.json.decode(text, type=Header)
        except _BAD_JSON:
            header = None
        if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise self._refusal(place, "it was saved as UTF-16; save it as UTF-8")
        if header is None or header.format != lines.FORMAT:
            what = "it does not begin as an export does" if text else "it is empty"
            raise self._refusal(place, f"{what}; make one with `moorage events --export FILE`")
        if header.version > lines.VERSION:
            raise self._refusal(place, f"its format is version {header.version}, which needs a later Moorage")
        self.id, self.selection = header.log, printable(header.selection)

    def _check_line(self, place: _Position, line: Line) -> None:
        span = self._span
        if line.sequence <= span.last:
            raise self._refusal(place, f"message {line.sequence} is out of order: it follows message {span.last}")
        if line.time.year not in _YEARS:
            raise self._refusal(place, f"its time is in the year {line.time.year}")
        if not (self.changed or line.is_intact):
            refusal = self._refusal(place, "the line does not match its checksum: it was damaged or edited")
            if not self._allow_changes:
                raise refusal
            self.changed = str(refusal)
        first, first_ms = (span.first, span.first_ms) if span.first else (line.sequence, line.time_ms)
        self._span = Span(first, line.sequence, first_ms, line.time_ms)

    def _check_end(
        self, place: _Position, text: bytes, count: int, error: Exception, following: tuple[_Position, bytes] | None
    ) -> None:
        """Checks a line that failed to decode as a message. It must be the end marker, and the last line."""
        try:
            end = msgspec.json.decode(text, type=End)
        except _BAD_JSON:
            what = "the line is damaged" if following else "the export is cut short, or its last line is damaged"
            raise self._refusal(place, f"{what}: {shorten(str(error), 200)}") from None
        if following:
            raise self._refusal(following[0], "there is more after the line that marks the export's end")
        if end.messages != count:
            raise self._refusal(place, f"the export was written with {end.messages} messages, but holds {count}")

    def _refusal(self, place: _Position, why: str) -> HistoryError:
        return HistoryError(printable(f"{self.path}:{place.number}: {why}"))

    # Reading

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        name = printable(str(self.path))
        try:
            status = self.path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise HistoryError(f"{name}: it is not a regular file, and an export is read more than once")
            if status.st_size > lines.LARGEST_FILE_BYTES:
                raise HistoryError(f"{name}: it is larger than {lines.LARGEST_FILE_BYTES >> 30} GiB")
            with self.path.open("rb") as file:
                yield file
        except OSError as error:
            raise HistoryError(f"{name}: it cannot be read: {error.strerror}") from None

    def _texts(self, file: BinaryIO, start: _Position) -> Iterator[tuple[_Position, bytes]]:
        """The file's lines from `start` on, with their positions. Blank ones are skipped."""
        offset, number = start
        file.seek(offset)
        while text := file.readline(lines.LONGEST_LINE_BYTES + 1):
            place = _Position(offset, number)
            offset, number = offset + len(text), number + 1
            if len(text) > lines.LONGEST_LINE_BYTES:
                raise self._refusal(place, f"the line is longer than {lines.LONGEST_LINE_BYTES >> 20} MiB")
            if lines.is_nested_deeper(text, lines.DEEPEST_NESTING):
                raise self._refusal(place, f"the line is nested deeper than {lines.DEEPEST_NESTING} levels")
            if text := text.removeprefix(codecs.BOM_UTF8).strip():
                yield place, text

    def _lines_from(self, file: BinaryIO, bookmarks_passed: int) -> Iterator[Line]:
        if self._bookmarks:
            yield from self._lines(file, self._bookmarks[max(bookmarks_passed - 1, 0)].place)

    def _lines(self, file: BinaryIO, start: _Position, most: int | None = None) -> Iterator[Line]:
        for count, (_, text) in enumerate(self._texts(file, start), 1):
            try:
                line = lines.decode_line(text)
            except _BAD_JSON:
                break
            yield line
            if line.sequence == self._span.last or count == most:
                return
        raise HistoryError(printable(f"{self.path}: it has changed while it was being read"))
