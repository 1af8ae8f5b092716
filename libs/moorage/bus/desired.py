"""The stream beside the log, which keeps each node's latest desired state and nothing else."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import count

import nats.errors
from nats.aio.client import Client
from nats.js.api import StreamConfig, StreamInfo

from moorage.bus.errors import BusError, attempting
from moorage.bus.headers import Traceparents, headers_of
from moorage.bus.log import Log
from moorage.bus.streams import describe, find, make, replicate
from moorage.events.base import REGISTRAR
from moorage.events.nodes import DesiredStateSet
from moorage.events.records import Origin, Record, decode, encode
from moorage.events.subjects import DESIRED_SUBJECTS, desired_subject
from moorage.model.desired import DesiredState

STREAM = "MOORAGE_NODES"

_ANSWER_SECONDS = 2
_ACK_SECONDS = 5
_AT_ONCE = 200


async def fetch(client: Client, subject: str) -> Record | None:
    """Fetches a node's desired state, or None if there is no message.

    It needs no consumer, and uses a request that permissions can confine to one node.
    """
    with attempting("fetch the desired state"):
        try:
            answer = await client.request(f"$JS.API.DIRECT.GET.{STREAM}.{subject}", timeout=_ANSWER_SECONDS)
        except (nats.errors.NoRespondersError, TimeoutError):  # a stream that does not exist gives no answer
            return None
    return decode(0, 0, subject, answer.data) if answer.data else None


class DesiredStates:
    """Writes desired states during one leadership term of the registrar, which is their only writer.

    It knows what the stream should hold, so it can detect any loss or other write.
    """

    def __init__(self, log: Log, epoch: int, info: StreamInfo) -> None:
        self._log = log
        self._epoch = epoch
        self._numbers = count(1)
        self._last = info.state.last_seq
        self._subjects = set(info.state.subjects or ())

    @classmethod
    async def open(cls, log: Log, epoch: int, replicas: int = 1) -> "DesiredStates":
        config = StreamConfig(
            STREAM, "What each node should enforce", [DESIRED_SUBJECTS], max_msgs_per_subject=1, allow_direct=True
        )
        with attempting("open the stream of desired states"):
            info = await find(log.jetstream, STREAM) or await make(log.jetstream, config, replicas)
            await replicate(log.jetstream, info, replicas)
            return cls(log, epoch, await log.jetstream.stream_info(STREAM, subjects_filter=DESIRED_SUBJECTS))

    async def load(self) -> list[DesiredState]:
        subjects, records = sorted(self._subjects), []
        for start in range(0, len(subjects), _AT_ONCE):
            records += await asyncio.gather(*(fetch(self._log.client, s) for s in subjects[start : start + _AT_ONCE]))
        if None in records:
            raise BusError(f"cannot read the stream {STREAM}: NATS did not answer in time")
        return [each.event.desired for each in records if each and isinstance(each.event, DesiredStateSet)]

    async def publish(
        self, states: Sequence[DesiredState], traces: Mapping[str, Traceparents] | None = None
    ) -> list[str]:
        """Publishes the states, and returns the nodes whose state is too large for one message.

        Those nodes keep their previous state.
        """
        messages = {}
        for state in states:
            origin = Origin(self._log.id, REGISTRAR, self._epoch, next(self._numbers))
            messages[state.node] = encode(origin, DesiredStateSet(state))
        too_large = [node for node, data in messages.items() if len(data) > self._log.client.max_payload]
        sendable = [(node, data) for node, data in messages.items() if node not in too_large]
        for start in range(0, len(sendable), _AT_ONCE):
            await self._send(sendable[start : start + _AT_ONCE], traces or {})
        self._last += len(sendable)
        self._subjects.update(desired_subject(node) for node, _ in sendable)
        return too_large

    async def _send(self, messages: list[tuple[str, bytes]], traces: Mapping[str, Traceparents]) -> None:
        with attempting("publish a desired state"):
            async with asyncio.timeout(_ACK_SECONDS), self._log.outbox.batch() as batch:
                for node, data in messages:
                    headers = headers_of(traces.get(node, ()), self._log.client.max_payload - len(data))
                    await batch.add(desired_subject(node), data, headers)
                await batch.stored()

    async def forget(self, node: str) -> None:
        with attempting("remove a desired state"):
            await self._log.jetstream.purge_stream(STREAM, subject=desired_subject(node))
        self._subjects.discard(desired_subject(node))

    async def verify(self) -> None:
        """Raises unless the stream is as this object's writes left it. Call it only between writes."""
        with attempting("check the stream of desired states"):
            state = (await describe(self._log.jetstream, STREAM)).state
        if (state.last_seq, state.messages) != (self._last, len(self._subjects)):
            raise BusError(f"the stream {STREAM} has lost messages, or has another writer")
