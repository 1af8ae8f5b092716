"""A small disk that a test can fill: a tmpfs in a mount namespace of its own, which ends with the test."""

import errno
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_HOLD = 'mount -t tmpfs -o "size=$1" tmpfs "$2" && echo mounted && exec cat'


class Disk:
    def __init__(self, path: Path) -> None:
        self.path = path
        """Where this user's processes find the disk, whatever their mount namespace."""
        self._ballast = path / "ballast"

    def fill(self) -> None:
        """Takes all the room that is free now."""
        with self._ballast.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self) -> None:
        self._ballast.unlink(missing_ok=True)


@contextmanager
def small_disk(folder: Path, size: str = "64m") -> Iterator[Disk]:
    """Mounts the disk on `folder`, which stays empty for everyone else. Filling it takes its `size` in memory."""
    folder.mkdir(parents=True, exist_ok=True)
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", _HOLD, "sh", size, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:  # it ends with its input
        if not (holder.stdout and holder.stdout.readline()):
            raise OSError("cannot mount a tmpfs in a new user and mount namespace")
        yield Disk(Path(f"/proc/{holder.pid}/root{folder.resolve()}"))
