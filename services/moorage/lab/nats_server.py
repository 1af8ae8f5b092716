"""A nats-server with JetStream, on loopback."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from moorage.lab._nats_disk import DiskWatch
from moorage.lab.errors import LabError
from moorage.lab.processes import LOOPBACK, Process, free_ports

logger = logging.getLogger("moorage.nats")


class NatsServer:
    def __init__(self, program: Path, directory: Path, config: Path | None = None) -> None:
        [self._port] = free_ports(1)
        self.url = f"nats://{LOOPBACK}:{self._port}"
        directory.mkdir(parents=True, exist_ok=True)
        command = [program, "--jetstream", "--store_dir", directory, "--addr", LOOPBACK, "--port", self._port]
        command += ["--config", config] if config else []
        self._directory, log = directory, directory / "nats-server.log"
        self._disk = DiskWatch(directory, log)
        self.process = Process("nats-server", command, log)

    async def ready(self) -> None:
        await self.process.until(self._accepts)

    async def keep_running(self) -> None:
        """Starts the server again when it has ended, and when its disk has been full and has room again."""
        while True:
            await asyncio.sleep(0.5)
            if self._disk.calls_for_restart():
                logger.warning("the disk of %s has room again; restarting nats-server", self._directory)
                await asyncio.to_thread(self.process.stop)
            elif self.process.running or not self._disk.has_room:
                continue
            else:
                logger.warning("nats-server has ended; starting it again. Its log is %s", self.process.log)
            self._disk = DiskWatch(self._directory, self.process.log)
            try:
                self.process.start()
                await self.ready()
            except (LabError, OSError):
                if self._disk.has_room:
                    raise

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
