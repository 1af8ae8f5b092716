"""NRI's two layers of framing: a multiplexer with two channels, and on each a stream of ttrpc frames."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

FROM_RUNTIME, TO_RUNTIME = 1, 2
"""The channels, by who makes the calls on them."""
REQUEST, RESPONSE = 1, 2

_CHUNK = struct.Struct(">II")
_FRAME = struct.Struct(">IIBB")
_LARGEST = 4 * 2**20


class Frame(NamedTuple):
    channel: int
    stream: int
    kind: int
    body: bytes

    def encode(self) -> bytes:
        frame = _FRAME.pack(len(self.body), self.stream, self.kind, 0) + self.body
        return _CHUNK.pack(self.channel, len(frame)) + frame


class Decoder:
    def __init__(self) -> None:
        self._unread = bytearray()
        self._channels: dict[int, bytearray] = defaultdict(bytearray)

    def feed(self, data: bytes) -> list[Frame]:
        """Takes in bytes, and returns the frames that are now complete.

        After a `ValueError` the stream cannot be resumed.
        """
        self._unread += data
        frames: list[Frame] = []
        while len(self._unread) >= _CHUNK.size:
            channel, size = _CHUNK.unpack_from(self._unread)
            if channel not in (FROM_RUNTIME, TO_RUNTIME) or size > _FRAME.size + _LARGEST:
                raise ValueError(f"a chunk of {size} bytes on channel {channel}")
            if len(self._unread) < (end := _CHUNK.size + size):
                break
            self._channels[channel] += self._unread[_CHUNK.size : end]
            del self._unread[:end]
            frames += self._frames(channel)
        return frames

    def _frames(self, channel: int) -> Iterator[Frame]:
        unread = self._channels[channel]
        while len(unread) >= _FRAME.size:
            size, stream, kind, _ = _FRAME.unpack_from(unread)
            if size > _LARGEST:
                raise ValueError(f"a frame of {size} bytes")
            if len(unread) < (end := _FRAME.size + size):
                return
            yield Frame(channel, stream, kind, bytes(unread[_FRAME.size : end]))
            del unread[:end]
