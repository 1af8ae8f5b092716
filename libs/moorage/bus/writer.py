"""Appends events to the log, numbered if the writer is a leader."""

import asyncio
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from moorage.bus._parts import manifest_of, may_split, parts_of
from moorage.bus.errors import LogReplacedError, storing
from moorage.bus.headers import Traceparents, headers_of
from moorage.bus.log import Anchor, Log
from moorage.events.base import Event
from moorage.events.records import Origin, encode, encode_instead
from moorage.events.subjects import subject_of

_ACK_SECONDS = 5
_GUARD_SECONDS = 1
_PIPELINED = 500


class Appended(NamedTuple):
    """The log sequence and the writer's message number of the last event that was appended."""

    sequence: int
    number: int


class Writer:
    """Appends events under one writer name and epoch.

    After any error, nobody knows what was stored, so a leader must then start a new epoch with a new `Writer`.
    """

    def __init__(self, log: Log, name: str, epoch: int = 0) -> None:
        self.log = log
        self.name = name
        self.epoch = epoch
        self._number = 0
        self._anchor: Anchor | None = None
        self._lock = asyncio.Lock()

    async def append(self, *events: Event, traces: Sequence[Traceparents] = ()) -> Appended:
        """Appends the events, and returns once all are acknowledged.

        `traces` is empty, or has an entry for each event.
        """
        appended = Appended(0, 0)
        for start in range(0, len(events), _PIPELINED):
            appended = await self._append(events[start : start + _PIPELINED], traces[start : start + _PIPELINED])
        return appended

    async def guard(self) -> None:
        """Polls the log, and raises once it no longer holds what was appended.

        An idle writer would not notice otherwise.
        """
        while True:
            await asyncio.sleep(_GUARD_SECONDS)
            await self.log.verify(self._anchor)

    async def _append(self, events: tuple[Event, ...], traces: Sequence[Traceparents]) -> Appended:
        earlier = self._anchor.sequence if self._anchor else 0
        async with (
            storing("append to the log", self.log.client),
            asyncio.timeout(_ACK_SECONDS),
            self.log.outbox.batch() as batch,
        ):
            async with self._lock:
                for event, parents in zip_longest(events, traces):
                    data = encode(self._next_origin(), event)
                    if len(data) > self.log.client.max_payload and may_split(self.name):
                        self._number -= bool(self.epoch)  # the parts come first
                        data = await self._append_parts(event)
                    headers = headers_of(parents, self.log.client.max_payload - len(data)) if parents else None
                    await batch.add(subject_of(event, self.name), data, headers)
                number = self._number
            sequences = await batch.stored()
        if sequences[0] <= earlier:
            raise LogReplacedError(f"the log was deleted or rewound to before message {earlier}")
        if self._anchor is None or sequences[-1] > self._anchor.sequence:
            self._anchor = Anchor(sequences[-1], data)
        return Appended(sequences[-1], number)

    async def _append_parts(self, event: Event) -> bytes:
        """Appends the parts of a large event, and returns the message that is to stand for it."""
        parts = parts_of(event, self.log.client.max_payload)
        async with self.log.outbox.batch() as batch:
            for part in parts:
                await batch.add(subject_of(part, self.name), encode(self._next_origin(), part), None)
            sequences = await batch.stored()
        return encode_instead(self._next_origin(), event, manifest_of(parts, sequences))

    def _next_origin(self) -> Origin:
        self._number += bool(self.epoch)
        return Origin(self.log.id, self.name, self.epoch, self._number)
