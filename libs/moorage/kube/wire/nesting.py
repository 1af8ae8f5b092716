"""Decodes JSON that the API server accepts but that is nested too deeply for Python. Any user can store such JSON."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

DEEPEST = 200
_TOKENS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')


def decoder(kind: type[T]) -> Callable[[bytes | Raw], T]:
    decode = msgspec.json.Decoder(kind).decode

    def decode_any_depth(data: bytes | Raw) -> T:
        try:
            return decode(data)
        except RecursionError:
            return decode(pruned(bytes(data)))

    return decode_any_depth


def pruned(data: bytes) -> bytes:
    """The JSON with null in place of whatever is nested more than `DEEPEST` levels deep."""
    kept, start, depth = [], 0, 0
    for token in _TOKENS.finditer(data):
        if token[1]:
            depth += 1
            if depth == DEEPEST + 1:
                kept.append(data[start : token.start()] + b"null")
                start = len(data)
        elif token[2]:
            if depth == DEEPEST + 1:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
