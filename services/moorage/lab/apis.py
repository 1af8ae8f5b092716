"""Stand-ins for the custom resources that other projects install. Their schemas admit anything, as theirs might."""

import asyncio

from moorage.kube.client import Client
from moorage.kube.errors import StatusError
from moorage.kube.manifests import CRDS
from moorage.kube.wire.gangs import GROUP_VERSIONS
from moorage.model.gangs import GroupApi


async def create(client: Client, path: str, manifest: object) -> None:
    """Unless it is there, as in a lab that is started again."""
    try:
        await client.request("POST", path, manifest)
    except StatusError as error:
        if error.code != 409:
            raise


async def install_pod_groups(client: Client, api: GroupApi, *, status: bool = True) -> None:
    """Kubernetes' own PodGroup is left out: the API server serves no CRD in one of its built-in groups."""
    if api is not GroupApi.KUBERNETES:
        await install(client, api, "PodGroup", "podgroups", (GROUP_VERSIONS[api],), namespaced=True, status=status)


async def install(
    client: Client,
    group: str,
    kind: str,
    plural: str,
    versions: tuple[str, ...],
    *,
    namespaced: bool = False,
    status: bool = False,
) -> None:
    """`status` makes that a subresource."""
    common = {
        "served": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if status else {},
    }
    definition = {
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for Moorage's lab"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "storage": version == versions[-1], **common} for version in versions],
        },
    }
    await create(client, CRDS, definition)
    async with asyncio.timeout(30):
        while not await _is_served(client, f"/apis/{group}/{versions[-1]}/{plural}"):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def _is_served(client: Client, path: str) -> bool:
    try:
        await client.request("GET", path)
    except StatusError:
        return False
    return True
