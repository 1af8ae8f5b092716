"""What can go wrong between Moorage and the bus. Each message is one line for an operator."""

from collections.abc import Iterator
from contextlib import contextmanager

import nats.errors
import nats.js.errors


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
        raise BusError(f"cannot {what}: {cause}") from None
    except nats.js.errors.APIError as error:
        raise BusError(f"cannot {what}: {error.description}") from None
    except TimeoutError:
        raise BusError(f"cannot {what}: NATS did not answer in time") from None
    except (nats.errors.Error, OSError) as error:
        raise BusError(f"cannot {what}: {str(error) or type(error).__name__}") from None
