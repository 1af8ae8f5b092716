"""Lists a collection in pages and then watches it."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple

import msgspec
from msgspec import Raw, field

from moorage.kube.client import Client, Status, decode_answer
from moorage.kube.errors import KubeError, StatusError
from moorage.kube.wire.meta import Wire
from moorage.kube.wire.nesting import decoder

_PAGE_SECONDS = 70.0


class HistoryLostError(KubeError):
    """The API server cannot resume the watch from its resourceVersion, so the collection must be listed again."""


class Change(NamedTuple):
    """One watch event: an object that was added, modified or deleted."""

    deleted: bool
    object: Raw


class _Versions(Wire):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class _Page(Wire):
    metadata: _Versions
    items: list[Raw] | None = None


class _Notice(Wire):
    type: str
    object: Raw


class _Served(Wire):
    name: str


class _Discovery(Wire):
    resources: list[_Served]


_decode_page = decoder(_Page)
_decode_notice = decoder(_Notice)


class Collection:
    """One collection of the API server. It remembers the resourceVersion reached, so that a watch can be resumed."""

    def __init__(
        self, client: Client, path: str, *, name: str = "", page_size: int = 500, watch_seconds: int = 30
    ) -> None:
        """With a `name`, the collection is narrowed to that one object."""
        self._only = {"fieldSelector": f"metadata.name={name}"} if name else {}
        self._client = client
        self._path = path
        self._page_size = page_size
        self._watch_seconds = watch_seconds
        self.version = ""

    async def pages(self) -> AsyncGenerator[list[Raw]]:
        """Lists the collection in pages. Together they are one snapshot, at least as new as every earlier write."""
        params = self._only | {"limit": str(self._page_size)}
        while True:
            try:
                page = _decode_page(await self._client.request("GET", self._path, params=params, timeout=_PAGE_SECONDS))
            except (StatusError, msgspec.DecodeError) as error:
                raise self._translated(error) from None
            yield page.items or []
            if not page.metadata.next_page:
                self.version = page.metadata.resource_version
                return
            params["continue"] = page.metadata.next_page

    async def changes(self) -> AsyncGenerator[list[Change]]:
        """Runs one watch request, and yields its changes in batches.

        The server is told when to end the watch, so a connection that stays silent for longer is dead.
        """
        params = self._only | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": str(self._watch_seconds),
        }
        try:
            async with aclosing(
                self._client.lines(self._path, params, silence=self._watch_seconds * 1.25 + 1)
            ) as batches:
                async for lines in batches:
                    notices = [_decode_notice(line) for line in lines]
                    if failed := next((notice for notice in notices if notice.type == "ERROR"), None):
                        status = msgspec.json.decode(failed.object, type=Status)
                        raise StatusError(status.code, status.message)
                    yield [Change(n.type == "DELETED", n.object) for n in notices if n.type != "BOOKMARK"]
                    self.version = _decode_page(notices[-1].object).metadata.resource_version
        except (StatusError, msgspec.DecodeError) as error:
            raise self._translated(error) from None

    def _translated(self, error: StatusError | msgspec.DecodeError) -> KubeError:
        if not isinstance(error, StatusError):
            return HistoryLostError(f"the answer for {self._path} cannot be decoded: {error}")
        if error.code == 410 or "Too large resource version" in error.message:
            return HistoryLostError(error.message)
        return error


async def served_version(client: Client, group: str, versions: Sequence[str], resource: str) -> str | None:
    """The first of the versions in which the API server has the collection."""
    for version in versions:
        if await serves(client, f"/apis/{group}/{version}", resource):
            return version
    return None


async def serves(client: Client, root: str, resource: str) -> bool:
    """Whether the collection exists under the root, such as `/apis/GROUP/VERSION`. The group may exist without it."""
    try:
        answer = await client.request("GET", root)
    except StatusError as error:
        if error.code == 404:
            return False
        raise
    return any(served.name == resource for served in decode_answer(answer, _Discovery).resources)
