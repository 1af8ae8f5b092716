"""Pulls messages from a JetStream consumer, and hands each over as soon as it comes.

nats-py's own readers either wait to fill a batch or, like its ordered consumer, silently move on to a replaced stream.
This one notices every silence, and leaves what to do about it to its caller.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from moorage.bus.errors import BusError, attempting
from moorage.events.records import Record, decode

_REQUEST_SECONDS = 1
_OVERDUE_SECONDS = 0.02
_SILENCE_SECONDS = 3
_REQUEST_BYTES = 8 * 2**20
_BATCH_COMPLETED = "Batch Completed"
_ASK_AGAIN = ("Message Size Exceeds MaxBytes", "Leadership Change")
"""The status 409 notices that end a pull request although the consumer is sound."""


class ConsumerLostError(BusError):
    """The consumer has stopped delivering, or has skipped a message."""


class Delivery(NamedTuple):
    """A NATS message, and the record that was decoded from it."""

    message: Msg
    number: int
    """The delivery's number within its consumer, from 1."""
    record: Record

    @property
    def is_repeat(self) -> bool:
        """Whether the consumer has delivered the message before."""
        return _counts_in(self.message)[0] != "1"

    @property
    def pending(self) -> int:
        """How many messages the consumer had yet to deliver after this one."""
        return int(_counts_in(self.message)[4])


class Puller:
    """Sends pull requests to one consumer, and collects what they deliver."""

    def __init__(self, client: Client, stream: str, consumer: str) -> None:
        self.inbox = client.new_inbox()
        self.behind = 0
        """How many messages the consumer had yet to deliver, as of the last pull."""
        self._client = client
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._messages: list[Msg] = []
        self._arrived = asyncio.Event()
        self._owed = self._delivered = 0
        """How many messages the open pull request may still bring, and how many it has brought."""
        self._requests = 0
        self._expires_at = 0.0
        self._failure: str | None = None
        """Why the server refused or ended a request. It is raised once the messages that came have been handed over."""

    @property
    def _reply_to(self) -> str:
        return f"{self.inbox}.{self._requests}"

    async def receive(self, message: Msg) -> None:
        self._messages.append(message)
        self._arrived.set()

    async def pull(self, limit: int, *, wait: bool = True) -> list[Delivery]:
        """Pulls up to `limit` messages.

        Empty if none came for a while or, without `wait`, if the consumer has no more.
        """
        give_up_at = time.monotonic() + _SILENCE_SECONDS
        while True:
            if self._failure and not self._messages:
                failure, self._failure = self._failure, None
                raise ConsumerLostError(f"NATS has stopped delivering: {failure}")
            if self._owed <= 0 and not self._messages:
                await self._ask(limit, wait)
            try:
                async with asyncio.timeout(
                    (min(self._expires_at, give_up_at) if wait else give_up_at) - time.monotonic()
                ):
                    await self._arrived.wait()
            except TimeoutError:
                if not self._messages:
                    if time.monotonic() >= give_up_at:
                        raise ConsumerLostError("NATS has stopped delivering") from None
                    # If a request expires just as a message comes, NATS sends neither the message nor a notice.
                    self._owed = 0
                    continue
            give_up_at = time.monotonic() + _SILENCE_SECONDS
            self._arrived.clear()
            messages, self._messages = self._messages, []
            deliveries = [_delivery(message) for message in messages if message.reply]
            self._owed -= len(deliveries)
            self._delivered += len(deliveries)
            ran_dry = False
            for notice in (message for message in messages if not message.reply):
                if notice.subject == self._reply_to:
                    ran_dry = self._heed(notice.headers or {})
                elif (notice.headers or {}).get("Status") == "408" and wait:
                    ran_dry = True  # an earlier request's expiry, which still shows that the consumer is alive
            if deliveries or (ran_dry and not self._failure and (wait or not self._delivered)):
                self.behind = deliveries[-1].pending if deliveries else 0
                return deliveries

    def _heed(self, notice: dict[str, str]) -> bool:
        """Handles the server's status message about the open request.

        True if the request ended for lack of messages.
        """
        status, description = notice.get("Status"), notice.get("Description", "")
        if description == _BATCH_COMPLETED:
            # NATS sends this from 2.10 on. It can overtake deliveries that are being replicated, so only the count of
            # deliveries is trusted.
            return False
        self._owed = 0
        if status in ("404", "408"):
            return True
        if description not in _ASK_AGAIN:
            self._failure = "no server answers for the consumer" if status == "503" else description or status
        return False

    async def _ask(self, limit: int, wait: bool) -> None:
        room = max(_REQUEST_BYTES, 2 * self._client.max_payload)  # a message that fits no request is never delivered
        request: dict[str, object] = {"batch": limit, "max_bytes": room}
        request |= {"expires": _REQUEST_SECONDS * 10**9} if wait else {"no_wait": True}
        self._requests += 1
        self._expires_at = time.monotonic() + _REQUEST_SECONDS + _OVERDUE_SECONDS
        with attempting("read the log"):
            await self._client.publish(self._subject, msgspec.json.encode(request), reply=self._reply_to)
        self._owed, self._delivered = limit, 0


@asynccontextmanager
async def pulling(client: Client, stream: str, consumer: str) -> AsyncIterator[Puller]:
    puller = Puller(client, stream, consumer)
    with attempting("read the log"):
        subscription = await client.subscribe(f"{puller.inbox}.*", cb=puller.receive)
    try:
        yield puller
    finally:
        with suppress(nats.errors.Error, OSError):
            await subscription.unsubscribe()


def _counts_in(message: Msg) -> list[str]:
    # $JS.ACK.<stream>.<consumer>.<deliveries>.<sequence>.<number>.<nanoseconds>.<pending>,
    # with a domain and an account after ACK in the newer form.
    tokens = message.reply.split(".")
    return tokens[4:] if len(tokens) == 9 else tokens[6:11]


def _delivery(message: Msg) -> Delivery:
    _, sequence, number, nanoseconds, _ = _counts_in(message)
    record = decode(int(sequence), int(nanoseconds) // 10**6, message.subject, message.data)
    return Delivery(message, int(number), record)
