"""Watches the disk under a nats-server that Moorage has started.

A server that has once failed to write stores nothing more, even when there is room again. One that starts on a nearly
full disk limits its store to what was free then. Only a restart mends either.
"""

import logging
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

ROOM_BYTES = 8 * 2**20
"""The free space with which a restart is worth while: one block of a stream."""

_FULL_BYTES = 2**16
_READ_BYTES = 2**20
_WRITE_FAILED = re.compile(rb"no space left|disk quota exceeded|resources, will be DISABLED")
_AT_LIMIT = re.compile(rb"resource limits exceeded for server|insufficient storage resources")

logger = logging.getLogger("moorage.nats")


class DiskWatch:
    """It lasts for one run of the server. It reads the server's log, and looks at the disk too.

    The log may be on that disk, and nats-server 2.9 hangs on a failed write without a word.
    """

    def __init__(self, directory: Path, server_log: Path) -> None:
        self._directory, self._server_log = directory, server_log
        self._read = 0
        with suppress(OSError):
            self._read = server_log.stat().st_size
        self._free_at_start = self._free()
        self._needed = 0
        """The free bytes at which to restart the server. Zero while it is sound."""

    @property
    def has_room(self) -> bool:
        return self._free() >= ROOM_BYTES

    def calls_for_restart(self) -> bool:
        """Whether the server has run out of room, and there is some now. It logs the first when it happens."""
        free, said = self._free(), self._news()
        if self._needed != ROOM_BYTES and (free < _FULL_BYTES or _WRITE_FAILED.search(said)):
            self._wait_for(ROOM_BYTES, "is full")
        elif not self._needed and _AT_LIMIT.search(said):
            self._wait_for(self._free_at_start + ROOM_BYTES, "is too full for nats-server's limit on its store")
        return 0 < self._needed <= free

    def _wait_for(self, needed: int, state: str) -> None:
        self._needed = needed
        message = "the disk that holds the log in %s %s; nothing is scheduled until %d MiB are free there"
        logger.error(message, self._directory, state, -(-needed // 2**20))

    def _free(self) -> int:
        try:
            return shutil.disk_usage(self._directory).free
        except OSError:  # such as a folder that was deleted, which the next start makes again
            return ROOM_BYTES

    def _news(self) -> bytes:
        with suppress(OSError), self._server_log.open("rb") as file:
            file.seek(max(self._read, file.seek(0, os.SEEK_END) - _READ_BYTES))
            said = file.read()
            self._read = file.tell()
            return said
        return b""
