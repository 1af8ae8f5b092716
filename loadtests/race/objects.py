"""Creates, lists and watches the objects of a race, at the least cost to the contenders."""

import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from pathlib import Path

import aiohttp
import msgspec

from loadtests.race.workloads import Creation, Manifest
from moorage.kube.client import PROTOBUF, Client
from moorage.kube.credentials import Credentials
from moorage.kube.watching import Collection
from moorage.model.protobuf import field
from moorage.runtime.tasks import side_by_side

_AT_ONCE = 32
_ONLY_METADATA = f"{PROTOBUF};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


async def several(jobs: Iterable[Awaitable[object]]) -> None:
    async def work() -> None:
        for job in shared:
            await job

    shared = iter(jobs)
    await side_by_side(*(work() for _ in range(_AT_ONCE)))


async def create(client: Client, creations: Iterable[Creation]) -> None:
    await several(client.request("POST", path, manifest, timeout=120) for path, manifest in creations)


async def items(client: Client, path: str) -> list[Manifest]:
    pages = Collection(client, path, page_size=5000).pages()
    return [msgspec.json.decode(item) async for page in pages for item in page]


async def head(client: Client, path: str) -> tuple[int, str]:
    """How many objects a collection holds, and its version."""
    page = msgspec.json.decode(await client.request("GET", path, params={"limit": "1"}, timeout=120))
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0), page["metadata"]["resourceVersion"]


async def changes(kubeconfig: Path, path: str, **params: str) -> AsyncIterator[tuple[str, float]]:
    """The name of each object that changes, and when that was heard, until the server ends the watch.

    The API server encodes a change once for all who want the same format. No contender wants this one, so the
    watch costs each the same.
    """
    access = await Credentials(str(kubeconfig)).current()
    headers, query = access.headers | {"Accept": _ONLY_METADATA}, params | {"watch": "true"}
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), raise_for_status=True, read_bufsize=2**22) as session,
        session.get(access.server + path, params=query, headers=headers, ssl=access.tls) as response,
    ):
        rest = b""
        async for chunk in response.content.iter_any():
            data, start, now = rest + chunk, 0, time.monotonic()
            while (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
                event, start = data[start + 4 : end], end
                if field(event, 1) != b"ERROR":
                    yield _name_in(event), now
            rest = data[start:]


def _name_in(event: bytes) -> str:
    envelope = field(field(event, 2), 1).removeprefix(b"k8s\0")
    return field(field(field(envelope, 2), 1), 1).decode()
