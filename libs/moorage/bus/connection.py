"""One service's connection to NATS."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType

import nats.errors
from nats.aio.client import Client
from nats.js.api import StreamConfig

from moorage.bus._sharing import SharedReader
from moorage.bus.access import Access
from moorage.bus.clustered import moving_on_if_cut_off
from moorage.bus.errors import BusError, storing
from moorage.bus.log import DESCRIPTION, STREAM, Log
from moorage.bus.publishing import Outbox
from moorage.bus.streams import find, make, replicate
from moorage.events.subjects import LOG_SUBJECTS


class Bus:
    """A connection to NATS, made on first use, from which the log is opened."""

    def __init__(
        self,
        url: str,
        name: str,
        complain: Callable[[BusError], None] | None = None,
        shared: SharedReader | None = None,
    ) -> None:
        """With `complain`, it keeps trying to connect and passes each error to that callback. Without, it gives up."""
        self._access = Access.parse(url)
        self._shown = self._access.shown
        self._name = f"moorage-{name}"
        self._complain, self._shared = complain, shared
        self._failure = BusError(f"cannot reach NATS at {self._shown}")
        self._client: Client | None = None
        self.reconnected = asyncio.Event()
        """Set whenever a lost connection is back. Whoever waits for it clears it."""

    async def __aenter__(self) -> "Bus":
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._client and not self._client.is_closed:
            with suppress(nats.errors.Error, OSError):
                async with asyncio.timeout(1):
                    await self._client.close()

    @property
    def obstacle(self) -> str:
        """Why there is no connection just now. Empty while there is one."""
        return "" if self._client and self._client.is_connected else str(self._failure)

    async def open_log(self, *, create: bool = True, replicas: int = 1) -> Log:
        client = await self.connected()
        new = StreamConfig(STREAM, DESCRIPTION + uuid.uuid4().hex[:16], [LOG_SUBJECTS])
        async with storing("open the log", client):
            async with moving_on_if_cut_off(client):
                info = await find(self._jetstream, STREAM)
                if info is None and create:
                    info = await make(self._jetstream, new, replicas)
            if info is None:
                raise BusError(f"NATS at {self._shown} holds no Moorage log")
            description = info.config.description or ""
            if not description.startswith(DESCRIPTION):
                raise BusError(f"the stream {STREAM} was not made by Moorage; delete it, or use another NATS account")
            await replicate(self._jetstream, info, replicas)
        return Log(client, self._jetstream, self._outbox, description.removeprefix(DESCRIPTION), self._shared)

    async def connected(self) -> Client:
        if self._client is None or self._client.is_closed:
            client = Client()
            try:
                await client.connect(
                    **self._access.options(),
                    name=self._name,
                    error_cb=self._on_error,
                    reconnected_cb=self._on_reconnect,
                    max_reconnect_attempts=-1 if self._complain else 1,
                    reconnect_time_wait=0.25,  # type: ignore[arg-type]  # it is used as a float
                    ping_interval=5,
                    pending_size=32 * 2**20,
                )
            except (nats.errors.Error, OSError) as error:
                if not isinstance(error, nats.errors.NoServersError):
                    self._note(error)
                raise self._failure from None
            self._client, self._jetstream, self._outbox = client, client.jetstream(), Outbox(client)
        if not self._client.is_connected:
            raise self._failure
        return self._client

    async def _on_error(self, error: Exception) -> None:
        if "permissions violation" in str(error):  # the connection is sound, and the request will time out
            anonymous = not self._access.user and self._shown == self._access.servers
            whom = "a client without --nats-user and --nats-password-file" if anonymous else "this login"
            failure = BusError(f"NATS at {self._shown} refuses {whom}: {str(error).removeprefix('nats: ')}")
        else:
            self._note(error)
            failure = self._failure
        if self._complain:
            self._complain(failure)

    async def _on_reconnect(self) -> None:
        self.reconnected.set()

    def _note(self, error: Exception) -> None:
        cause = "connection refused" if isinstance(error, ConnectionRefusedError) else str(error).removeprefix("nats: ")
        if isinstance(error, BrokenPipeError | ConnectionResetError) and (not self._client or self._client.is_closed):
            # The server closed the socket before nats-py had read the reason.
            cause = "it hung up, as it does after an Authorization Violation"
        self._failure = BusError(f"cannot reach NATS at {self._shown}: {cause or 'no answer in time'}")
