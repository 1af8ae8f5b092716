"""Writes NodeSLOs. Enforcers never wait for that, so it goes at a pace that cannot flood the API server."""

import asyncio
from collections.abc import Callable, Mapping

from moorage.kube.client import MERGE_PATCH, path_of
from moorage.kube.crds import CRDS, definition
from moorage.kube.errors import KubeError
from moorage.kube.wire.slo import SLO_GROUP, SLO_VERSION, slo_spec
from moorage.registrar.registry import SloWrite
from moorage.runtime.sending import Sender
from moorage.runtime.tasks import side_by_side

_ROOT = f"/apis/{SLO_GROUP}/{SLO_VERSION}"
_WRITERS = 4
_BETWEEN_ROUNDS_SECONDS = 0.5
_AFTER_FAILURE_SECONDS = 5
_INSTALL_SECONDS = 30


class SloWriter:
    def __init__(self, sender: Sender, lacks_api: Callable[[], bool]) -> None:
        self._sender = sender
        self._lacks_api = lacks_api
        self._due: dict[str, SloWrite] = {}
        self._sent: dict[str, SloWrite] = {}
        """Until a fact shows what came of it."""

    def update(self, writes: Mapping[str, SloWrite | None]) -> None:
        for node, write in writes.items():
            if write is None or write != self._sent.get(node):
                self._due.pop(node, None)
                self._sent.pop(node, None)
                self._due |= {node: write} if write else {}

    async def run(self) -> None:
        await side_by_side(self._install_api(), self._write_in_rounds())

    async def _install_api(self) -> None:
        """Only by creating it, so one that is installed is never replaced."""
        while True:
            await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)
            if self._lacks_api():
                try:
                    await self._sender.send_unless_stale("POST", CRDS, definition("nodeslos"))
                except KubeError as error:
                    advice = "shaping works without it; for NodeSLOs, run kubectl create -f deploy/k8s/crds"
                    self._sender.trouble.report(KubeError(f"cannot install the NodeSLO API ({advice}): {error}"))
                await asyncio.sleep(_INSTALL_SECONDS)

    async def _write_in_rounds(self) -> None:
        while True:
            await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)
            if nodes := list(self._due):
                await side_by_side(*(self._write_each(nodes[first::_WRITERS]) for first in range(_WRITERS)))

    async def _write_each(self, nodes: list[str]) -> None:
        for node in nodes:
            if write := self._due.pop(node, None):
                self._sent[node] = write
                try:
                    await self._write(write)
                except KubeError as error:
                    self._sender.trouble.report(KubeError(f"cannot write a NodeSLO: {error}"))
                    if self._sent.pop(node, None):
                        self._due[node] = write
                    await asyncio.sleep(_AFTER_FAILURE_SECONDS)

    async def _write(self, write: SloWrite) -> None:
        """A conflict is no failure: what caused it comes back as a fact."""
        send, path = self._sender.send_unless_stale, path_of(_ROOT, "nodeslos", name=write.node)
        if write.settings is None:
            await send("DELETE", path, {"preconditions": {"resourceVersion": write.version}})
        elif write.version:
            patch = {"metadata": {"resourceVersion": write.version}, "spec": slo_spec(*write.settings)}
            await send("PATCH", path, patch, MERGE_PATCH)
        else:
            named = {"apiVersion": f"{SLO_GROUP}/{SLO_VERSION}", "kind": "NodeSLO", "metadata": {"name": write.node}}
            await send("POST", path_of(_ROOT, "nodeslos"), named | {"spec": slo_spec(*write.settings)})
