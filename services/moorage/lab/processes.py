"""Child processes that cannot outlive their parent, however it ends."""

import asyncio
import ctypes
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from moorage.lab.errors import LabError

LOOPBACK = "127.0.0.1"

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def free_ports(count: int) -> list[int]:
    return [_reserved_port() for _ in range(count)]


def _reserved_port() -> int:
    """A port that is left in TIME_WAIT: for a minute the kernel picks it for nobody, but a server can still bind it."""
    with socket.create_server((LOOPBACK, 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


class Process:
    """A child process with a log file.

    Start it from the main thread: Linux ends it when the thread that started it ends.
    """

    def __init__(
        self, name: str, command: Sequence[object], log: Path, prepare: Callable[[], None] = lambda: None
    ) -> None:
        """`prepare` runs in the child, before the command."""
        self._prepare = prepare
        self.name = name
        self.log = log
        self._command = [str(part) for part in command]
        self.start()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def start(self) -> None:
        with self.log.open("ab") as output:
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that Ctrl-C reaches only the parent, which stops things in order
                preexec_fn=self._set_up_child,
            )

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def stop(self, grace_seconds: float = 5) -> int:
        if grace_seconds:
            self._child.terminate()
        try:
            return self._child.wait(grace_seconds)
        except subprocess.TimeoutExpired:
            self._child.kill()
            return self._child.wait()

    async def until(self, ready: Callable[[], Awaitable[bool]], seconds: float = 90) -> None:
        deadline = asyncio.get_running_loop().time() + seconds
        while not await ready():
            if not self.running or asyncio.get_running_loop().time() > deadline:
                raise self.failure("did not start")
            await asyncio.sleep(0.05)

    def failure(self, what: str) -> LabError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
        return LabError(f"{self.name} {what}. The end of its log:\n{tail}")

    def _set_up_child(self) -> None:
        die_with_parent()
        self._prepare()


def die_with_parent() -> None:
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
