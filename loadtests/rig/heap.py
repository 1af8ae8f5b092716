"""Reads the heap profile of a nats-server, to tell what it holds from what Go has yet to collect."""

import math
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import aiohttp

from moorage.lab.processes import LOOPBACK, free_ports

_SAMPLED_EVERY_BYTES = 512 * 1024
_SAMPLE = re.compile(r"^([1-9]\d*): (\d+) \[.*\n((?:#\t.*\n)+)", re.M)
_SERVERS_FUNCTION = re.compile(r"/server(?:/\w+)?\.(?!init\.)(\S+)\+0x")


class Heap(NamedTuple):
    allocated: int
    """Bytes, with the garbage since the last collection."""
    by_function: Counter[str]
    """The bytes that outlived the last collection, by the function that allocated them. Estimated from samples."""


class Profiler:
    def __init__(self, nats_server: Path, folder: Path) -> None:
        [self._port] = free_ports(1)
        self.program = folder / "profiled-nats-server"
        """Start this in place of nats-server. Its profiler listens on the server's own address."""
        self.program.write_text(f'#!/bin/sh\nexec {shlex.quote(str(nats_server))} --profile {self._port} "$@"\n')
        self.program.chmod(0o755)

    async def heap(self) -> Heap:
        text = await self._profile(collect=False)
        by_function: Counter[str] = Counter()
        for objects, size, stack in _SAMPLE.findall(text):
            chance = 1 - math.exp(-int(size) / int(objects) / _SAMPLED_EVERY_BYTES)
            function = _SERVERS_FUNCTION.search(stack)
            by_function[function[1] if function else "other"] += round(int(size) / chance)
        [allocated] = re.findall(r"^# HeapAlloc = (\d+)", text, re.M)
        return Heap(int(allocated), by_function)

    async def collect(self) -> None:
        """Collects garbage twice, since a sync.Pool gives up its spare buffers only at the second collection."""
        for _ in range(2):
            await self._profile(collect=True)

    async def _profile(self, *, collect: bool) -> str:
        url = f"http://{LOOPBACK}:{self._port}/debug/pprof/heap?debug=1&gc={int(collect)}"
        async with aiohttp.request("GET", url, raise_for_status=True) as response:
            return await response.text()
