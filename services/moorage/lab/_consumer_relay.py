"""Checks the requests for a consumer that come from clients without a login, and passes on the harmless ones.

Permissions see only a request's subject. Its body can name the binders' consumer, or have messages pushed to any
subject in the streams' account. The chart forbids the requests that have no name in their subject, but a client
library's ordered consumer sends just those.
"""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import nats.errors
from nats.aio.msg import Msg

from moorage.bus.connection import Bus
from moorage.bus.work import CONSUMER
from moorage.lab._accounts import DELIVERIES, RELAYED, STREAMS

_SUBJECT = re.compile(r"\$JS\.API\.CONSUMER\.(?:DURABLE\.)?CREATE\.(?P<stream>[^.]+)(?:\.(?P<name>[^.]+)(?:\..+)?)?")
_FIELD = re.compile(r"[a-z_]+")
"""The field names that a request may use.

The server matches names in any case, so it would obey a `Name` that was not checked.
"""
_NAME = re.compile(r"[^\s./\\*>]*")
"""The consumer names that are allowed. A name becomes a folder in the server's store."""
_INBOX = re.compile(r"_INBOX\.[\w-]+")
_ANSWER_SECONDS = 5
_BAD_REQUEST = 10003


class RefusedError(Exception):
    pass


def checked(subject: str, body: bytes) -> bytes:
    """Checks a request to create a consumer, and raises `RefusedError` if it is not allowed.

    Returns the body encoded anew, so that the server reads exactly what was checked.
    """
    named = _SUBJECT.fullmatch(subject)
    if not named or named["stream"] not in STREAMS:
        raise RefusedError(f"without a login, a consumer can read only {' or '.join(STREAMS)}")
    try:
        request = _fields(json.loads(body))
        encoded = json.dumps(request).encode()
    except (ValueError, RecursionError):
        raise RefusedError("the request is not valid JSON") from None
    config = _fields(request.get("config"))
    for name in filter(None, (named["name"], config.get("name"), config.get("durable_name"))):
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise RefusedError("a consumer's name cannot have white space or any of . / \\ * >")
        if name.casefold() == CONSUMER:
            raise RefusedError("that needs a login; pass --nats-user and --nats-password-file")
    if (target := config.get("deliver_subject")) and not _INBOX.fullmatch(str(target)):
        raise RefusedError(f"without a login, a push consumer can deliver only to {DELIVERIES}")
    if config.get("direct") or config.get("sourcing"):
        raise RefusedError("a consumer for a mirror or a source needs a login")
    return encoded


def _fields(value: object) -> dict[str, Any]:
    if not isinstance(value, dict) or not all(map(_FIELD.fullmatch, value)):
        raise RefusedError("the request and its config must be objects whose fields are in lower case")
    return value


@asynccontextmanager
async def relaying(login_url: str) -> AsyncIterator[None]:
    """Relays anonymous consumer requests while the block runs.

    It survives restarts of the server, and leaves reporting them to the services.
    """
    async with Bus(login_url, "relay", lambda _: None) as bus:
        client = await bus.connected()

        async def relay(request: Msg) -> None:
            subject = request.subject.removeprefix(RELAYED)
            with suppress(nats.errors.Error):  # the client's own request then times out
                try:
                    answer = (await client.request(subject, checked(subject, request.data), _ANSWER_SECONDS)).data
                except RefusedError as refusal:
                    error = {"code": 400, "err_code": _BAD_REQUEST, "description": str(refusal)}
                    answer = json.dumps({"error": error}).encode()
                await client.publish(request.reply, answer)

        await client.subscribe(f"{RELAYED}>", cb=relay)
        await client.flush()
        yield
