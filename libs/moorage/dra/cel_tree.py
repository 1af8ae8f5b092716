"""A parsed CEL expression. The library shows it only as a serialized `cel.expr.ParsedExpr`, hence the protobuf."""

from enum import IntEnum
from typing import NamedTuple

from moorage.model.protobuf import Field, delimited, field, fields, joined, read_varint

_TYPE_URL = b"type.googleapis.com/cel.expr.ParsedExpr"


class Kind(IntEnum):
    """The kind of an expression node, numbered as its protobuf field.

    `ENTRY`, a map's entry, is a message of its own.
    """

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


class Node(NamedTuple):
    """One node of an expression. `rest` keeps its other protobuf fields, so that it can be encoded again."""

    kind: Kind
    name: str | None
    """The name of the variable, field, function or loop accumulator; or the value of a string constant."""
    parts: tuple["Node", ...]
    """The child nodes.

    A call's receiver comes first. A loop, which `cel.bind` also is, has range, initial value, condition, step and
    result.
    """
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
        """The value of an integer constant, or None for any other node. A negative value reads as a huge one."""
        is_integer = self.kind is Kind.CONSTANT and self.rest and self.rest[0][0] == 3
        return read_varint(self.rest[0][2], 0)[0] if is_integer else None


def decode(serialized: bytes) -> Node:
    return _decode_expression(field(field(serialized, 2), 2))


def encode(tree: Node) -> bytes:
    return delimited(1, _TYPE_URL) + delimited(2, delimited(2, _encode(tree, {})))


def _decode_expression(data: bytes) -> Node:
    return next(_decode(Kind(number), content) for number, _, content in fields(data) if number >= Kind.CONSTANT)


def _decode(kind: Kind, data: bytes) -> Node:
    name, parts, part_fields, rest = None, [], [], []
    for number, wire_type, content in fields(data):
        if number == _NAME_FIELD.get(kind):
            name = content.decode()
        elif number in _PART_FIELDS.get(kind, ()):
            parts.append(_decode(Kind.ENTRY, content) if kind is Kind.MAP else _decode_expression(content))
            part_fields.append(number)
        elif (kind, number) != (Kind.ENTRY, 1):
            rest.append((number, wire_type, content))
    return Node(kind, name, tuple(parts), tuple(part_fields), tuple(rest))


def _encode(node: Node, done: dict[int, bytes]) -> bytes:
    """Serializes a node.

    `done` caches the results, since rewritten trees share most of their branches. Nodes get no ids, which only the type
    checker needs.
    """
    if id(node) in done:
        return done[id(node)]
    pieces = [] if node.name is None else [delimited(_NAME_FIELD[node.kind], node.name.encode())]
    pieces += [
        delimited(number, _encode(part, done)) for number, part in zip(node.part_fields, node.parts, strict=True)
    ]
    pieces.append(joined(node.rest))
    done[id(node)] = b"".join(pieces) if node.kind is Kind.ENTRY else delimited(node.kind, b"".join(pieces))
    return done[id(node)]
