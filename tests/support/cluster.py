"""The real API server as a test sees it, and Moorage's services as separate processes beside it."""

import asyncio
import json
import sys

from moorage.bus.connection import Bus
from moorage.kube.client import MERGE_PATCH
from moorage.kube.wire.devices import DRA
from moorage.lab import hardware
from moorage.lab.processes import Process
from tests.support.answers import Answer
from tests.support.waiting import eventually

PODS = "/api/v1/namespaces/default/pods"
CLAIMS = f"{DRA}/namespaces/default/resourceclaims"
PATHS = {
    "Topology": "/apis/kueue.x-k8s.io/v1beta2/topologies",
    "ClusterNetworkTopology": "/apis/scheduling.koordinator.sh/v1alpha1/clusternetworktopologies",
    "Reservation": "/apis/scheduling.koordinator.sh/v1alpha1/reservations",
    "DeviceClass": f"{DRA}/deviceclasses",
    "ResourceSlice": f"{DRA}/resourceslices",
    "ResourceClaim": CLAIMS,
    "ResourceClaimTemplate": f"{DRA}/namespaces/default/resourceclaimtemplates",
    "DeviceTaintRule": "/apis/resource.k8s.io/v1alpha3/devicetaintrules",
    "Pod": PODS,
    "Node": "/api/v1/nodes",
    "NodeResourceTopology": hardware.TOPOLOGIES,
    "ReplicaSet": "/apis/apps/v1/namespaces/default/replicasets",
    "Job": "/apis/batch/v1/namespaces/default/jobs",
    "Event": "/api/v1/namespaces/default/events",
    "Lease": "/apis/coordination.k8s.io/v1/namespaces/default/leases",
    "ServiceAccount": "/api/v1/namespaces/default/serviceaccounts",
    "ClusterRole": "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "ClusterRoleBinding": "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
}
QUICK = {
    "MOORAGE_LEASE_NAMESPACE": "default",
    "MOORAGE_LEASE_DURATION": "3s",
    "MOORAGE_REISSUE_AFTER": "3s",
}


_CLEARED = (
    *("ReplicaSet", "Job", "Pod", "Node", "NodeResourceTopology", "Event", "Lease", "ServiceAccount"),
    *("ResourceClaimTemplate", "ResourceClaim", "ResourceSlice", "DeviceClass", "DeviceTaintRule"),
)


def collection_of(manifest):
    kind, namespace = manifest["kind"], manifest["metadata"].get("namespace")
    within = "" if kind in ("Queue", "HyperNode") else f"/namespaces/{namespace or 'default'}"
    return PATHS.get(kind) or f"/apis/{manifest['apiVersion']}{within}/{kind.lower()}s"


class Cluster:
    def __init__(self, plane, client, nats, folder):
        self.plane, self.client, self.nats, self.folder = plane, client, nats, folder
        self.processes = []

    @property
    def enforcers_url(self):
        return self.nats.url

    async def get(self, path, **params):
        return json.loads(await self.client.request("GET", path, params=params))

    async def create(self, *manifests):
        await asyncio.gather(*(self.client.request("POST", collection_of(m), m) for m in manifests))

    async def patch(self, kind, name, patch):
        await self.client.request("PATCH", f"{PATHS[kind]}/{name}", patch, content_type=MERGE_PATCH)

    async def delete(self, name, kind="Pod"):
        await self.client.request("DELETE", f"{PATHS[kind]}/{name}", {"gracePeriodSeconds": 0})

    async def add_node(self, name="n", machine=hardware.TWO_ZONES, labels=None):
        await hardware.add_node(self.client, name, machine, labels)

    async def pod(self, name):
        return Answer(await self.get(f"{PODS}/{name}"))

    async def pods(self, **params):
        return [Answer(manifest) for manifest in (await self.get(PODS, **params))["items"]]

    async def claims(self):
        return (await self.get(CLAIMS))["items"]

    async def claim(self, name):
        return await self.get(f"{CLAIMS}/{name}")

    async def claims_of(self, name):
        return [await self.claim(each) for each in (await self.bound(name)).claims]

    async def patch_status(self, kind, name, **status):
        await self.patch(kind, f"{name}/status", {"status": status})

    async def when(self, name, test):
        async def probe():
            answer = await self.pod(name)
            return answer if test(answer) else None

        return await eventually(probe)

    async def bound(self, name):
        return await self.when(name, lambda answer: answer.node)

    async def submit(self, *manifests):
        """The last is a pod. Returns once that is bound or has been told why not."""
        await self.create(*manifests[:-1])
        await self.create(manifests[-1])
        return await self.when(manifests[-1]["metadata"]["name"], lambda answer: answer.node or answer.reason)

    async def all_bound(self, count):
        async def probe():
            return not (await self.get(PODS, fieldSelector="spec.nodeName=", limit="1"))["items"]

        await eventually(probe, 120)
        pods = await self.pods()
        assert len(pods) == count
        return pods

    async def events(self, name, reason):
        return (await self.get(PATHS["Event"], fieldSelector=f"involvedObject.name={name},reason={reason}"))["items"]

    async def records(self, subject=None):
        async with Bus(self.nats.url, "test") as bus:
            log = await bus.open_log()
            return log.id, [record async for record in log.read(subject)]

    async def logged(self, kind):
        return [record.event for record in (await self.records())[1] if isinstance(record.event, kind)]

    def start(self, service, *flags, kubeconfig=None, own_nats=False, program=(sys.executable, "-m", "moorage.cli")):
        settings = QUICK | {"MOORAGE_KUBECONFIG": kubeconfig or self.plane.kubeconfig, "XDG_STATE_HOME": self.folder}
        settings |= {} if own_nats else {"MOORAGE_NATS": self.nats.url}
        command = ["env", *(f"{key}={value}" for key, value in settings.items()), *program]
        process = Process(service, [*command, service, *flags], self.folder / f"{service}-{len(self.processes)}.log")
        self.processes.append(process)
        return process

    async def command(self, *arguments):
        """Runs `moorage`, and returns its exit status and all that it printed."""
        process = await asyncio.create_subprocess_exec(
            *("env", f"XDG_STATE_HOME={self.folder}", "COLUMNS=200", sys.executable, "-m", "moorage.cli", *arguments),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await process.communicate()
        return process.returncode, output.decode()

    async def clear(self):
        for kind in _CLEARED:
            await self.client.request(
                "DELETE", PATHS[kind], {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            )

        async def empty():
            await self.client.request("DELETE", PODS, {"gracePeriodSeconds": 0})
            return not (await self.pods() or await self.claims())

        await eventually(empty)


async def said(process, words):
    await eventually(lambda: words in process.log.read_text())
