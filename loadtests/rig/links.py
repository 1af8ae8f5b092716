"""A loopback proxy that can fall silent, as a network does in a partition."""

import asyncio
from contextlib import suppress

from moorage.lab.processes import LOOPBACK
from moorage.runtime.tasks import cancel_all, first_to_end


class Link:
    def __init__(self, target_port: int) -> None:
        self._target_port = target_port
        self._cuts = 0
        self._whole = asyncio.Event()
        self._whole.set()
        self._carriers: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._server = await asyncio.start_server(self._accept, LOOPBACK, 0)
        self.port = self._server.sockets[0].getsockname()[1]

    async def close(self) -> None:
        self._server.close()
        await cancel_all(list(self._carriers))

    def cut(self) -> None:
        """Bytes are held back until every cut is mended, and then arrive late."""
        self._cuts += 1
        self._whole.clear()

    def mend(self) -> None:
        self._cuts -= 1
        if not self._cuts:
            self._whole.set()

    def reset(self) -> None:
        """Ends the connections, and loses whatever was held back."""
        for carrier in self._carriers:
            carrier.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._carriers.add(carrier := asyncio.create_task(self._carry(reader, writer)))
        carrier.add_done_callback(self._carriers.discard)
        carrier.add_done_callback(lambda _: writer.transport.abort())

    async def _carry(self, near_reader: asyncio.StreamReader, near_writer: asyncio.StreamWriter) -> None:
        await self._whole.wait()
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(LOOPBACK, self._target_port)
            try:
                await first_to_end(self._pump(near_reader, far_writer), self._pump(far_reader, near_writer))
            finally:
                far_writer.transport.abort()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            data = await reader.read(2**16)
            await self._whole.wait()
            if not data or writer.is_closing():
                return
            writer.write(data)
            await writer.drain()
