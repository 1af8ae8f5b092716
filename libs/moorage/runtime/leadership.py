"""Runs a service that has one active copy. Each term, one stretch of leadership, has its own epoch and fresh state."""

import asyncio
import gc
import logging
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from moorage.bus.checkpoints import highest_epoch
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.bus.log import Log
from moorage.bus.writer import Writer
from moorage.events.base import WATCHER
from moorage.events.control import EpochStarted, PlannerStarted
from moorage.events.subjects import pattern
from moorage.events.view import View
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.kube.errors import KubeError
from moorage.kube.leases import Lease, LocalLease
from moorage.model._errors import MoorageError
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import Work, first_to_end
from moorage.runtime.telemetry.health import ready_unless
from moorage.runtime.telemetry.metrics import CONSUMER_LAG, LEADER, TERMS
from moorage.runtime.trouble import PASSING, Trouble

_RELEASE_SECONDS = 2

MakeRoom = Callable[[Log], Awaitable[object]]


@dataclass(frozen=True)
class Term:
    """One stretch of leadership, with the log, writer, client and Lease that the leader uses during it."""

    log: Log
    writer: Writer
    client: Client
    lease: Lease
    started_at: int
    """The sequence of the term's `EpochStarted`."""
    previous_epoch: int
    """The previous leader's epoch. Zero if neither the Lease nor the log knows of one."""

    async def guard(self, view: View) -> None:
        """Ends the term by raising, if the view stays faulty or has read past the term's start without seeing it.

        A NATS server that is catching up can leave messages out for one reader alone, and then no relist comes.
        """
        sound_at = time.monotonic()
        while True:
            await asyncio.sleep(self.lease.poll_seconds)
            has_missed_start = view.numbering.epoch_of(self.writer.name) < self.writer.epoch
            if view.sequence >= self.started_at and has_missed_start:
                raise BusError("reading the log again, because the start of this term was not among what was read")
            if not view.fault:
                sound_at = time.monotonic()
            elif time.monotonic() - sound_at > self.lease.seconds:
                raise BusError(f"reading the log again, because {view.fault}")


async def lead(role: str, settings: Settings, serve: Callable[[Term], Work], make_room: MakeRoom | None = None) -> None:
    """Stands for election for ever, and runs `serve` during each term that it wins.

    A term ends on any temporary failure, or when `serve` returns. The next starts as a takeover would. `make_room` is
    called when the log refuses a term's first message, which may be because it is full.
    """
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
                        await candidate.serve_one_term(serve, make_room)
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
        self._is_shadow = settings.is_shadow
        self._lease, self._watchers_lease = (
            (LocalLease if settings.is_shadow else Lease)(
                client, settings.lease_namespace, f"moorage-{name}", holder, settings.lease_seconds
            )
            for name in (role, WATCHER)
        )
        self._epoch = 0
        self._has_led = False
        self._leads, self._terms = LEADER.labels(role), TERMS.labels(role)
        self.obstacle = "starting"
        """Why this copy neither leads nor stands by. Empty while it does either."""

    async def serve_one_term(self, serve: Callable[[Term], Work], make_room: MakeRoom | None) -> None:
        if self._has_led:
            self._has_led = False
            gc.collect()  # the last term's state would otherwise stay beside the next one's
        term = await self._win(make_room)
        self._logger.info("leading, in epoch %d", term.writer.epoch)
        self.obstacle = ""
        self._has_led = True
        self._terms.inc()
        with self._leads.track_inprogress(), CONSUMER_LAG.read_by(lambda: {(self._role,): term.log.behind}):
            await first_to_end(serve(term), term.lease.keep(), term.writer.guard(), self._stay_with_watcher(term.log))

    async def _win(self, make_room: MakeRoom | None) -> Term:
        lease, standing_by = self._lease, ""
        while True:
            is_free = await lease.is_free()
            self.obstacle = "" if self.obstacle == "starting" or not is_free else self.obstacle
            await self._bus.connected()  # a standby connects too, so that it is ready only if it could take over
            if is_free:
                log = await self._bus.open_log(replicas=self._replicas)
                await self._check_log(log)
                # The Lease may have been deleted, and the log too. An epoch must still not be used twice.
                previous = max(lease.epoch, await highest_epoch(log, self._role), self._epoch)
                if await lease.take(previous + 1, log.id):
                    self._epoch = previous + 1
                    writer = Writer(log, self._role, self._epoch)
                    try:
                        started = await writer.append(EpochStarted(lease.holder))
                    except BusError:
                        if make_room:
                            await make_room(log)
                        raise
                    return Term(log, writer, self._client, lease, started.sequence, previous)
            elif standing_by != lease.current_holder:
                standing_by = lease.current_holder
                self._logger.info("standing by, while %s holds the Lease %s", standing_by, lease.name)
            await asyncio.sleep(lease.poll_seconds)

    async def _stay_with_watcher(self, log: Log) -> None:
        while True:
            await asyncio.sleep(self._seconds / 3)
            with suppress(KubeError):  # `Lease.keep` decides how long the API server may stay away
                await self._check_log(log)

    async def resign(self) -> None:
        if self._lease.current_holder == self._lease.holder:
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await self._lease.release()

    async def _check_log(self, log: Log) -> None:
        """Shadow mode holds no Lease, so on an installation's log its epochs would void those of the real watcher."""
        if self._is_shadow and await log.last(pattern(PlannerStarted)):
            raise MoorageError("shadow mode needs a log of its own, and a planner has used this one; name another NATS")
        await self._check_watcher(log)

    async def _check_watcher(self, log: Log) -> None:
        """Raises if the active watcher writes to another log.

        Two installations with a NATS each must not split the roles between them, or neither could work.
        """
        if self._role != WATCHER and await self._watchers_lease.log_of_holder() not in ("", log.id):
            raise BusError(f"the active watcher, {self._watchers_lease.current_holder}, writes to another log")
