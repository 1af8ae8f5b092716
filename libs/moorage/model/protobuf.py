"""Protobuf's wire format, for reading or changing a few fields of a message without its schema."""

from collections.abc import Iterable, Iterator

Field = tuple[int, int, bytes]
"""A field of a message: its number, wire type and content."""

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def fields(message: bytes) -> Iterator[Field]:
    """The message's fields, in order. Raises `ValueError` if the bytes are not a protobuf message."""
    end = 0
    while end < len(message):
        key, start = read_varint(message, end)
        if key & 7 == _VARINT:
            _, end = read_varint(message, start)
        elif key & 7 == _DELIMITED:
            length, start = read_varint(message, start)
            end = start + length
        else:
            end = start + _FIXED_SIZES.get(key & 7, len(message))
        if end > len(message):
            raise ValueError("a field runs past the end of its message")
        yield key >> 3, key & 7, message[start:end]


def field(message: bytes, wanted: int) -> bytes:
    """The content of the first field with that number. Empty if there is none."""
    return next((content for number, _, content in fields(message) if number == wanted), b"")


def repeated(message: bytes, wanted: int) -> Iterator[bytes]:
    return (content for number, _, content in fields(message) if number == wanted)


def integer(message: bytes, wanted: int) -> int:
    return read_varint(content, 0)[0] if (content := field(message, wanted)) else 0


def numeric(number: int, value: int) -> bytes:
    return _varint(number << 3 | _VARINT) + _varint(value % 2**64)


def joined(parts: Iterable[Field]) -> bytes:
    return b"".join(
        delimited(number, content) if kind == _DELIMITED else _varint(number << 3 | kind) + content
        for number, kind, content in parts
    )


def delimited(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(len(content)) + content


def read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The varint at `start`, and the offset just past it."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("a number does not end")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
