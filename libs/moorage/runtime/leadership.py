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
from moorage.bus.log import Log
from moorage.bus.writer import Writer
from moorage.events.control import EpochStarted
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.kube.errors import KubeError
from moorage.kube.leases import Lease
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import Work, side_by_side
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
    """Any passing failure ends the term. The next starts as a takeover would, so there is one way to recover."""
    logger = logging.getLogger(f"moorage.{role}")
    trouble = Trouble(logger)
    holder = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(3)}"
    async with (
        Client(Credentials(settings.kubeconfig), timeout=settings.api_timeout_seconds) as client,
        Bus(settings.nats_url, role, trouble.report) as bus,
    ):
        lease = Lease(client, settings.lease_namespace, f"moorage-{role}", holder, settings.lease_seconds)
        try:
            while True:
                try:
                    term = await _begin(role, bus, client, lease, logger)
                    logger.info("leading, in epoch %d", term.writer.epoch)
                    await side_by_side(serve(term), lease.keep(), term.writer.guard())
                except PASSING as error:
                    await trouble.pause(error)
        finally:
            if lease.current_holder == holder:
                with suppress(KubeError, TimeoutError):
                    async with asyncio.timeout(_RELEASE_SECONDS):
                        await lease.release()


async def _begin(role: str, bus: Bus, client: Client, lease: Lease, logger: logging.Logger) -> Term:
    standing_by = ""
    while True:
        if await lease.is_free():
            log = await bus.open_log()
            # The Lease may have been deleted, and an epoch below one in the log would be void.
            previous = max(lease.epoch, await highest_epoch(log, role))
            if await lease.take(previous + 1):
                writer = Writer(log, role, previous + 1)
                started = await writer.append(EpochStarted(lease.holder))
                return Term(log, writer, client, lease, started.sequence, previous)
        elif standing_by != lease.current_holder:
            standing_by = lease.current_holder
            logger.info("standing by, while %s holds the Lease %s", standing_by, lease.name)
        await asyncio.sleep(lease.poll_seconds)
