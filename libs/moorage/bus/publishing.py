"""Publishes many messages at once and gathers JetStream's answers.

nats-py's `publish_async` gives each message a random token, a future and a parsed dataclass, which costs more than
all the rest of an append.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.errors import APIError, NoStreamResponseError


class _Refusal(msgspec.Struct):
    description: str = ""


class _Answer(msgspec.Struct, gc=False):
    seq: int = 0
    error: _Refusal | None = None


_decode = msgspec.json.Decoder(_Answer).decode


class Batch:
    """Messages that are published together, and JetStream's acknowledgements of them."""

    def __init__(self, client: Client, reply_stem: str) -> None:
        self._client = client
        self._reply_stem = reply_stem
        self._sent = 0
        self._sequences: dict[int, int] = {}
        self._failure: Exception | None = None
        self._settled = asyncio.Event()

    async def add(self, subject: str, data: bytes, headers: dict[str, str] | None) -> None:
        self._sent += 1
        await self._client.publish(subject, data, f"{self._reply_stem}-{self._sent - 1}", headers)

    async def stored(self) -> list[int]:
        """Waits for every acknowledgement, and returns each message's sequence. It has no timeout of its own."""
        while not self._failure and len(self._sequences) < self._sent:
            self._settled.clear()
            await self._settled.wait()
        if self._failure:
            raise self._failure
        return [self._sequences[index] for index in range(self._sent)]

    def hear(self, index: int, data: bytes) -> None:
        try:
            self._sequences[index] = _sequence_in(data)
        except (APIError, NoStreamResponseError) as error:
            self._failure = self._failure or error
        if self._failure or len(self._sequences) == self._sent:
            self._settled.set()


def _sequence_in(data: bytes) -> int:
    if not data:  # the server's "no responders" status
        raise NoStreamResponseError
    try:
        answer = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        answer = _Answer()
    if answer.error or not answer.seq:
        raise APIError(description=answer.error.description if answer.error else "the answer is not JetStream's")
    return answer.seq


class Outbox:
    """Opens batches on one connection, and routes JetStream's replies to them through one subscription."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._inbox = client.new_inbox()
        self._subscribing = asyncio.Lock()
        self._subscribed = False
        self._numbers = itertools.count()
        self._open: dict[str, Batch] = {}

    @asynccontextmanager
    async def batch(self) -> AsyncIterator[Batch]:
        if not self._subscribed:
            await self._subscribe()
        stem = f"{self._inbox}.{next(self._numbers)}"
        self._open[stem] = Batch(self._client, stem)
        try:
            yield self._open[stem]
        finally:
            del self._open[stem]

    async def _subscribe(self) -> None:
        async with self._subscribing:
            if not self._subscribed:
                await self._client.subscribe(f"{self._inbox}.*", cb=self._receive)
                self._subscribed = True

    async def _receive(self, message: Msg) -> None:
        stem, _, index = message.subject.rpartition("-")
        if batch := self._open.get(stem):
            batch.hear(int(index), message.data)
