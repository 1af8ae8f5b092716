"""Three nats-servers on loopback, which reach each other only through links that can be cut."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp

from loadtests.rig.links import Link
from moorage.lab.processes import LOOPBACK, Process, free_ports

SIZE = 3


class NatsCluster:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        ports = free_ports(3 * SIZE)
        self._client_ports, self._route_ports, self._monitor_ports = ports[::3], ports[1::3], ports[2::3]
        self._session = session
        self.urls = [f"nats://{LOOPBACK}:{port}" for port in self._client_ports]
        self.url = ",".join(self.urls)
        self.servers: list[Process] = []
        self.links = [Link(self._route_ports[(index + 1) % SIZE]) for index in range(SIZE)]
        """Each server dials the next through its link. With three, that ring joins every pair."""

    def links_of(self, index: int) -> list[Link]:
        return [self.links[index], self.links[index - 1]]

    def start(self, program: Path, directory: Path, dead_port: int, store: Path) -> None:
        """Servers pass on each other's addresses. They are given a dead one to pass on, so none avoids the links."""
        for index, link in enumerate(self.links):
            config = {
                "server_name": f"nats-{index}",
                "listen": f"{LOOPBACK}:{self._client_ports[index]}",
                "http": f"{LOOPBACK}:{self._monitor_ports[index]}",
                "jetstream": {"store_dir": str(store / f"nats-{index}")},
                "cluster": {
                    "name": "lab",
                    "listen": f"{LOOPBACK}:{self._route_ports[index]}",
                    "advertise": f"{LOOPBACK}:{dead_port}",
                    "routes": [f"nats://{LOOPBACK}:{link.port}"],
                },
            }
            (path := directory / f"nats-{index}.conf").write_text(json.dumps(config, indent=2))
            self.servers.append(Process(f"nats-{index}", [program, "--config", path], path.with_suffix(".log")))

    async def ready(self) -> None:
        async def has_formed() -> bool:
            metas = [(await self._report(index)).get("meta_cluster", {}) for index in range(SIZE)]
            return all(meta.get("leader") and meta.get("cluster_size") == SIZE for meta in metas)

        await self.servers[0].until(has_formed)

    async def leader_of(self, stream: str) -> int | None:
        copies = await self._copies_of(stream)
        return next((i for i, copy in copies.items() if copy.get("cluster", {}).get("leader") == f"nats-{i}"), None)

    async def disagrees_on(self, stream: str) -> bool:
        """Whether the servers hold different streams under this name."""
        return len({copy["config"].get("description") for copy in (await self._copies_of(stream)).values()}) > 1

    async def _copies_of(self, stream: str) -> dict[int, dict[str, Any]]:
        return {
            index: copy
            for index, report in enumerate(await asyncio.gather(*map(self._report, range(SIZE))))
            for account in report.get("account_details", ())
            for copy in account.get("stream_detail", ())
            if copy["name"] == stream
        }

    async def _report(self, index: int) -> dict[str, Any]:
        url = f"http://{LOOPBACK}:{self._monitor_ports[index]}/jsz?streams=true&config=true"
        try:
            async with self._session.get(url, timeout=aiohttp.ClientTimeout(total=1)) as response:
                return await response.json()
        except (aiohttp.ClientError, TimeoutError):
            return {}


@asynccontextmanager
async def nats_cluster(program: Path, directory: Path, store: Path | None = None) -> AsyncIterator[NatsCluster]:
    """`store` is where the servers keep their streams, if not with their logs in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    async with AsyncExitStack() as stack:
        dead = stack.enter_context(socket.socket())
        dead.bind((LOOPBACK, 0))
        cluster = NatsCluster(await stack.enter_async_context(aiohttp.ClientSession()))
        for link in cluster.links:
            await link.open()
            stack.push_async_callback(link.close)
        try:
            cluster.start(program, directory, dead.getsockname()[1], store or directory)
            await cluster.ready()
            yield cluster
        finally:
            for server in cluster.servers:
                server.stop(grace_seconds=0)
