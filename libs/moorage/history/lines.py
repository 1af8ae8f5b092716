"""The format of an export: JSON Lines, with a header, one line for each message, and a line that marks the end."""

import base64
import re
import zlib
from datetime import datetime
from itertools import accumulate
from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from moorage.events.records import Record, decode
from moorage.history.moments import format_time, to_milliseconds
from moorage.history.sources import Message

FORMAT = "moorage-export"
VERSION = 1

LARGEST_FILE_BYTES = 64 * 2**30
LONGEST_LINE_BYTES = 16 * 2**20
DEEPEST_NESTING = 64

_ESCAPES = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


class Header(msgspec.Struct, omit_defaults=True):
    """The first line of an export."""

    format: str
    version: int
    log: str
    selection: str = ""


class End(msgspec.Struct):
    """The last line of an export, with the number of messages before it."""

    messages: int


class Line(msgspec.Struct, gc=False):
    """One message of an export."""

    sequence: Annotated[int, Meta(ge=1)]
    time: Annotated[datetime, Meta(tz=True)]
    subject: str
    message: Raw = Raw()
    base64: bytes = b""
    """The message's bytes, in place of `message` if they are not one line of JSON."""
    crc32: int | None = None

    @property
    def time_ms(self) -> int:
        return to_milliseconds(self.time)

    @property
    def data(self) -> bytes:
        return bytes(self.message) or self.base64

    @property
    def is_intact(self) -> bool:
        return self.crc32 in (None, _checksum(self.sequence, self.time_ms, self.subject, self.data))

    def to_message(self) -> Message:
        data = self.data
        return Message(decode(self.sequence, self.time_ms, self.subject, data), data)


decode_line = msgspec.json.Decoder(Line).decode


def encode_line(message: Message, *, with_checksum: bool = False) -> bytes:
    record, data = message
    line: dict[str, object] = {
        "sequence": record.sequence,
        "time": format_time(record.time_ms),
        "subject": record.subject,
    }
    line |= {"message": Raw(data)} if _fits_in_a_line(record, data) else {"base64": base64.b64encode(data).decode()}
    if with_checksum:
        line["crc32"] = _checksum(record.sequence, record.time_ms, record.subject, data)
    return msgspec.json.encode(line) + b"\n"


def is_nested_deeper(data: bytes, limit: int) -> bool:
    if data.count(b"{") + data.count(b"[") <= limit:
        return False
    outside_strings = b"".join(_ESCAPES.sub(b"", data).translate(None, _NOT_STRUCTURE).split(b'"')[::2])
    return max(accumulate(map(_DEPTH_CHANGE.__getitem__, outside_strings)), default=0) > limit


def _fits_in_a_line(record: Record, data: bytes) -> bool:
    """Whether a message can be embedded as JSON. A publisher can put any bytes on the log; those go in as base64."""
    if record.origin is None or b"\n" in data or b"\r" in data or data != data.strip():
        return False
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return not is_nested_deeper(data, DEEPEST_NESTING - 1)


def _checksum(sequence: int, time_ms: int, subject: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(f"{sequence} {time_ms} {subject} ".encode()))
