"""Keeps what NVML last said, and the process that asks it."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from moorage.model.hardware import PciDevice


class Gpus:
    def __init__(self) -> None:
        self.found: tuple[PciDevice, ...] = ()
        self.problem = ""
        self.patience_seconds = 30.0
        self._child: Process | None = None

    async def ask(self) -> bool:
        """False where there is no NVML. A child that does not answer is waited for again, not joined by another."""
        stuck = self._child is not None and bool(self.problem)
        if self._child is None:
            command = sys.executable, "-m", "moorage.enforcer.discovery.nvml"
            self._child = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=2**20
            )
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        if not stuck:
            self._child.stdin.write(b"\n")
        try:
            async with asyncio.timeout(self.patience_seconds):
                line = await self._child.stdout.readline()
        except TimeoutError:
            self.problem = f"NVML has not answered for {self.patience_seconds:g} s, so the GPUs' health is not known"
            return True
        self.problem = ""
        try:
            self.found = msgspec.json.decode(line, type=tuple[PciDevice, ...])
        except msgspec.DecodeError:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._child.wait(), 1)
            await self.close()
            self.problem = "NVML has stopped working, so the GPUs' health is not known" if self.found else ""
            return False
        return True

    async def close(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(ProcessLookupError, TimeoutError):
                child.kill()
                async with asyncio.timeout(1):
                    await child.communicate()

    def joined_to(self, devices: Sequence[PciDevice]) -> tuple[PciDevice, ...]:
        """sysfs knows their zones and roots."""
        by_address = {each.address: each for each in devices}
        for gpu in self.found:
            place = by_address.get(gpu.address, gpu)
            by_address[gpu.address] = replace(gpu, zone=place.zone, root=place.root)
        return tuple(each for _, each in sorted(by_address.items()))
