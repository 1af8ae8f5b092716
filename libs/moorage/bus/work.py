"""The one durable consumer through which all binders share the planner's decisions."""

from contextlib import AbstractAsyncContextManager, suppress

from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy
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
        consumer = await _existing_in_old_cluster(log) or await log.jetstream.add_consumer(STREAM, config)
        # After a rewind, the consumer would deliver nothing until the log had grown back to its position.
        if consumer.delivered and consumer.delivered.stream_seq > (await log.verify()).last_seq:
            await log.jetstream.delete_consumer(STREAM, CONSUMER)
            await log.jetstream.add_consumer(STREAM, config)


async def _existing_in_old_cluster(log: Log) -> ConsumerInfo | None:
    """In a cluster of nats-server 2.9, adding a consumer again while its stream gains copies can leave it with one.

    Elsewhere it is not looked up, since that takes a permission more.
    """
    version = log.client.connected_server_version
    if (version.major, version.minor) < (2, 10):
        cluster = (await log.jetstream.stream_info(STREAM)).cluster
        if cluster and cluster.name:
            with suppress(NotFoundError):
                found: ConsumerInfo = await log.jetstream.consumer_info(STREAM, CONSUMER)
                return found
    return None


def decisions(log: Log) -> AbstractAsyncContextManager[Puller]:
    return pulling(log.client, STREAM, CONSUMER)
