"""The auditor service: it opens the listening socket, and serves the routes on it."""

import asyncio
import logging
import os
import socket
from contextlib import closing, suppress

from aiohttp import web

from moorage.auditor.access import LOOPBACK, PORT, Access
from moorage.auditor.api import application
from moorage.auditor.connections import Doorway, Limits
from moorage.auditor.lookout import Lookout
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.events.base import AUDITOR
from moorage.runtime.tasks import side_by_side
from moorage.runtime.telemetry.health import ready_unless
from moorage.runtime.telemetry.metrics import CONSUMER_LAG, QUEUE_DEPTH
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.auditor")

_LIMITS = Limits()
_CHECK_SECONDS = 2


class ListenError(Exception):
    pass


def listen(access: Access) -> socket.socket:
    host, port = access.address or (LOOPBACK, PORT)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        with suppress(OSError):
            if access.address is None:
                return socket.create_server((host, 0))
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is not known"
        raise ListenError(f"cannot serve the dashboard on {host}:{port}: {cause.lower()}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


async def run(nats_url: str, listener: socket.socket, access: Access, limits: Limits = _LIMITS) -> None:
    async with Bus(nats_url, AUDITOR) as bus:
        lookout = Lookout(bus)
        # A request ends with its connection, so that the connections' limits hold for the work too.
        runner = web.AppRunner(application(lookout, access, nats_url), access_log=None, handler_cancellation=True)
        await runner.setup()
        assert runner.server is not None
        doorway = Doorway(runner.server, limits)
        try:
            with (
                closing(await asyncio.get_running_loop().create_server(doorway, sock=listener)),
                ready_unless(AUDITOR, lambda: bus.obstacle),
                CONSUMER_LAG.read_by(lambda: {(AUDITOR,): lookout.behind}),
                QUEUE_DEPTH.read_by(lambda: {(AUDITOR, "connections"): len(doorway.open)}),
            ):
                logger.info("the dashboard is at %s", url_of(listener))
                await side_by_side(lookout.run(), _stay_connected(lookout))
        finally:
            doorway.drop_all()
            await runner.cleanup()


async def _stay_connected(lookout: Lookout) -> None:
    """Stays connected to NATS even while the dashboard is unused.

    A wrong address or login then shows in the service's logs and in the readiness probe.
    """
    trouble = Trouble(logger)
    while True:
        try:
            await lookout.connect()
            await asyncio.sleep(_CHECK_SECONDS)
        except BusError as error:
            await trouble.pause(error)


async def run_as_guest(nats_url: str, access: Access) -> None:
    """Runs the auditor in a process with other services. Neither a taken port nor a defect here may end them."""
    trouble = Trouble(logger)
    while True:
        try:
            with listen(access) as listener:
                await run(nats_url, listener, access)
        except ListenError as error:
            await trouble.pause(error)
        except Exception as error:
            logger.exception("the auditor has failed")
            await trouble.pause(error)
