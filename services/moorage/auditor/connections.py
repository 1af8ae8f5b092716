"""Limits what HTTP clients can cost: the number of connections, and the time and request bytes of each."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, cast


class Limits(NamedTuple):
    connections: int = 64
    seconds: float = 60
    request_bytes: int = 64 * 1024


class Doorway:
    """A protocol factory that wraps another, and aborts the connections that exceed the limits."""

    def __init__(self, inner: Callable[[], asyncio.Protocol], limits: Limits) -> None:
        self.inner = inner
        self.limits = limits
        self.open: set[asyncio.Transport] = set()

    def __call__(self) -> asyncio.Protocol:
        return _Visit(self)

    def drop_all(self) -> None:
        for transport in list(self.open):
            transport.abort()


class _Visit(asyncio.Protocol):
    def __init__(self, doorway: Doorway) -> None:
        self._doorway = doorway
        self._inner = asyncio.Protocol()
        self._deadline: asyncio.TimerHandle | None = None
        self._received = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if len(self._doorway.open) >= self._doorway.limits.connections:
            self._transport.abort()
            return
        self._doorway.open.add(self._transport)
        self._deadline = asyncio.get_running_loop().call_later(self._doorway.limits.seconds, self._transport.abort)
        self._inner = self._doorway.inner()
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > self._doorway.limits.request_bytes:
            self._transport.abort()
        else:
            self._inner.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._doorway.open.discard(self._transport)
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
