"""Writes each node's NodeSLO and NodeResourceTopology, at a pace that cannot flood the API server."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from moorage.kube.client import MERGE_PATCH, path_of
from moorage.kube.errors import KubeError, StatusError
from moorage.kube.manifests import CRDS, shipped
from moorage.kube.wire.slo import SLO_GROUP, SLO_VERSION
from moorage.kube.wire.topologies import TOPOLOGY_GROUP, TOPOLOGY_VERSIONS
from moorage.runtime.sending import Sender
from moorage.runtime.tasks import side_by_side

_WRITERS = 4
_BETWEEN_ROUNDS_SECONDS = 0.5
_AFTER_FAILURE_SECONDS = 5
_INSTALL_SECONDS = 30


class Kind(NamedTuple):
    """An API whose objects the registrar writes, one for each node."""

    name: str
    plural: str
    group: str
    versions: tuple[str, ...]


SLOS = Kind("NodeSLO", "nodeslos", SLO_GROUP, (SLO_VERSION,))
TOPOLOGIES = Kind("NodeResourceTopology", "noderesourcetopologies", TOPOLOGY_GROUP, TOPOLOGY_VERSIONS)

Key = tuple[Kind, str]
"""A record's API and its node's name."""


class Write(NamedTuple):
    """A write that creates, patches or deletes one record."""

    version: str
    """The record's resourceVersion. Empty if it does not exist yet."""
    fields: dict[str, Any] | None
    """The fields to write, as a merge patch. None deletes the record."""


class RecordWriter:
    """Sends the writes that are due in rounds, retries them, and installs the CRDs that they need."""

    def __init__(self, sender: Sender, lacking: Callable[[], list[Kind]]) -> None:
        self._sender = sender
        self._lacking = lacking
        self._due: dict[Key, Write] = {}
        self._sent: dict[Key, Write] = {}
        """The writes that were sent, each kept until a fact shows what came of it."""
        self._not_before: dict[Key, float] = {}

    @property
    def waiting(self) -> int:
        return len(self._due)

    def update(self, writes: Mapping[Key, Write | None]) -> None:
        for key, write in writes.items():
            if write is None or write != self._sent.get(key):
                for table in (self._due, self._sent, self._not_before):
                    table.pop(key, None)
                self._due |= {key: write} if write else {}

    async def run(self) -> None:
        await side_by_side(self._install(SLOS), self._install(TOPOLOGIES), self._write_in_rounds())

    async def _install(self, kind: Kind) -> None:
        """Installs the kind's CRD whenever it is needed and missing.

        It only creates, so it never replaces an installed one.
        """
        while True:
            await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)
            if kind in self._lacking():
                try:
                    await self._sender.send_unless_stale("POST", CRDS, shipped(kind.plural))
                except KubeError as error:
                    advice = f"kubectl create -f deploy/k8s/crds/{kind.plural}.yaml"
                    self._sender.trouble.report(KubeError(f"cannot install the {kind.name} API ({advice}): {error}"))
                await asyncio.sleep(_INSTALL_SECONDS)

    async def _write_in_rounds(self) -> None:
        while True:
            await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)
            now = asyncio.get_running_loop().time()
            if keys := [key for key in self._due if self._not_before.get(key, 0) <= now]:
                await side_by_side(*(self._write_each(keys[first::_WRITERS]) for first in range(_WRITERS)))

    async def _write_each(self, keys: list[Key]) -> None:
        for key in keys:
            if write := self._due.pop(key, None):
                self._sent[key] = write
                try:
                    await self._write(*key, write)
                except KubeError as error:
                    self._sender.trouble.report(KubeError(f"cannot write a {key[0].name}: {error}"))
                    if self._sent.pop(key, None):
                        self._due[key] = write
                        self._not_before[key] = asyncio.get_running_loop().time() + _AFTER_FAILURE_SECONDS
                    await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)

    async def _write(self, kind: Kind, node: str, write: Write) -> None:
        """Sends one write. A conflict is no failure: what caused it comes back as a fact."""
        for version in kind.versions:
            try:
                await self._sender.send(*_request(kind, version, node, write))
                return
            except StatusError as error:
                if not error.changed_or_gone:
                    raise
                if error.code != 404:
                    return


def _request(kind: Kind, version: str, node: str, write: Write) -> tuple[str, str, object, str]:
    root, plain = f"/apis/{kind.group}/{version}", "application/json"
    path = path_of(root, kind.plural, name=node)
    if write.fields is None:
        return "DELETE", path, {"preconditions": {"resourceVersion": write.version}}, plain
    metadata = write.fields.get("metadata", {})
    if write.version:
        return "PATCH", path, write.fields | {"metadata": metadata | {"resourceVersion": write.version}}, MERGE_PATCH
    named = {"apiVersion": f"{kind.group}/{version}", "kind": kind.name, "metadata": metadata | {"name": node}}
    return "POST", path_of(root, kind.plural), write.fields | named, plain
