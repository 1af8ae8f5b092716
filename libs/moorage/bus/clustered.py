"""Works around the ways in which a NATS cluster fails silently."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from nats.aio.client import Client
from nats.js.errors import ServiceUnavailableError

T = TypeVar("T")

_PAUSES_SECONDS = (0.25, 0.25, 0.5, 0.5, 1, 1)


async def insisting(request: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Repeats a request until one is answered, and returns the first answer. Fails when the first request times out.

    A stream without a leader drops requests. And for minutes after a server has died, the cluster still gives it its
    share of the new consumers, whose creation is then never answered.
    """
    tries: list[asyncio.Task[T]] = []
    try:
        for pause in (*_PAUSES_SECONDS, None):
            tries.append(asyncio.create_task(request()))
            done, _ = await asyncio.wait(tries, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            if done:
                break
        return done.pop().result()
    finally:
        for each in tries:
            each.cancel()  # the client can swallow that, and the request then fail after all
            each.add_done_callback(lambda task: task.cancelled() or task.exception())


@asynccontextmanager
async def moving_on_if_cut_off(client: Client) -> AsyncIterator[None]:
    """Reconnects to another server if a request times out or JetStream is unavailable.

    A server that is cut off from the others keeps its clients, though it can do nothing for them.
    """
    try:
        yield
    except (TimeoutError, ServiceUnavailableError):
        if len(client.servers) > 1:
            await client.force_reconnect()
        raise
