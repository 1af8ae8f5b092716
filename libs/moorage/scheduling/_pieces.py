"""Cuts a checkpoint's items into pieces, so that none grows with the size of a job, and joins them again."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple, fields, replace

from moorage.model.values import Value

T = TypeVar("T", bound=msgspec.Struct)

PIECE_LENGTH = 32

_encode = msgspec.json.Encoder(order="deterministic").encode


class Continued(Value, frozen=True, tag="Continued"):
    """In a checkpoint, further elements of a tuple or dict that is a field of the last item of another kind."""

    field: str
    elements: msgspec.Raw


def cut(item: T) -> Iterator[T | Continued]:
    """The item with its long tuples and dicts cut short, and then the rest of those."""
    long = {
        name: _slices(value)
        for name, value in zip(item.__struct_fields__, astuple(item), strict=True)
        if type(value) in (tuple, dict) and len(value) > PIECE_LENGTH
    }
    yield replace(item, **{name: next(slices) for name, slices in long.items()}) if long else item
    for name, slices in long.items():
        yield from (Continued(name, msgspec.Raw(_encode(each))) for each in slices)


def join(pieces: Iterable[T | Continued]) -> Iterator[T]:
    items: list[tuple[T, dict[str, list[msgspec.Raw]]]] = []
    for piece in pieces:
        if isinstance(piece, Continued):
            items[-1][1].setdefault(piece.field, []).append(piece.elements)
        else:
            items.append((piece, {}))
    for item, rest in items:
        yield replace(item, **{name: _whole(item, name, each) for name, each in rest.items()}) if rest else item


def _slices(value: tuple[Any, ...] | dict[str, Any]) -> Iterator[object]:
    elements = iter(sorted(value.items()) if isinstance(value, dict) else value)
    while piece := type(value)(islice(elements, PIECE_LENGTH)):
        yield piece


def _whole(item: msgspec.Struct, name: str, rest: list[msgspec.Raw]) -> object:
    kind = next(each.type for each in fields(item) if each.name == name)
    first = getattr(item, name)
    slices = [first, *map(msgspec.json.Decoder(kind).decode, rest)]
    return type(first)(chain.from_iterable(each.items() if isinstance(each, dict) else each for each in slices))
