"""Sends requests that are safe to repeat, and retries them after throttling, a server error or no answer."""

import asyncio
import random

from moorage.kube.client import JSON, Client
from moorage.kube.errors import KubeError, StatusError
from moorage.runtime.trouble import Trouble

_TRIES = 5
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 10


class Sender:
    def __init__(self, client: Client, trouble: Trouble) -> None:
        self.trouble = trouble
        self._client = client

    async def send(self, method: str, path: str, body: object = None, content_type: str = JSON) -> bytes:
        in_doubt = False
        for attempt in range(_TRIES):
            pause, is_last = _FIRST_PAUSE_SECONDS * 2**attempt, attempt == _TRIES - 1
            try:
                return await self._client.request(method, path, body, content_type=content_type)
            except StatusError as error:
                error.follows_doubt = in_doubt
                if is_last or not error.is_transient:
                    raise
                in_doubt |= not error.is_refusal
                pause = min(max(pause, error.retry_after or 0), _LONGEST_PAUSE_SECONDS)
            except KubeError as error:
                if is_last:
                    raise
                in_doubt = True
                self.trouble.report(error)
            await asyncio.sleep(pause * random.uniform(1, 1.5))
        raise AssertionError("the last try returns or raises")

    async def send_unless_stale(self, method: str, path: str, body: object, content_type: str = JSON) -> bool:
        """Sends a write that names a resourceVersion or a uid. False if the object has changed or gone."""
        try:
            await self.send(method, path, body, content_type)
        except StatusError as error:
            if error.changed_or_gone:
                return False
            raise
        return True
