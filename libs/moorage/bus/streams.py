"""Finds and makes streams, on as many servers as were asked for."""

from dataclasses import replace

from nats.js import JetStreamContext
from nats.js.api import StorageType, StreamConfig, StreamInfo
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from moorage.bus.clustered import insisting
from moorage.bus.errors import BusError

_NAME_IN_USE = 10058
_TOO_FEW_SERVERS = (10005, 10023, 10074)
"""JetStream's error codes for no suitable peers, insufficient resources, and not clustered."""


async def describe(jetstream: JetStreamContext, name: str) -> StreamInfo:
    """The stream's info.

    Raises if the answer comes from a replica without a leader, which may be behind, or belong to a stream that was
    deleted.
    """
    info = await insisting(lambda: jetstream.stream_info(name))
    if info.cluster and info.cluster.name and not info.cluster.leader:
        raise ServiceUnavailableError(description=f"a NATS server has a copy of {name} without a leader")
    return info


async def find(jetstream: JetStreamContext, name: str) -> StreamInfo | None:
    try:
        return await describe(jetstream, name)
    except NotFoundError:
        return None


async def make(jetstream: JetStreamContext, config: StreamConfig, replicas: int) -> StreamInfo:
    """Creates a stream. Services that start together all try, so the stream returned may be one that another made."""
    name = config.name or ""
    try:
        await jetstream.add_stream(replace(config, storage=StorageType.FILE, num_replicas=replicas))
    except APIError as error:
        if error.err_code in _TOO_FEW_SERVERS and replicas > 1:
            raise _cannot_replicate(name, replicas, error.description) from None
        if error.err_code != _NAME_IN_USE:
            raise
    return await describe(jetstream, name)


async def replicate(jetstream: JetStreamContext, info: StreamInfo, replicas: int) -> None:
    """Raises the stream's replica count to `replicas`.

    It never lowers the count, so that a service with the default cannot take an operator's replicas away.
    """
    if (info.config.num_replicas or 1) >= replicas:
        return
    if not (info.cluster and info.cluster.name):  # a lone server would accept the new count, and keep one copy
        raise _cannot_replicate(info.config.name, replicas, "NATS is not a cluster")
    try:
        await jetstream.update_stream(replace(info.config, num_replicas=replicas))
    except APIError as error:
        if error.err_code in _TOO_FEW_SERVERS:
            raise _cannot_replicate(info.config.name, replicas, error.description) from None
        raise


def _cannot_replicate(stream: str | None, replicas: int, cause: str | None) -> BusError:
    return BusError(
        f"cannot keep {replicas} copies of the stream {stream}: {cause}; "
        "start that many NATS servers in one cluster, or lower --log-replicas"
    )
