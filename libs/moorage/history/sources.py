"""Where history is read from: the bus, or an export. Both stream, and neither is ever written to."""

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
    record: Record
    data: bytes
    """As it was published, with the kinds and fields that this version does not know."""


class Source(ABC):
    id: str
    """The log's."""
    selection: str = ""
    """What was searched for, if it holds only some of the messages in its span."""

    @abstractmethod
    async def span(self) -> Span: ...

    @abstractmethod
    def messages(self, subject: str | None = None, *, after: int = 0) -> AsyncGenerator[Message]:
        """In order, void and repeated ones included. `subject` is from `subjects.pattern`."""

    @abstractmethod
    async def last_by(self, time_ms: int) -> int:
        """The sequence of the last message stored by then. It is less than the span's first if there is none."""

    async def sequence_at(self, moment: Moment) -> int:
        if moment.time_ms is not None:
            return await self.last_by(moment.time_ms)
        return (await self.span()).last if moment.sequence is None else moment.sequence

    async def sequence_before(self, moment: Moment) -> int:
        """The `after` with which a read begins at that moment."""
        if moment.time_ms is not None:
            return await self.last_by(moment.time_ms - 1)
        return await self.sequence_at(END) if moment.sequence is None else max(moment.sequence - 1, 0)

    async def read(
        self, subject: str | None = None, *, after: int = 0, until: int | None = None
    ) -> AsyncGenerator[Record]:
        """Up to and including `until`. Close it with `aclosing` if you may stop early."""
        if until is not None and until <= after:
            return
        async with aclosing(self.messages(subject, after=after)) as messages:
            async for record, _ in messages:
                if until is not None and record.sequence > until:
                    return
                yield record

    async def between(self, subject: str | None, since: Moment, until: Moment = END) -> AsyncGenerator[Record]:
        """Both ends are included."""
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
        """The sequence and time of that message, or of the next that is left. Not every nats-py tells the time."""
        request = msgspec.json.encode({"seq": max(sequence, 1), "next_by_subj": LOG_SUBJECTS})
        with attempting("read the log"):
            reply = await self.log.client.request(f"$JS.API.STREAM.MSG.GET.{STREAM}", request, _ANSWER_SECONDS)
        answer = msgspec.json.decode(reply.data, type=_Answer)
        if answer.message:
            return answer.message.seq, parse_moment(answer.message.time).time_ms or 0
        if answer.error.err_code != _NO_MESSAGE:
            raise BusError(f"cannot read the log: {answer.error.description}")
        return None
