"""Lets commands find the NATS URL of a demo or `moorage run` on this machine.

Each of those writes its URL to a file, and holds a lock on the file for as long as it runs.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from moorage.cli._flags.options import state_directory
from moorage.model._errors import MoorageError


@contextmanager
def announced(nats_url: str) -> Iterator[None]:
    """Publishes the URL within the block. This is only a convenience, so a read-only home folder is no error."""
    path = state_directory() / "running" / str(os.getpid())
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            note = stack.enter_context(path.open("w"))
            stack.callback(path.unlink, missing_ok=True)
            fcntl.flock(note, fcntl.LOCK_EX)
            print(nats_url, file=note, flush=True)
        yield


def find_nats() -> str:
    urls = set()
    for path in (state_directory() / "running").glob("*"):
        with suppress(FileNotFoundError), path.open() as note:
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                urls.add(note.read().strip())
    if len(urls) == 1:
        return urls.pop()
    found = f"{len(urls)} copies of Moorage are" if urls else "no demo or `moorage run` is"
    raise MoorageError(f"{found} running on this machine; name the log with --nats URL")
