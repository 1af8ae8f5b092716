"""Discovers the hardware again at intervals. Files are read in a thread, so a slow one delays nothing else."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.enforcer.discovery.gpus import Gpus
from moorage.enforcer.discovery.neighbours import KubeletReader, processes
from moorage.enforcer.discovery.sysfs import read_machine
from moorage.model.hardware import GpuUsage, Hardware
from moorage.runtime.tasks import side_by_side

_WITHOUT_NVML_SECONDS = 300
"""How often to try NVML again where it is absent, since a driver may be installed later."""


def discover(host: Path, reader: KubeletReader | None = None) -> Hardware:
    """Reads the hardware, except what only NVML knows. Repeated calls should pass the same `reader`."""
    machine, running = read_machine(host), processes(host)
    kubelet, problems = (reader or KubeletReader(host)).read(running.get("kubelet"))
    return replace(
        machine, kubelet=kubelet, has_koordlet="koordlet" in running, problems=(*machine.problems, *problems)
    )


class Discovery:
    def __init__(
        self,
        host: Path,
        every_seconds: float,
        changed: Callable[[Hardware], None],
        sampled: Callable[[Sequence[GpuUsage]], None] = lambda _: None,
    ) -> None:
        self._host = host
        self._every_seconds = every_seconds
        self._changed, self._sampled = changed, sampled
        self._gpus = Gpus(host)
        self._kubelet = KubeletReader(host)
        self._machine: Hardware | None = None
        self._told: Hardware | None = None
        self.has_asked_nvml = False
        """Whether NVML has been queried once. A report before that would take the GPUs' zones away."""

    async def run(self) -> None:
        try:
            await side_by_side(self._read_files(), self._ask_nvml())
        finally:
            await self._gpus.close()

    async def _read_files(self) -> None:
        while True:
            self._machine = await asyncio.to_thread(discover, self._host, self._kubelet)
            self._tell()
            await asyncio.sleep(self._every_seconds)

    async def _ask_nvml(self) -> None:
        while True:
            works = await self._gpus.ask()
            self._sampled(self._gpus.usage)
            if not self.has_asked_nvml:
                self.has_asked_nvml, self._told = True, None
            self._tell()
            await asyncio.sleep(self._every_seconds if works or self._gpus.found else _WITHOUT_NVML_SECONDS)

    def _tell(self) -> None:
        if machine := self._machine:
            problems = (*machine.problems, *filter(None, [self._gpus.problem]))
            hardware = replace(machine, devices=self._gpus.joined_to(machine.devices), problems=problems)
            if hardware != self._told:
                self._told = hardware
                self._changed(hardware)
