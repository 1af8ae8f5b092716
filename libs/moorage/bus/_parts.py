"""Carries an event that is larger than NATS's `max_payload`.

The writer appends the event's JSON as `PartWritten` messages, and then, under the event's own subject, a manifest that
names them. A reader fetches the parts when it meets the manifest. So it needs no state, can start at any sequence or
filter by subject, and sees the event whole at one sequence.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from moorage.bus.errors import attempting
from moorage.bus.pulling import Delivery
from moorage.events.base import WATCHER, Event, is_planner
from moorage.events.control import PartWritten
from moorage.events.records import Record, Undecodable, Unknown, decode, encode_event

_MOST_PARTS = 4096


class EventInParts(msgspec.Struct, tag_field="kind", tag=True):
    """The manifest that stands in an envelope for the event: the sequences of its parts, and its hash."""

    parts: Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(max_length=_MOST_PARTS)]
    sha256: str


def may_split(writer: str) -> bool:
    """Only facts, decisions and checkpoints can be large, and no other writer may make readers fetch messages."""
    return writer == WATCHER or is_planner(writer)


def parts_of(event: Event, max_payload: int) -> list[PartWritten]:
    """A part takes a quarter of a message, since it is in base64, and twice so when it is fetched."""
    data, size = encode_event(event), max_payload // 4
    return [PartWritten(data[start : start + size]) for start in range(0, len(data), size)]


def manifest_of(parts: Sequence[PartWritten], sequences: list[int]) -> bytes:
    return encode_event(EventInParts(sequences, hashlib.sha256(b"".join(each.data for each in parts)).hexdigest()))


def is_manifest(record: Record) -> bool:
    return isinstance(record.event, Unknown) and record.event.kind == EventInParts.__name__


async def joined(jetstream: JetStreamContext, stream: str, record: Record, data: bytes) -> tuple[Record, bytes]:
    """The record and message that a manifest stands for. The event is `Undecodable` if a part is lost or altered."""
    if not (record.origin and may_split(record.origin.writer)):
        return record._replace(event=Undecodable("its writer may not send an event in parts")), data
    try:
        envelope = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        manifest = msgspec.json.decode(envelope["event"], type=EventInParts)
    except msgspec.DecodeError as error:
        return record._replace(event=Undecodable(f"{EventInParts.__name__}: {error}")), data
    event = b"".join([await _fetch(jetstream, stream, sequence) for sequence in manifest.parts])
    if hashlib.sha256(event).hexdigest() != manifest.sha256:
        return record._replace(event=Undecodable("a part of it is missing or altered")), data
    data = encode_event(envelope | {"event": msgspec.Raw(event)})
    return decode(record.sequence, record.time_ms, record.subject, data), data


async def whole(jetstream: JetStreamContext, stream: str, delivery: Delivery) -> Delivery:
    """The delivery as if the event had fitted in one message."""
    if not is_manifest(delivery.record):
        return delivery
    record, data = await joined(jetstream, stream, delivery.record, delivery.message.data)
    return Delivery(replace(delivery.message, data=data), delivery.number, record)


async def _fetch(jetstream: JetStreamContext, stream: str, sequence: int) -> bytes:
    with attempting("read the log"):
        try:
            found = await jetstream.get_msg(stream, sequence)
        except NotFoundError:
            return b""
    part = decode(sequence, 0, found.subject or "", found.data or b"").event
    return part.data if isinstance(part, PartWritten) else b""
