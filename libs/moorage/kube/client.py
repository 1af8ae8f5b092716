"""Requests to the API server. Bodies stay bytes, for the caller to decode into the few fields that it needs."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from types import TracebackType
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from moorage.kube.credentials import Credentials
from moorage.kube.errors import KubeError, StatusError, UnreachableError
from moorage.kube.wire.nesting import decoder
from moorage.model.values import shorten

T = TypeVar("T")

JSON = "application/json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"


def path_of(root: str, collection: str, namespace: str = "", name: str = "", subresource: str = "") -> str:
    parts = ["namespaces", namespace] if namespace else []
    return "/".join([root, *(quote(part, safe="") for part in (*parts, collection, name, subresource) if part)])


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def decode_answer(answer: bytes, kind: type[T]) -> T:
    """Decodes a response, or raises `KubeError`. A proxy in front of the API server can answer 200 with anything."""
    try:
        return decoder(kind)(answer)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise KubeError(f"the API server's answer cannot be understood: {shorten(str(error), 200)}") from None


class Status(msgspec.Struct):
    """The API server's `Status` object, which describes an error."""

    code: int = 0
    message: str = ""


class Client:
    """An HTTP client for the API server, which renews its credentials and limits its concurrent requests."""

    def __init__(self, credentials: Credentials, *, connections: int = 32, timeout: float = 15.0) -> None:
        self.timeout = timeout
        self._credentials = credentials
        self._slots = asyncio.Semaphore(connections)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), read_bufsize=2**20
        )

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
        timeout: float | None = None,
    ) -> bytes:
        """Sends one request, and returns the response's body. For a GET, `content_type` is the type to accept."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        limit = aiohttp.ClientTimeout(total=timeout or self.timeout)
        async with self._slots, self._exchange(method, path, params, limit, data, content_type) as response:
            return await response.read()

    async def lines(self, path: str, params: Mapping[str, str], *, silence: float) -> AsyncGenerator[list[bytes]]:
        """Yields the lines of a streaming response in batches, as they come.

        Fails after `silence` seconds without data.
        """
        limit = aiohttp.ClientTimeout(connect=self.timeout, sock_read=silence)
        async with self._exchange("GET", path, params, limit) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                if lines:
                    yield lines

    @asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        for may_renew in (True, False):
            access = await self._credentials.current()
            try:
                async with self._session.request(
                    method,
                    access.server + path,
                    params=params,
                    data=data,
                    headers=access.headers
                    | {"Content-Type": content_type, "Accept": content_type if method == "GET" else JSON},
                    ssl=access.tls,
                    server_hostname=access.server_name,
                    proxy=access.proxy,
                    timeout=timeout,
                    allow_redirects=False,
                ) as response:
                    if response.status == 401 and may_renew:
                        self._credentials.rejected(access)
                        continue
                    if response.status >= 300:
                        raise _status_error(response, await response.read())
                    yield response
                    return
            except (aiohttp.ClientError, OSError) as error:
                cause = "no answer in time" if isinstance(error, TimeoutError) else _cause(error)
                raise UnreachableError(f"cannot reach the API server at {access.server}: {cause}") from None


def _cause(error: Exception) -> str:
    inner = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
    return "connection refused" if isinstance(inner, ConnectionRefusedError) else str(inner) or type(inner).__name__


def _status_error(response: aiohttp.ClientResponse, body: bytes) -> StatusError:
    try:
        message = msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = body.decode(errors="replace")
    delay = response.headers.get("Retry-After", "")
    return StatusError(response.status, shorten(message, 700), float(delay) if delay.isdecimal() else None)
