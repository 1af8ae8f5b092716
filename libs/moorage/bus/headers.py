"""Trace context in a message's headers. It stays out of the event, so it can change no decision and no replay."""

import re
from collections.abc import Mapping

Traceparents = tuple[str, ...]
"""A W3C `traceparent` for each traced pod that a message is about."""

TRACEPARENT = "traceparent"
FURTHER = "moorage-traceparents"
"""The header that lists the trace parents after the first, with commas.

W3C allows one parent, and a message can be about many pods.
"""

_MOST = 256
_FRAMING_BYTES = 64
_VALID = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def headers_of(parents: Traceparents, room_bytes: int) -> dict[str, str] | None:
    """The headers that carry these trace parents, or None if they do not fit in `room_bytes`.

    Headers count against the largest message, and a trace must never keep an event from being sent.
    """
    if not parents:
        return None
    headers = {TRACEPARENT: parents[0]} | ({FURTHER: ",".join(parents[1:_MOST])} if parents[1:] else {})
    return headers if sum(map(len, headers.values())) + _FRAMING_BYTES <= room_bytes else None


def traceparents_in(headers: Mapping[str, str] | None) -> Traceparents:
    if not headers:
        return ()
    named = [headers.get(TRACEPARENT, ""), *headers.get(FURTHER, "").split(",", _MOST)]
    return tuple(each for each in named if _VALID.fullmatch(each))
