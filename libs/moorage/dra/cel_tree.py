"""A parsed CEL expression. The library shows it only as a serialized `cel.expr.ParsedExpr`, hence the protobuf."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

_TYPE_URL = b"type.googleapis.com/cel.expr.ParsedExpr"


class Kind(IntEnum):
    """By field number. An entry of a map is a message of its own."""

    ENTRY = 0
    CONSTANT = 3
    NAME = 4
    SELECT = 5
    CALL = 6
    LIST = 7
    MAP = 8
    LOOP = 9


_NAME_FIELD = {Kind.CONSTANT: 6, Kind.NAME: 1, Kind.SELECT: 2, Kind.CALL: 2, Kind.LOOP: 3}
_PART_FIELDS = {
    Kind.ENTRY: (3, 4),
    Kind.SELECT: (1,),
    Kind.CALL: (1, 3),
    Kind.LIST: (1,),
    Kind.MAP: (2,),
    Kind.LOOP: (2, 4, 5, 6, 7),
}

Field = tuple[int, int, bytes]
"""Number, wire type and content."""


class Node(NamedTuple):
    kind: Kind
    name: str | None
    """Of the variable, field, function or a loop's accumulator; or a string constant."""
    parts: tuple["Node", ...]
    """A receiver comes first. A loop, which `cel.bind` also is, has range, initial value, condition, step, result."""
    part_fields: tuple[int, ...]
    rest: tuple[Field, ...]

    @property
    def is_presence_test(self) -> bool:
        return self.kind is Kind.SELECT and bool(self.rest)

    @property
    def loop_variables(self) -> list[str]:
        return [content.decode() for _, _, content in self.rest]

    @property
    def integer(self) -> int | None:
        """A negative one reads as a huge one."""
        is_integer = self.kind is Kind.CONSTANT and self.rest and self.rest[0][0] == 3
        return _read_varint(self.rest[0][2], 0)[0] if is_integer else None


def decode(serialized: bytes) -> Node:
    return _decode_expression(_field(_field(serialized, 2), 2))


def encode(tree: Node) -> bytes:
    return _delimited(1, _TYPE_URL) + _delimited(2, _delimited(2, _encode(tree, {})))


def _decode_expression(data: bytes) -> Node:
    return next(_decode(Kind(number), content) for number, _, content in _fields(data) if number >= Kind.CONSTANT)


def _decode(kind: Kind, data: bytes) -> Node:
    name, parts, part_fields, rest = None, [], [], []
    for number, wire_type, content in _fields(data):
        if number == _NAME_FIELD.get(kind):
            name = content.decode()
        elif number in _PART_FIELDS.get(kind, ()):
            parts.append(_decode(Kind.ENTRY, content) if kind is Kind.MAP else _decode_expression(content))
            part_fields.append(number)
        elif (kind, number) != (Kind.ENTRY, 1):
            rest.append((number, wire_type, content))
    return Node(kind, name, tuple(parts), tuple(part_fields), tuple(rest))


def _encode(node: Node, done: dict[int, bytes]) -> bytes:
    """Rewritten trees share most of their branches. Nodes get no ids, which only the type checker needs."""
    if id(node) in done:
        return done[id(node)]
    pieces = [] if node.name is None else [_delimited(_NAME_FIELD[node.kind], node.name.encode())]
    pieces += [
        _delimited(number, _encode(part, done)) for number, part in zip(node.part_fields, node.parts, strict=True)
    ]
    for number, wire_type, content in node.rest:
        pieces.append(_delimited(number, content) if wire_type == 2 else _varint(number << 3 | wire_type) + content)
    done[id(node)] = b"".join(pieces) if node.kind is Kind.ENTRY else _delimited(node.kind, b"".join(pieces))
    return done[id(node)]


def _field(data: bytes, wanted: int) -> bytes:
    return next(content for number, _, content in _fields(data) if number == wanted)


def _fields(data: bytes) -> Iterator[Field]:
    end = 0
    while end < len(data):
        key, start = _read_varint(data, end)
        if key & 7 == 0:
            _, end = _read_varint(data, start)
        elif key & 7 == 2:
            length, start = _read_varint(data, start)
            end = start + length
        else:
            end = start + 8  # a double
        yield key >> 3, key & 7, data[start:end]


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] & 0x80:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | data[position] << shift, position + 1


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _delimited(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content
