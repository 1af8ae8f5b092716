"""Netlink's framing: messages, and the type-length-value attributes in them."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_ATTRIBUTE = struct.Struct("=HH")
_MESSAGE = struct.Struct("=IHHII")
_NESTED = 0x8000
_TYPE_BITS = 0x3FFF


class Message(NamedTuple):
    kind: int
    flags: int
    sequence: int
    body: bytes

    def encode(self) -> bytes:
        return _padded(
            _MESSAGE.pack(_MESSAGE.size + len(self.body), self.kind, self.flags, self.sequence, 0) + self.body
        )


def attribute(kind: int, value: bytes | str | int) -> bytes:
    """Encodes one attribute. An integer is 32 bits in network order, and a string ends in a zero."""
    if isinstance(value, int):
        value = value.to_bytes(4, "big", signed=value < 0)
    elif isinstance(value, str):
        value = value.encode(errors="surrogateescape") + b"\0"
    return _padded(_ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(attributes))


def attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The type and value of each attribute in `data`. Raises `ValueError` if it is malformed."""
    for (_, kind), value in _frames(data, _ATTRIBUTE):
        yield kind & _TYPE_BITS, value


def find(data: bytes, *path: int) -> bytes:
    """The value at a path of attribute types, each nested in the one before. Empty if there is none."""
    for wanted in path:
        data = next((value for kind, value in attributes(data) if kind == wanted), b"")
    return data


def text(value: bytes) -> str:
    return value.removesuffix(b"\0").decode(errors="surrogateescape")


def messages(data: bytes) -> Iterator[Message]:
    """The netlink messages in `data`. Raises `ValueError` if it is malformed."""
    for (_, kind, flags, sequence, _), body in _frames(data, _MESSAGE):
        yield Message(kind, flags, sequence, body)


def _frames(data: bytes, header: struct.Struct) -> Iterator[tuple[tuple[int, ...], bytes]]:
    start = 0
    while start < len(data):
        fields = header.unpack_from(data, start) if start + header.size <= len(data) else (0,)
        if not header.size <= fields[0] <= len(data) - start:
            raise ValueError(f"the netlink frame at byte {start} has an impossible length")
        yield fields, data[start + header.size : start + fields[0]]
        start += fields[0] + -fields[0] % 4


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
