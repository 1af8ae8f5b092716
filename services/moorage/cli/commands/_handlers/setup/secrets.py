"""Creates the Secrets that are missing. It never changes a key or a password, so it can run at every upgrade."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from moorage.cli.commands._handlers.setup.certificates import server_certificate
from moorage.kube.client import MERGE_PATCH, Client, decode_answer, path_of
from moorage.kube.credentials import Credentials
from moorage.kube.errors import StatusError
from moorage.model._errors import MoorageError

Data = dict[str, bytes]


class Wanted(NamedTuple):
    """The names of the Secrets to create."""

    namespace: str
    tls: str | None
    server_names: Sequence[str]
    """The host names for a new certificate. Without any, the TLS Secret must exist already."""
    logins: Sequence[str]
    token: str | None


class _Secret(msgspec.Struct):
    data: Data = {}


async def make_secrets(kubeconfig: str | None, wanted: Wanted) -> None:
    if not wanted.tls and (wanted.logins or wanted.server_names or not wanted.token):
        raise MoorageError("name the servers' Secret with --tls-secret")
    (credentials := Credentials(kubeconfig)).check()
    async with Client(credentials) as client:
        store = _Store(client, wanted.namespace)
        if wanted.tls:
            new = server_certificate(wanted.server_names) if wanted.server_names else None
            authority = (await store.ensure(wanted.tls, new, "ca.crt", "kubernetes.io/tls"))["ca.crt"]
            # Each login has a copy, because a node can read the whole of every Secret that its pods mount.
            for name in wanted.logins:
                found = await store.ensure(name, {"password": _random(), "ca.crt": authority}, "password")
                if found.get("ca.crt") != authority:
                    await store.set_authority(name, authority)
        if wanted.token:
            await store.ensure(wanted.token, {"token": _random()}, "token")


class _Store:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace

    async def ensure(self, name: str, new: Data | None, needed: str, kind: str = "Opaque") -> Data:
        """Creates a Secret from `new` unless it exists, and returns its data, which must have the key `needed`."""
        if new and await self._create(name, new, kind):
            print(f"Created the Secret {self._namespace}/{name}")
            return new
        found = decode_answer(await self._client.request("GET", self._path(name)), _Secret).data
        if not found.get(needed):
            raise MoorageError(f"the Secret {self._namespace}/{name} has no key {needed}; add it, or delete the Secret")
        print(f"Kept the Secret {self._namespace}/{name}")
        return found

    async def set_authority(self, name: str, authority: bytes) -> None:
        await self._client.request("PATCH", self._path(name), {"data": {"ca.crt": authority}}, content_type=MERGE_PATCH)
        print(f"Gave the Secret {self._namespace}/{name} the servers' new ca.crt")

    async def _create(self, name: str, data: Data, kind: str) -> bool:
        metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "moorage"}}
        try:
            await self._client.request("POST", self._path(), {"metadata": metadata, "type": kind, "data": data})
        except StatusError as error:
            if error.code != 409:
                raise
            return False
        return True

    def _path(self, name: str = "") -> str:
        return path_of("/api/v1", "secrets", self._namespace, name)


def _random() -> bytes:
    return secrets.token_hex(24).encode()
