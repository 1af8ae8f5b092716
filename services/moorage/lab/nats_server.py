"""A nats-server with JetStream, on loopback."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from moorage.lab.processes import LOOPBACK, Process, free_ports

logger = logging.getLogger("moorage.nats")


class NatsServer:
    def __init__(self, program: Path, directory: Path, config: Path | None = None) -> None:
        [self._port] = free_ports(1)
        self.url = f"nats://{LOOPBACK}:{self._port}"
        directory.mkdir(parents=True, exist_ok=True)
        command = [program, "--jetstream", "--store_dir", directory, "--addr", LOOPBACK, "--port", self._port]
        command += ["--config", config] if config else []
        self.process = Process("nats-server", command, directory / "nats-server.log")

    async def ready(self) -> None:
        await self.process.until(self._accepts)

    async def keep_running(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            if not self.process.running:
                logger.warning("nats-server has ended; starting it again. Its log is %s", self.process.log)
                self.process.start()
                await self.ready()

    async def _accepts(self) -> bool:
        try:
            _, writer = await asyncio.open_connection(LOOPBACK, self._port)
        except OSError:
            return False
        writer.close()
        return True


@asynccontextmanager
async def nats_server(program: Path, directory: Path, config: Path | None = None) -> AsyncIterator[NatsServer]:
    server = NatsServer(program, directory, config)
    try:
        await server.ready()
        yield server
    finally:
        server.process.stop()
