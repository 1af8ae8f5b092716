"""Requests to the API server. Bodies stay bytes, for the caller to decode into the few fields that it needs."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from functools import lru_cache
from types import TracebackType
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from moorage.kube.credentials import Access, Credentials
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

_TRANSPORT_ERRORS = aiohttp.ClientError, OSError


def path_of(root: str, collection: str, namespace: str = "", name: str = "", subresource: str = "") -> str:
    parts = ["namespaces", namespace] if namespace else []
    return "/".join([root, *[_quoted(part) for part in (*parts, collection, name, subresource) if part]])


@lru_cache(maxsize=256)
def _quoted(part: str) -> str:
    return quote(part, safe="")


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time()))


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
        async with self._slots:
            access, response = await self._send(method, path, params, limit, data, content_type)
            return await _body(access, response)

    async def lines(self, path: str, params: Mapping[str, str], *, silence: float) -> AsyncGenerator[list[bytes]]:
        """Yields the lines of a streaming response in batches, as they come.

        Fails after `silence` seconds without data.
        """
        limit = aiohttp.ClientTimeout(connect=self.timeout, sock_read=silence)
        access, response = await self._send("GET", path, params, limit)
        try:
            async with response:
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    if lines:
                        yield lines
        except _TRANSPORT_ERRORS as error:
            raise _unreachable(access, error) from None

    async def _send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = JSON,
    ) -> tuple[Access, aiohttp.ClientResponse]:
        """Returns a response that reports success. The caller must read or release it."""
        for may_renew in (True, False):
            access = await self._credentials.current()
            try:
                response = await self._session.request(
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
                )
            except _TRANSPORT_ERRORS as error:
                raise _unreachable(access, error) from None
            if response.status < 300:
                return access, response
            if not (response.status == 401 and may_renew):
                raise _status_error(response, await _body(access, response))
            response.release()
            self._credentials.rejected(access)
        raise AssertionError("the second try returns or raises")


async def _body(access: Access, response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.read()
    except _TRANSPORT_ERRORS as error:
        raise _unreachable(access, error) from None


def _unreachable(access: Access, error: Exception) -> UnreachableError:
    cause = "no answer in time" if isinstance(error, TimeoutError) else _cause(error)
    return UnreachableError(f"cannot reach the API server at {access.server}: {cause}")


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
