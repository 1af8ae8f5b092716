"""Stand-in CRDs for the custom resources that other projects install.

Their schemas admit anything, as the real ones might.
"""

import asyncio

from moorage.kube.client import Client
from moorage.kube.errors import StatusError
from moorage.kube.manifests import CRDS
from moorage.kube.wire.gangs import GROUP_VERSIONS
from moorage.model._network_topology import HierarchyApi
from moorage.model._queues import QueueApi
from moorage.model.gangs import GroupApi


async def create(client: Client, path: str, manifest: object) -> None:
    """Creates an object, unless it exists already, as in a lab that is started again."""
    try:
        await client.request("POST", path, manifest)
    except StatusError as error:
        if error.code != 409:
            raise


async def install_pod_groups(client: Client, api: GroupApi, *, status: bool = True) -> None:
    """Installs a PodGroup CRD. Kubernetes' own is left out: the API server serves no CRD in a built-in group."""
    if api is not GroupApi.KUBERNETES:
        await install(client, api, "PodGroup", "podgroups", (GROUP_VERSIONS[api],), namespaced=True, status=status)


async def install_queues(client: Client, api: QueueApi) -> None:
    """Installs the CRD of a Queue or an ElasticQuota. Like the real one, Koordinator's has no status subresource."""
    namespaced, status = api is not QueueApi.VOLCANO, api is not QueueApi.KOORDINATOR
    await install(client, api, api.kind, api.resource, (api.version,), namespaced=namespaced, status=status)


async def install_hierarchies(client: Client, api: HierarchyApi) -> None:
    await install(client, api, api.kind, api.resource, api.versions[:1])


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
    """Installs a CRD, and waits until it is served. `status` gives it a status subresource."""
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
