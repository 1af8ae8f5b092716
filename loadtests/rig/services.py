"""Moorage's services as separate processes, with standbys."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.lab.processes import Process

LEADERS = ("watcher", "planner", "allocator", "registrar")
ROLES = (*LEADERS, "binder")

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


class Services:
    def __init__(self, client: Client, folder: Path, variables: Mapping[str, object]) -> None:
        self.copies: dict[str, list[Process]] = {}
        self._client, self._folder, self._variables = client, folder, variables

    def __iter__(self) -> Iterator[Process]:
        for copies in self.copies.values():
            yield from copies

    def add(self, role: str, *flags: str) -> Process:
        copies = self.copies.setdefault(role, [])
        name, variables = f"{role}-{len(copies)}", {"XDG_STATE_HOME": self._folder, **self._variables}
        command = ["env", *(f"{key}={value}" for key, value in variables.items()), sys.executable, "-m", "moorage.cli"]
        copies.append(Process(name, [*command, role, *flags], self._folder / f"{name}.log"))
        return copies[-1]

    async def lease(self, role: str) -> dict[str, object]:
        """Its spec, or nothing if that cannot be read just now."""
        try:
            return json.loads(await self._client.request("GET", f"{_LEASES}/moorage-{role}"))["spec"]
        except KubeError:
            return {}

    async def leader(self, role: str) -> Process | None:
        """The running copy that holds the role's Lease. A holder's name has its process id in it."""
        holder = str((await self.lease(role)).get("holderIdentity", ""))
        return next((each for each in self.copies[role] if each.running and f"_{each.pid}_" in holder), None)

    def defects(self) -> list[str]:
        return [f"{each.log} has a traceback" for each in self if "Traceback" in each.log.read_text(errors="replace")]


@contextmanager
def services(client: Client, folder: Path, variables: Mapping[str, object]) -> Iterator[Services]:
    folder.mkdir(parents=True, exist_ok=True)
    running = Services(client, folder, variables)
    try:
        yield running
    finally:
        for process in running:
            process.stop(grace_seconds=0)
