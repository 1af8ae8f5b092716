"""One connection to the runtime: it answers the runtime's calls in order, and makes its own beside them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import count

from moorage.enforcer.nri import messages
from moorage.enforcer.nri.frames import FROM_RUNTIME, REQUEST, RESPONSE, TO_RUNTIME, Decoder, Frame

logger = logging.getLogger("moorage.enforcer")

Handler = Callable[[str, bytes], Awaitable[bytes]]

_CALL_SECONDS = 30


class NriError(Exception):
    pass


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handle: Handler) -> None:
        self._reader, self._writer, self._handle = reader, writer, handle
        self._streams = count(1, 2)
        self._waiting: dict[int, asyncio.Future[bytes]] = {}

    async def serve(self) -> None:
        """Handles the runtime's calls and replies until the connection ends, then raises `NriError` or `OSError`."""
        decoder = Decoder()
        while data := await self._reader.read(2**18):
            try:
                frames = decoder.feed(data)
            except ValueError as error:
                raise NriError(f"the runtime sent {error}") from None
            for frame in frames:
                if frame.channel == FROM_RUNTIME:
                    self._writer.write(Frame(FROM_RUNTIME, frame.stream, RESPONSE, await self._answer(frame)).encode())
                elif (waiting := self._waiting.get(frame.stream)) and not waiting.done():
                    waiting.set_result(frame.body)
        raise NriError("the runtime closed the connection")

    async def call(self, method: str, payload: bytes) -> str:
        """Calls a method of the runtime. Returns why the runtime refused, or an empty string."""
        stream = next(self._streams)
        self._waiting[stream] = asyncio.get_running_loop().create_future()
        self._writer.write(Frame(TO_RUNTIME, stream, REQUEST, messages.call(method, payload)).encode())
        try:
            return messages.failure(await asyncio.wait_for(self._waiting[stream], _CALL_SECONDS))
        except (TimeoutError, ValueError):
            raise NriError(f"the runtime gave no sound answer to {method}") from None
        finally:
            del self._waiting[stream]

    async def _answer(self, frame: Frame) -> bytes:
        """Answers one call.

        On any error the answer is an empty success, so that the container starts and the next round of cgroup repairs
        pins it.
        """
        try:
            return messages.answer(await self._handle(*messages.called(frame.body)))
        except ValueError as error:
            logger.warning("a call of the runtime cannot be read: %s", error)
        except Exception:
            logger.exception("failed on a call of the runtime")
        return messages.answer(b"")
