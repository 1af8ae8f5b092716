"""Leader election by a Kubernetes Lease, whose count of transitions is the epoch.

The Lease only decides who should work. That no resource is given out twice never depends on its timing.
"""

import asyncio
import math
import time
from datetime import UTC, datetime
from typing import Any

from moorage.kube.client import Client, decode_answer, path_of
from moorage.kube.errors import KubeError, StatusError

_ROOT = "/apis/coordination.k8s.io/v1"
_LOG = "scheduling.moorage.io/log"


class LeaseLostError(KubeError):
    pass


class Lease:
    """One candidate's handle on a Lease: it reads, takes, renews and releases it."""

    def __init__(self, client: Client, namespace: str, name: str, holder: str, seconds: float) -> None:
        self.name = name
        self.holder = holder
        self._client = client
        self._namespace = namespace
        self._path = path_of(_ROOT, "leases", namespace, name)
        self.seconds = seconds
        self._object: dict[str, Any] | None = None
        self._unchanged_since = time.monotonic()
        self._lock = asyncio.Lock()

    @property
    def epoch(self) -> int:
        """The Lease's count of transitions. Zero if it was never held."""
        return int(self._spec.get("leaseTransitions", 0))

    @property
    def current_holder(self) -> str:
        return str(self._spec.get("holderIdentity", ""))

    @property
    def poll_seconds(self) -> float:
        return min(self.seconds / 5, 0.5)

    async def log_of_holder(self) -> str:
        """The id of the log that the Lease's holder writes to. Empty if there is no holder."""
        await self._read()
        return str(self._metadata.get("annotations", {}).get(_LOG, "")) if self.current_holder else ""

    async def is_free(self) -> bool:
        """Whether this candidate may take the Lease.

        Expiry is judged by how long it has been seen unchanged, so clocks need not agree.
        """
        await self._read()
        expired = time.monotonic() - self._unchanged_since > self._spec.get("leaseDurationSeconds", 0)
        return self.current_holder in ("", self.holder) or expired

    async def take(self, epoch: int, log: str) -> bool:
        """Tries to take the Lease. False if someone else has written it since `is_free`."""
        fields = {"holderIdentity": self.holder, "leaseTransitions": epoch, "acquireTime": _now()}
        return await self._write(fields | {"leaseDurationSeconds": math.ceil(self.seconds)}, {_LOG: log})

    async def renew(self) -> None:
        async with self._lock:
            epoch = self.epoch
            while not await self._write({}):
                await self._read()  # our own earlier write may have landed unanswered
                if (self.current_holder, self.epoch) != (self.holder, epoch):
                    raise LeaseLostError(f"lost the Lease {self.name} to {self.current_holder or 'a deletion'}")

    async def keep(self) -> None:
        """Keeps renewing the Lease. Raises once it is lost, or renewal has failed for two thirds of its duration."""
        renewed = time.monotonic()
        while True:
            await asyncio.sleep(self.seconds / 5)
            try:
                await self.renew()
                renewed = time.monotonic()
            except KubeError as error:
                if isinstance(error, LeaseLostError) or time.monotonic() - renewed > self.seconds * 2 / 3:
                    raise

    async def release(self) -> None:
        await self._read()
        if self.current_holder == self.holder:
            await self._write({"holderIdentity": ""})

    @property
    def _spec(self) -> dict[str, Any]:
        return (self._object or {}).get("spec") or {}

    @property
    def _metadata(self) -> dict[str, Any]:
        return (self._object or {}).get("metadata") or {"name": self.name}

    async def _read(self) -> None:
        try:
            found = decode_answer(await self._client.request("GET", self._path, timeout=self.seconds), dict[str, Any])
        except StatusError as error:
            if error.code != 404:
                raise
            found = None
        if found != self._object:
            self._object, self._unchanged_since = found, time.monotonic()

    async def _write(self, fields: dict[str, Any], annotations: dict[str, str] | None = None) -> bool:
        method, path = ("PUT", self._path) if self._object else ("POST", path_of(_ROOT, "leases", self._namespace))
        body = {
            "metadata": self._metadata | {"annotations": self._metadata.get("annotations", {}) | (annotations or {})},
            "spec": self._spec | fields | {"renewTime": _now()},
        }
        try:
            answer = await self._client.request(method, path, body, timeout=self.seconds / 2)
            self._object = decode_answer(answer, dict[str, Any])
        except StatusError as error:
            if error.code == 409 or (error.code == 404 and method == "PUT"):
                return False
            raise
        return True


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class LocalLease(Lease):
    """A Lease that exists only in this process, for a service that may not write to Kubernetes."""

    async def _read(self) -> None:
        pass

    async def _write(self, fields: dict[str, Any], annotations: dict[str, str] | None = None) -> bool:
        self._object = {"spec": self._spec | fields}
        return True
