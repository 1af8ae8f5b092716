"""The sources of history: the log on NATS, or an export. Both are read as streams, and never written to."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

import msgspec

from moorage.bus.errors import BusError, attempting
from moorage.bus.log import STREAM, Log
from moorage.events.records import Record
from moorage.events.subjects import LOG_SUBJECTS
from moorage.history.moments import END, Moment, parse_moment

_ANSWER_SECONDS = 5
_NO_MESSAGE = 10037


class Span(NamedTuple):
    """The first and the last message that a source holds. All zeros if it has none."""

    first: int = 0
    last: int = 0
    first_ms: int = 0
    last_ms: int = 0


class Message(NamedTuple):
    """A decoded record with its original bytes."""

    record: Record
    data: bytes
    """The message as it was published, with any kinds and fields that this version does not know."""


class Source(ABC):
    """A sequence of the log's messages that can be searched by subject, sequence and time."""

    id: str
    """The id of the log."""
    selection: str = ""
    """The filter, in words, if the source is an export of only some of the messages."""

    @abstractmethod
    async def span(self) -> Span: ...

    @abstractmethod
    def messages(self, subject: str | None = None, *, after: int = 0) -> AsyncGenerator[Message]:
        """The messages after a sequence, including void and repeated ones. `subjects.pattern` builds `subject`."""

    @abstractmethod
    async def last_by(self, time_ms: int) -> int:
        """The sequence of the last message stored by a time. If there is none, a number below the span's first."""

    async def sequence_at(self, moment: Moment) -> int:
        if moment.time_ms is not None:
            return await self.last_by(moment.time_ms)
        return (await self.span()).last if moment.sequence is None else moment.sequence

    async def sequence_before(self, moment: Moment) -> int:
        """The value of `after` with which a read begins at a moment."""
        if moment.time_ms is not None:
            return await self.last_by(moment.time_ms - 1)
        return await self.sequence_at(END) if moment.sequence is None else max(moment.sequence - 1, 0)

    async def read(
        self, subject: str | None = None, *, after: int = 0, until: int | None = None
    ) -> AsyncGenerator[Record]:
        """The records up to and including `until`. Wrap the call in `aclosing` if you may stop early."""
        if until is not None and until <= after:
            return
        async with aclosing(self.messages(subject, after=after)) as messages:
            async for record, _ in messages:
                if until is not None and record.sequence > until:
                    return
                yield record

    async def between(self, subject: str | None, since: Moment, until: Moment = END) -> AsyncGenerator[Record]:
        """The records from one moment to another, both included."""
        after, last = await self.sequence_before(since), await self.sequence_at(until)
        async with aclosing(self.read(subject or LOG_SUBJECTS, after=after, until=last)) as records:
            async for record in records:
                yield record


class _Stored(msgspec.Struct):
    seq: int
    time: str


class _Refusal(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Answer(msgspec.Struct):
    message: _Stored | None = None
    error: _Refusal = msgspec.field(default_factory=_Refusal)


class BusSource(Source):
    """The live log on NATS as a source of history."""

    def __init__(self, log: Log) -> None:
        self.id = log.id
        self.log = log

    async def span(self) -> Span:
        state = await self.log.verify()
        first, last = await self._next_from(state.first_seq), await self._next_from(state.last_seq)
        return Span(first[0], last[0], first[1], last[1]) if first and last else Span()

    async def messages(
        self, subject: str | None = None, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Message]:
        async with aclosing(self.log.deliveries(subject, after, follow=follow)) as batches:
            async for batch in batches:
                for delivery in batch:
                    yield Message(delivery.record, delivery.message.data)

    async def last_by(self, time_ms: int) -> int:
        state = await self.log.verify()
        low, high = max(state.first_seq - 1, 0), state.last_seq
        while low < high:
            middle = (low + high + 1) // 2
            found = await self._next_from(middle)
            low, high = (middle, high) if found and found[1] <= time_ms else (low, middle - 1)
        return low

    async def _next_from(self, sequence: int) -> tuple[int, int] | None:
        """The sequence and time of the first message at or after a sequence. Not every nats-py reports the time."""
        request = msgspec.json.encode({"seq": max(sequence, 1), "next_by_subj": LOG_SUBJECTS})
        with attempting("read the log"):
            reply = await self.log.client.request(f"$JS.API.STREAM.MSG.GET.{STREAM}", request, _ANSWER_SECONDS)
        answer = msgspec.json.decode(reply.data, type=_Answer)
        if answer.message:
            return answer.message.seq, parse_moment(answer.message.time).time_ms or 0
        if answer.error.err_code != _NO_MESSAGE:
            raise BusError(f"cannot read the log: {answer.error.description}")
        return None
