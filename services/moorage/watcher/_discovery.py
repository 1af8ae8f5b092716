"""Waits for optional APIs to be installed, with one request for all of them.

A cluster lacks most of them for good, and asking after each would fill its audit log with a dozen 404s a second.
"""

import asyncio
import math
import time
from collections.abc import Sequence

from moorage.kube.client import Client, decode_answer
from moorage.kube.wire.meta import Wire

_POLL_SECONDS = 2.0


class _Version(Wire):
    group_version: str


class _Group(Wire):
    versions: list[_Version]


class _GroupList(Wire):
    groups: list[_Group]


class Discovery:
    """The API server's list of groups. That can lag behind what it serves, so it only says when to ask again."""

    def __init__(self, client: Client, poll_seconds: float = _POLL_SECONDS) -> None:
        self._client, self._poll_seconds = client, poll_seconds
        self._listed: set[str] = set()
        self._read_at = -math.inf
        self._lock = asyncio.Lock()

    async def until_listed(self, group: str, versions: Sequence[str]) -> None:
        """Returns at the first poll that shows the group in one of these versions."""
        while True:
            await asyncio.sleep(self._read_at + self._poll_seconds - time.monotonic())
            await self._poll()
            if any(f"{group}/{version}" in self._listed for version in versions):
                return

    async def _poll(self) -> None:
        async with self._lock:
            if time.monotonic() - self._read_at > self._poll_seconds / 2:
                groups = decode_answer(await self._client.request("GET", "/apis"), _GroupList).groups
                self._listed = {each.group_version for group in groups for each in group.versions}
                self._read_at = time.monotonic()
