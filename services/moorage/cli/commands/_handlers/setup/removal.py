"""Cleans up every node, by changing the command of the enforcers' DaemonSet to `moorage clean-up`.

The DaemonSet's pods already have the mounts and rights for that, and a new one starts only once the enforcer on its
node has gone. It becomes ready when the node is clean.
"""

import asyncio
import time

import msgspec

from moorage.kube.client import STRATEGIC_PATCH, Client, decode_answer, path_of
from moorage.kube.credentials import Credentials
from moorage.kube.errors import StatusError
from moorage.model._errors import MoorageError

_HELM_RELEASE = "meta.helm.sh/release-name"
_POLL_SECONDS = 1
_CLEANING = {
    "spec": {
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%", "maxSurge": 0}},
        "template": {"spec": {"containers": [{"name": "enforcer", "args": ["clean-up", "--stay"]}]}},
    }
}


class _Metadata(msgspec.Struct):
    generation: int = 0
    annotations: dict[str, str] = {}


class _Status(msgspec.Struct, rename="camel"):
    observed_generation: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_ready: int = 0


class _DaemonSet(msgspec.Struct):
    metadata: _Metadata
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def is_rolled_out(self) -> bool:
        status = self.status
        return (
            status.observed_generation >= self.metadata.generation
            and status.desired_number_scheduled == status.updated_number_scheduled == status.number_ready
        )


async def clean_up_nodes(kubeconfig: str | None, namespace: str, release: str, seconds: float, hook: bool) -> None:
    name = f"{release}-enforcer"
    path = path_of("/apis/apps/v1", "daemonsets", namespace, name)
    (credentials := Credentials(kubeconfig)).check()
    async with Client(credentials) as client:
        found = await _read(client, path)
        # What `helm template` renders has the hook as a plain job, which runs as soon as it is applied.
        if hook and not (found and found.metadata.annotations.get(_HELM_RELEASE) == release):
            print(f"Did nothing: Helm has installed no DaemonSet {namespace}/{name}")
            return
        if not found:
            raise MoorageError(f"there is no DaemonSet {namespace}/{name}; check --namespace and --release")
        await client.request("PATCH", path, _CLEANING, content_type=STRATEGIC_PATCH)
        deadline = time.monotonic() + seconds
        while not (found := decode_answer(await client.request("GET", path), _DaemonSet)).is_rolled_out:
            if time.monotonic() > deadline:
                raise MoorageError(
                    f"not every node is clean after {seconds:g} s. Look for the pods that are not ready, or are old,"
                    f" in `kubectl -n {namespace} get pods -o wide -l app.kubernetes.io/component=enforcer`,"
                    " and read their logs. They keep trying"
                )
            await asyncio.sleep(_POLL_SECONDS)
    print(f"Stopped the enforcers. Nodes cleaned up: {found.status.number_ready}")


async def _read(client: Client, path: str) -> _DaemonSet | None:
    try:
        return decode_answer(await client.request("GET", path), _DaemonSet)
    except StatusError as error:
        if error.code != 404:
            raise
        return None
