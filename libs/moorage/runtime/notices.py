"""Writes Kubernetes Events, as `kubectl describe` shows them. They give way to Bindings, and nothing waits for them."""

import asyncio
import hashlib
import logging
import time
from collections import deque
from collections.abc import Callable

from moorage.kube.client import Client, path_of, timestamp
from moorage.kube.errors import KubeError, StatusError
from moorage.model.notices import Notice
from moorage.model.placements import MESSAGE_LENGTH
from moorage.model.values import shorten
from moorage.runtime.tasks import side_by_side
from moorage.runtime.trouble import Trouble

_BACKLOG = 50_000
_WRITERS = 16
_TRIES = 3
_BUSY_PAUSE_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 30


class Notices:
    """A bounded queue of Kubernetes Events, and the tasks that write them."""

    def __init__(self, client: Client, logger: logging.Logger, busy: Callable[[], bool] = lambda: False) -> None:
        self._client = client
        self._busy = busy
        self._backlog: deque[tuple[Notice, str, float]] = deque()
        self._waiting = asyncio.Event()
        self._trouble = Trouble(logger)

    @property
    def waiting(self) -> int:
        return len(self._backlog)

    def add(self, notice: Notice) -> None:
        if len(self._backlog) >= _BACKLOG:
            self._backlog.popleft()
            self._trouble.report(KubeError("Events cannot be written as fast as they come, so the oldest are dropped"))
        self._backlog.append((notice, timestamp(), time.monotonic() + _LONGEST_WAIT_SECONDS))
        self._waiting.set()

    async def run(self) -> None:
        await side_by_side(*(self._write_for_ever(yields=number > 0) for number in range(_WRITERS)))

    async def flush(self) -> None:
        self._busy = lambda: False
        await side_by_side(*(self._write_all(yields=False) for _ in range(_WRITERS)))

    async def _write_for_ever(self, *, yields: bool) -> None:
        while True:
            await self._waiting.wait()
            await self._write_all(yields=yields)
            self._waiting.clear()

    async def _write_all(self, *, yields: bool) -> None:
        """Writes Events until the queue is empty.

        With `yields`, it pauses while the service is busy, unless the queue is half full or its first has waited long.
        One writer only slows down, so that Events trickle on under any load.
        """
        while self._backlog:
            notice, at, due = self._backlog[0]
            gives_way = len(self._backlog) < _BACKLOG // 2 and time.monotonic() < due and self._busy()
            if not (gives_way and yields):
                self._backlog.popleft()
                await self._write(notice, at)
            if gives_way:
                await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    async def _write(self, notice: Notice, at: str) -> None:
        about = notice.about
        digest = hashlib.sha256(repr(notice).encode()).hexdigest()[:16]
        involved = {"apiVersion": notice.api_version, "kind": notice.kind, "name": about.name, "uid": about.uid}
        body = {
            "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": involved | {"namespace": about.namespace},
            "type": "Normal" if notice.reason in ("Scheduled", "Resized") else "Warning",
            "reason": notice.reason,
            "message": shorten(notice.message, MESSAGE_LENGTH),
            "source": {"component": "moorage"},
            "reportingComponent": "moorage",
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        }
        for _ in range(_TRIES):
            try:
                await self._client.request("POST", path_of("/api/v1", "events", about.namespace or "default"), body)
                return
            except KubeError as error:
                if isinstance(error, StatusError) and not error.is_transient:
                    if error.code not in (404, 409) and "being terminated" not in error.message:
                        self._trouble.report(error)
                    return
                await self._trouble.pause(error)
