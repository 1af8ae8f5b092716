"""What can go wrong between Moorage and the bus. Each message is one line for an operator."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import nats.errors
import nats.js.errors
from nats.aio.client import Client

IF_THE_DISK_IS_FULL = "if the disk of its store is or was full, make room and restart nats-server"
"""NATS tells no client of a full disk. It stops answering them, and goes on so when there is room again."""
_NO_ROOM = ("insufficient resources", "insufficient storage resources available", "no space left on device")


class BusError(Exception):
    """A failure of NATS that may be temporary, so callers log it once and start over."""


class LogReplacedError(BusError):
    """The log was deleted, rewound or trimmed under its reader or writer. Nothing derived from the old one is valid."""


@contextmanager
def attempting(what: str) -> Iterator[None]:
    try:
        yield
    except (nats.js.errors.ServiceUnavailableError, nats.js.errors.NoStreamResponseError) as error:
        cause = getattr(error, "description", None) or "JetStream is not enabled or not ready, or the stream is gone"
        raise BusError(f"cannot {what}: {_explained(cause)}") from None
    except nats.js.errors.APIError as error:
        raise BusError(f"cannot {what}: {_explained(error.description or '')}") from None
    except TimeoutError:
        raise BusError(f"cannot {what}: NATS did not answer in time") from None
    except (nats.errors.Error, OSError) as error:
        raise BusError(f"cannot {what}: {str(error) or type(error).__name__}") from None


@asynccontextmanager
async def storing(what: str, client: Client) -> AsyncIterator[None]:
    """As `attempting`, but a server that is connected and silent may have a full disk."""
    with attempting(what):
        try:
            yield
        except TimeoutError:
            if not client.is_connected:
                raise
            cause = f"NATS did not answer in time, though it is connected; {IF_THE_DISK_IS_FULL}"
            raise BusError(f"cannot {what}: {cause}") from None


def _explained(cause: str) -> str:
    return f"NATS has no room ({cause}); {IF_THE_DISK_IS_FULL}" if cause.endswith(_NO_ROOM) else cause
