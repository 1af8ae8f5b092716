"""The one durable consumer through which all binders share the planner's decisions."""

from contextlib import AbstractAsyncContextManager

from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import NotFoundError

from moorage.bus.errors import attempting
from moorage.bus.log import STREAM, Log
from moorage.bus.pulling import Puller, pulling
from moorage.events.base import Family
from moorage.events.subjects import pattern

CONSUMER = "binders"
ACK_WAIT_SECONDS = 10


async def ensure_consumer(log: Log) -> None:
    """Creates the binders' consumer if it is missing. The planner calls this too, so that no decision predates it.

    A consumer that was lost starts again at the end of the log: the planner reissues whatever is still open.
    """
    config = ConsumerConfig(
        durable_name=CONSUMER,
        deliver_policy=DeliverPolicy.NEW,
        filter_subject=pattern(Family.DECISION),
        ack_policy=AckPolicy.EXPLICIT,
        ack_wait=ACK_WAIT_SECONDS,
        max_ack_pending=8192,
    )
    with attempting("set up the binders' consumer"):
        try:  # on nats-server 2.9, adding it again while the stream gains copies can leave it with one
            consumer = await log.jetstream.consumer_info(STREAM, CONSUMER)
        except NotFoundError:
            consumer = await log.jetstream.add_consumer(STREAM, config)
        # After a rewind, the consumer would deliver nothing until the log had grown back to its position.
        if consumer.delivered and consumer.delivered.stream_seq > (await log.verify()).last_seq:
            await log.jetstream.delete_consumer(STREAM, CONSUMER)
            await log.jetstream.add_consumer(STREAM, config)


def decisions(log: Log) -> AbstractAsyncContextManager[Puller]:
    return pulling(log.client, STREAM, CONSUMER)
