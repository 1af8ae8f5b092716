"""Anonymous network namespaces. Each is destroyed, with all that is in it, when nothing refers to it any longer."""

import asyncio
import ctypes
import os
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pyroute2 import IPRoute

from moorage.lab.errors import LabError
from moorage.lab.processes import LOOPBACK
from moorage.runtime.tasks import first_to_end

T = TypeVar("T")

_NEW_USER, _NEW_NET = 0x1000_0000, 0x4000_0000
_libc = ctypes.CDLL(None, use_errno=True)


class Namespace:
    """A new network namespace. Only threads and processes that are started for it ever enter it."""

    def __init__(self) -> None:
        def make() -> int:
            _check(_libc.unshare(_NEW_NET))
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        try:
            self.fd = _in_a_thread(make)
        except OSError as error:
            raise LabError(f"cannot make a network namespace: {error.strerror}") from None
        self.configure(lambda route: route.link("set", index=1, state="up"))
        self.set("ipv6/conf/default/accept_dad", 0)

    def close(self) -> None:
        os.close(self.fd)

    def enter(self) -> None:
        _check(_libc.setns(self.fd, _NEW_NET))

    def call(self, work: Callable[[], T]) -> T:
        def inside() -> T:
            self.enter()
            return work()

        return _in_a_thread(inside)

    def configure(self, work: Callable[[Any], T]) -> T:
        """Calls `work` inside the namespace, with a pyroute2 `IPRoute`."""

        def with_route() -> T:
            with IPRoute() as route:
                return work(route)

        return self.call(with_route)

    def set(self, sysctl: str, value: int) -> None:
        self.call(lambda: Path("/proc/sys/net", sysctl).write_text(str(value)))

    def socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM) -> socket.socket:
        return self.call(lambda: socket.socket(family, kind))

    @asynccontextmanager
    async def relay(self, url: str, at_port: int | None = None) -> AsyncIterator[None]:
        """Makes a server on the machine's loopback answer on this namespace's too, by default at the same port."""
        port = urlsplit(url).port

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer), suppress(OSError, asyncio.CancelledError):
                answers, requests = await asyncio.open_connection(LOOPBACK, port)
                with closing(requests):
                    await first_to_end(_copy(reader, requests), _copy(answers, writer))

        listener = self.call(lambda: socket.create_server((LOOPBACK, at_port or port)))
        with closing(await asyncio.start_server(serve, sock=listener)):
            yield


def can_make_namespaces() -> bool:
    return _in_a_thread(lambda: bool(_libc.unshare(_NEW_NET) == 0))


def become_root_in_a_user_namespace() -> None:
    """Moves this process into a new user namespace, in which it is root. The process must have only one thread."""
    maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    try:
        _check(_libc.unshare(_NEW_USER))
        for name, content in maps.items():
            Path("/proc/self", name).write_text(content)
    except OSError as error:
        raise LabError(f"this needs root or user namespaces, and making one failed: {error.strerror}") from None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(2**16):
        writer.write(data)
        await writer.drain()


def _in_a_thread(work: Callable[[], T]) -> T:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
