"""Runs a service that has one active copy. Each term has its own epoch, and starts from nothing."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from moorage.bus.checkpoints import highest_epoch
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.bus.log import Log
from moorage.bus.writer import Writer
from moorage.events.base import WATCHER
from moorage.events.control import EpochStarted
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.kube.errors import KubeError
from moorage.kube.leases import Lease
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import Work, first_to_end
from moorage.runtime.telemetry.health import ready_unless
from moorage.runtime.telemetry.metrics import CONSUMER_LAG, LEADER, TERMS
from moorage.runtime.trouble import PASSING, Trouble

_RELEASE_SECONDS = 2


@dataclass(frozen=True)
class Term:
    log: Log
    writer: Writer
    client: Client
    lease: Lease
    started_at: int
    """The sequence of the term's `EpochStarted`."""
    previous_epoch: int
    """Zero if neither the Lease nor the log knows of an earlier leader."""


async def lead(role: str, settings: Settings, serve: Callable[[Term], Work]) -> None:
    """A term ends on any passing failure, or when `serve` returns. The next starts as a takeover would."""
    logger = logging.getLogger(f"moorage.{role}")
    trouble = Trouble(logger)
    async with (
        Client(Credentials(settings.kubeconfig), timeout=settings.api_timeout_seconds) as client,
        settings.bus(role, trouble.report) as bus,
    ):
        candidate = _Candidate(role, settings, client, bus, logger)
        try:
            with ready_unless(role, lambda: candidate.obstacle or bus.obstacle):
                while True:
                    try:
                        await candidate.serve_one_term(serve)
                    except PASSING as error:
                        candidate.obstacle = str(error)
                        await trouble.pause(error)
        finally:
            await candidate.resign()


class _Candidate:
    def __init__(self, role: str, settings: Settings, client: Client, bus: Bus, logger: logging.Logger) -> None:
        self._role, self._client, self._bus, self._logger = role, client, bus, logger
        self._seconds, self._replicas = settings.lease_seconds, settings.log_replicas
        holder = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(3)}"
        self._lease, self._watchers_lease = (
            Lease(client, settings.lease_namespace, f"moorage-{name}", holder, settings.lease_seconds)
            for name in (role, WATCHER)
        )
        self._epoch = 0
        self._leads, self._terms = LEADER.labels(role), TERMS.labels(role)
        self.obstacle = "starting"
        """Why it neither leads nor stands by."""

    async def serve_one_term(self, serve: Callable[[Term], Work]) -> None:
        term = await self._win()
        self._logger.info("leading, in epoch %d", term.writer.epoch)
        self.obstacle = ""
        self._terms.inc()
        with self._leads.track_inprogress(), CONSUMER_LAG.read_by(lambda: {(self._role,): term.log.behind}):
            await first_to_end(serve(term), term.lease.keep(), term.writer.guard(), self._stay_with_watcher(term.log))

    async def _win(self) -> Term:
        lease, standing_by = self._lease, ""
        while True:
            is_free = await lease.is_free()
            self.obstacle = "" if self.obstacle == "starting" or not is_free else self.obstacle
            await self._bus.connected()  # a standby too, so that it is ready only if it could take over
            if is_free:
                log = await self._bus.open_log(replicas=self._replicas)
                await self._check_watcher(log)
                # The Lease may have been deleted, and the log too. An epoch must still not be used twice.
                previous = max(lease.epoch, await highest_epoch(log, self._role), self._epoch)
                if await lease.take(previous + 1, log.id):
                    self._epoch = previous + 1
                    writer = Writer(log, self._role, self._epoch)
                    started = await writer.append(EpochStarted(lease.holder))
                    return Term(log, writer, self._client, lease, started.sequence, previous)
            elif standing_by != lease.current_holder:
                standing_by = lease.current_holder
                self._logger.info("standing by, while %s holds the Lease %s", standing_by, lease.name)
            await asyncio.sleep(lease.poll_seconds)

    async def _stay_with_watcher(self, log: Log) -> None:
        while True:
            await asyncio.sleep(self._seconds / 3)
            with suppress(KubeError):  # keeping the Lease judges how long the API server may stay away
                await self._check_watcher(log)

    async def resign(self) -> None:
        if self._lease.current_holder == self._lease.holder:
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await self._lease.release()

    async def _check_watcher(self, log: Log) -> None:
        """Two installations with a NATS each must not split the roles between them, or neither could work."""
        if self._role != WATCHER and await self._watchers_lease.log_of_holder() not in ("", log.id):
            raise BusError(f"the active watcher, {self._watchers_lease.current_holder}, writes to another log")
