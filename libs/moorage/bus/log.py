"""One incarnation of the log, and reading it in order.

JetStream can lose what it has acknowledged, and a stream can be deleted and made again under a reader.
So a position is trusted only while the log has the same id and still holds the same message there.
"""

import itertools
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple

import nats.errors
from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, StreamState
from nats.js.errors import NotFoundError

from moorage.bus._parts import is_manifest, joined, whole
from moorage.bus._sharing import SharedReader
from moorage.bus.clustered import insisting
from moorage.bus.errors import LogReplacedError, attempting
from moorage.bus.headers import Traceparents, traceparents_in
from moorage.bus.publishing import Outbox
from moorage.bus.pulling import ConsumerLostError, Delivery, Puller, pulling
from moorage.bus.streams import describe
from moorage.events.records import Record, Unknown, decode

STREAM = "MOORAGE"
DESCRIPTION = "Moorage log "
"""The stream's description is this, followed by the log's id."""

_BATCH = 512

Traced = Callable[[Record, Traceparents], None]


class Anchor(NamedTuple):
    """A message that was read or written, kept to check later that the log still holds it."""

    sequence: int
    data: bytes


class Log:
    """The log's stream, tied to the id that it had when it was opened."""

    def __init__(
        self,
        client: Client,
        jetstream: JetStreamContext,
        outbox: Outbox,
        log_id: str,
        shared: SharedReader | None = None,
    ) -> None:
        self._shared = shared
        self.id = log_id
        self.client = client
        self.jetstream = jetstream
        self.outbox = outbox
        self.behind = 0
        """How many messages a follower had yet to read, as of its last batch."""

    async def verify(self, anchor: Anchor | None = None) -> StreamState:
        """Raises `LogReplacedError` unless this is still the same log, with the anchor message at its sequence."""
        with attempting("check the log"):
            state = await self._state()
            if anchor and anchor.sequence >= state.first_seq:
                try:
                    found = await self.jetstream.get_msg(STREAM, anchor.sequence)
                except NotFoundError:
                    state = await self._state()  # the anchor may have been trimmed away just now
                    if anchor.sequence >= state.first_seq:
                        raise LogReplacedError("the log was deleted or rewound") from None
                else:
                    if found.data != anchor.data:
                        raise LogReplacedError(f"the log was rewound to before message {anchor.sequence}")
        return state

    async def _state(self) -> StreamState:
        try:
            info = await describe(self.jetstream, STREAM)
        except NotFoundError:
            raise LogReplacedError("the log was deleted or rewound") from None
        if info.config.description != DESCRIPTION + self.id:
            raise LogReplacedError("the log was deleted and made anew")
        return info.state

    async def last(self, subject: str) -> Record | None:
        """The latest record under a subject, if any. Its time is not known, and is given as zero."""
        with attempting("read the log"):
            try:
                found = await self.jetstream.get_last_msg(STREAM, subject)
            except NotFoundError:
                return None
        record = decode(found.seq or 0, 0, found.subject or subject, data := found.data or b"")
        return (await joined(self.jetstream, STREAM, record, data))[0] if is_manifest(record) else record

    async def with_whole_events(self, batch: list[Delivery]) -> list[Delivery]:
        """The deliveries, with each event that was sent in parts put together."""
        if Unknown not in [type(each.record.event) for each in batch]:
            return batch
        return [await whole(self.jetstream, STREAM, each) for each in batch]

    async def read(self, subject: str | None = None, *, after: int = 0) -> AsyncGenerator[Record]:
        """Yields the records that the log holds now, and ends."""
        async with aclosing(self.deliveries(subject, after, follow=False)) as batches:
            async for batch in batches:
                for delivery in batch:
                    yield delivery.record

    async def follow(
        self, subject: str | None = None, *, after: int = 0, traced: Traced | None = None
    ) -> AsyncGenerator[list[Record]]:
        """Yields batches of the log's records and of all later ones, until the log is replaced or NATS stays away.

        `traced` is called for each record that has trace context, just before its batch is yielded.
        """

        def read(last: Delivery | None) -> AsyncGenerator[list[Delivery]]:
            return self._pulled(subject, last.record.sequence if last else after, last and _anchor(last), follow=True)

        async with aclosing(
            self._shared.follow(self.id, read) if self._shared and not subject else read(None)
        ) as batches:
            async for pulled in batches:
                self.behind, batch = pulled[-1].pending, await self.with_whole_events(pulled)
                if traced:
                    _tell(traced, batch)
                yield [delivery.record for delivery in batch]

    async def deliveries(self, subject: str | None, after: int, *, follow: bool) -> AsyncGenerator[list[Delivery]]:
        """Yields batches of records together with the NATS messages that they were decoded from."""
        async with aclosing(self._pulled(subject, after, None, follow=follow)) as batches:
            async for batch in batches:
                self.behind = batch[-1].pending if follow else self.behind
                yield await self.with_whole_events(batch)

    async def _pulled(
        self, subject: str | None, after: int, anchor: Anchor | None, *, follow: bool
    ) -> AsyncGenerator[list[Delivery]]:
        """Yields batches of deliveries as NATS has them, so with a manifest in place of a large event.

        After a purge NATS can count messages that are gone as pending, and then never says that it has none. So a read
        also ends at the log's last sequence, and after a silence it uses a pull request that always expires.
        """
        for attempt in itertools.count():
            with suppress(ConsumerLostError):
                async with self._consumer(subject, after) as puller:
                    state = await self.verify(anchor)
                    if after and not subject and state.first_seq > after + 1:
                        raise LogReplacedError(f"the log was trimmed past message {after} before that was read")
                    if follow and after > state.last_seq:  # from NATS 2.10 on, the consumer would wait there silently
                        raise LogReplacedError(f"the log was rewound to before message {after}")
                    delivered = 0
                    while (batch := await puller.pull(_BATCH, wait=follow or attempt > 0)) or follow:
                        if not batch:
                            self.behind = 0
                            await self.verify(anchor)
                            continue
                        if [d.number for d in batch] != list(range(delivered + 1, delivered + len(batch) + 1)):
                            raise ConsumerLostError("a delivery was lost")
                        if batch[0].record.sequence <= after:
                            raise LogReplacedError(f"the log was rewound to before message {after}")
                        delivered, after = batch[-1].number, batch[-1].record.sequence
                        anchor = _anchor(batch[-1])
                        yield batch
                        if not follow and after >= state.last_seq:
                            break
                    return

    @asynccontextmanager
    async def _consumer(self, subject: str | None, after: int) -> AsyncIterator[Puller]:
        config = ConsumerConfig(
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=after + 1,
            filter_subject=subject,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=30,
            mem_storage=True,
            num_replicas=1,
        )
        with attempting("read the log"):
            # The consumer is named: a request without a name in its subject could name any consumer in its body, where
            # permissions do not look.
            made = await insisting(lambda: self.jetstream.add_consumer(STREAM, config, name=secrets.token_hex(8)))
            name = made.name
        try:
            async with pulling(self.client, STREAM, name) as puller:
                yield puller
        finally:
            # Not waiting for the answer: the server may be gone, and it removes idle consumers by itself.
            with suppress(nats.errors.Error, OSError):
                delete = f"$JS.API.CONSUMER.DELETE.{STREAM}.{name}"
                await self.client.publish(delete, reply=self.client.new_inbox())


def _anchor(delivery: Delivery) -> Anchor:
    return Anchor(delivery.record.sequence, delivery.message.data)


def _tell(traced: Traced, batch: list[Delivery]) -> None:
    for delivery in batch:
        if parents := traceparents_in(delivery.message.headers):
            traced(delivery.record, parents)
