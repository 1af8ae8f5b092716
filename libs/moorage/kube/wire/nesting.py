"""Decodes JSON that the API server stores for any user, but msgspec refuses: deep nesting, and lone surrogates."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

DEEPEST = 200
_TOKENS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')
_ESCAPES = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)


def decoder(kind: type[T]) -> Callable[[bytes | Raw], T]:
    decode = msgspec.json.Decoder(kind).decode

    def decode_any(data: bytes | Raw) -> T:
        try:
            return decode(data)
        except RecursionError:
            return decode_any(pruned(bytes(data)))
        except msgspec.DecodeError:
            if (mended := _ESCAPES.sub(_without_lone_surrogate, whole := bytes(data))) == whole:
                raise
            return decode_any(mended)

    return decode_any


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


def _without_lone_surrogate(escape: re.Match[bytes]) -> bytes:
    return rb"\ufffd" if escape[1] else escape[0]
