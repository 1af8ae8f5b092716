"""Carries out a fault, and mends it again."""

import asyncio
import signal
from collections.abc import Mapping
from contextlib import suppress

import nats.errors
from nats.js.errors import NotFoundError

from loadtests.faults.meddler import Meddler
from loadtests.faults.schedule import Fault
from loadtests.rig.disk import Disk
from loadtests.rig.links import Link
from loadtests.rig.nats_cluster import SIZE, NatsCluster
from loadtests.rig.running import FailedError, until
from loadtests.rig.services import LEADERS, Services
from moorage.bus import desired, log
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.lab.control_plane import ControlPlane
from moorage.lab.processes import Process

_STREAMS = (log.STREAM, desired.STREAM)
_SPLIT_SECONDS = 10


class Saboteur:
    def __init__(
        self,
        plane: ControlPlane,
        nats: NatsCluster,
        disk: Disk,
        services: Services,
        api_links: Mapping[Process, Link],
        meddler: Meddler,
    ) -> None:
        self._plane, self._nats, self._disk = plane, nats, disk
        self._services, self._api_links, self._meddler = services, api_links, meddler
        self.repairs = 0
        self._nats_is_hit = False

    async def repair_nats(self) -> None:
        """NATS 2.9 can keep a stream for good on a server that missed its deletion. This is the manual's remedy."""
        splits = 0
        while True:
            await asyncio.sleep(1)
            splits = splits + 1 if not self._nats_is_hit and await self._nats.disagrees_on(log.STREAM) else 0
            if splits >= _SPLIT_SECONDS:
                print(" [NATS has kept a deleted stream; deleting it again]", end="", flush=True)
                for stream in _STREAMS:
                    await self._delete(stream)
                self.repairs, splits = self.repairs + 1, 0

    async def carry_out(self, fault: Fault) -> None:
        await asyncio.sleep(fault.after_seconds)
        match fault.target:
            case _ if fault.kind in ("refuse", "slow", "change"):
                await self._meddler.carry_out(fault)
            case "api-server":
                await self._restart_api_server()
            case "stream":
                for stream in _STREAMS[: 1 + fault.dice % 2]:
                    await self._delete(stream)
            case "nats" | "disk":
                self._nats_is_hit = True
                await (self._hit_nats if fault.target == "nats" else self._fill_disk)(fault)
                self._nats_is_hit = False
            case role if role in LEADERS:
                await self._hit(fault, await until(lambda: self._services.leader(role), f"no {role} leads", 0.2))
            case role:
                await self._hit(fault, self._services.copies[role][fault.dice % 2])

    async def _hit(self, fault: Fault, process: Process) -> None:
        if not process.running:
            raise FailedError(f"{process.name} has ended by itself")
        match fault.kind:
            case "kill" | "stop":
                process.send(signal.SIGKILL if fault.kind == "kill" else signal.SIGTERM)
                await until(lambda: not process.running, f"{process.name} does not stop")
                await self._last(fault, process)
                process.start()
            case "freeze":
                process.send(signal.SIGSTOP)
                await self._last(fault, process)
                process.send(signal.SIGCONT)
            case "delay":
                self._api_links[process].cut()
                await self._last(fault, process)
                self._api_links[process].mend()

    async def _last(self, fault: Fault, process: Process) -> None:
        async def has_successor() -> bool:
            return await self._services.leader(fault.target) not in (None, process)

        if fault.target in LEADERS and process.running:
            await until(has_successor, f"no {fault.target} takes over from {process.name}", 0.2)
        await asyncio.sleep(fault.lasts_seconds)

    async def _hit_nats(self, fault: Fault) -> None:
        """Two times in three, the server is the log's leader."""
        leader = await self._nats.leader_of(log.STREAM) or 0
        index = leader if fault.dice % 3 else (leader + 1) % SIZE
        if fault.kind != "partition":
            await self._hit(fault, self._nats.servers[index])
            return
        for link in self._nats.links_of(index):
            link.cut()
        await asyncio.sleep(fault.lasts_seconds)
        for link in self._nats.links_of(index):
            if fault.dice % 2:
                link.reset()
            link.mend()

    async def _fill_disk(self, fault: Fault) -> None:
        """A nats-server stores nothing after a failed write, so the manual says to restart it once there is room."""
        self._disk.fill()
        await asyncio.sleep(fault.lasts_seconds)
        self._disk.free()
        for server in self._nats.servers:
            server.send(signal.SIGTERM)
        await until(lambda: not any(server.running for server in self._nats.servers), "NATS does not stop")
        for server in self._nats.servers:
            server.start()

    async def _delete(self, stream: str) -> None:
        async def is_gone() -> bool:
            with suppress(BusError, nats.errors.Error):
                async with Bus(self._nats.url, "saboteur") as bus:
                    with suppress(NotFoundError):
                        await (await bus.connected()).jetstream(timeout=2).delete_stream(stream)
                    return True
            return False

        await until(is_gone, f"NATS does not delete {stream}", 0.2)

    async def _restart_api_server(self) -> None:
        """And the controllers with it, whose watches would otherwise back off for up to half a minute."""
        server, controllers = (self._plane.processes[name] for name in ("kube-apiserver", "kube-controller-manager"))
        controllers.stop(grace_seconds=0)
        server.stop(grace_seconds=0)
        server.start()
        await self._plane.ready()
        controllers.start()
