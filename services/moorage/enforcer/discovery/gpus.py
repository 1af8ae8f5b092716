"""Keeps NVML's latest report on the GPUs, and manages the child process that queries it."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.enforcer.discovery.files import entries
from moorage.model.hardware import GpuUsage, PciDevice


class Answer(msgspec.Struct):
    """One reply from the NVML child process."""

    gpus: tuple[PciDevice, ...] = ()
    unnamed: dict[int, str] = {}
    """The faults of the GPUs that NVML has never been able to identify, by NVML's index."""
    cannot_start: str = ""
    usage: tuple[GpuUsage, ...] = ()


class Gpus:
    def __init__(self, host: Path = Path("/")) -> None:
        self.found: tuple[PciDevice, ...] = ()
        self.usage: tuple[GpuUsage, ...] = ()
        """As of the last query. Empty if that failed."""
        self.problem = ""
        self.patience_seconds = 30.0
        self._host = host
        self._child: Process | None = None
        self._stuck = False

    async def ask(self) -> bool:
        """Queries NVML, and returns False if it is absent or not working.

        If the child process hangs, the next call waits for it again and starts no other.
        """
        self.usage = ()
        if self._child is None:
            command = sys.executable, "-m", "moorage.enforcer.discovery.nvml"
            self._child = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=2**20
            )
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        if not self._stuck:
            self._child.stdin.write(b"\n")
        try:
            async with asyncio.timeout(self.patience_seconds):
                line = await self._child.stdout.readline()
        except TimeoutError:
            self._stuck = True
            self.problem = f"NVML has not answered for {self.patience_seconds:g} s, so the GPUs' health is not known"
            return True
        self._stuck = False
        try:
            answer = msgspec.json.decode(line, type=Answer)
        except msgspec.DecodeError:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._child.wait(), 1)
            await self.close()
            self.problem = "NVML has stopped working, so the GPUs' health is not known" if self.found else ""
            return False
        if answer.cannot_start:
            await self.close()
            self.problem = f"NVML cannot start, so the GPUs' health is not known: {answer.cannot_start}"
            return False
        self.found, self.usage = (*answer.gpus, *self._left_out(answer)), answer.usage
        self.problem = "; ".join(f"NVML cannot reach GPU {index}: {why}" for index, why in answer.unnamed.items())
        return True

    def _left_out(self, answer: Answer) -> list[PciDevice]:
        """Identifies the GPUs that NVML cannot, as the driver's PCI devices that NVML does not list.

        Returns none if there are more such devices than unidentified GPUs.
        """
        bound = entries(self._host / "sys/bus/pci/drivers/nvidia") if answer.unnamed else []
        left_out = {each.name for each in bound if ":" in each.name} - {each.address for each in answer.gpus}
        if len(left_out) > len(answer.unnamed):
            return []
        fault = "; ".join(sorted(set(answer.unnamed.values())))
        return [PciDevice(address, "gpu", name="GPU", fault=fault) for address in sorted(left_out)]

    async def close(self) -> None:
        if child := self._child:
            self._child, self._stuck = None, False
            with suppress(ProcessLookupError, TimeoutError):
                child.kill()
                async with asyncio.timeout(1):
                    await child.communicate()

    def joined_to(self, devices: Sequence[PciDevice]) -> tuple[PciDevice, ...]:
        """Merges NVML's GPUs into the PCI devices from sysfs, which supply their zones and PCIe roots."""
        by_address = {each.address: each for each in devices}
        for gpu in self.found:
            place = by_address.get(gpu.address, gpu)
            by_address[gpu.address] = replace(gpu, zone=place.zone, root=place.root)
        return tuple(each for _, each in sorted(by_address.items()))
