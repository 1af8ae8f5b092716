"""Only the writes that any scheduler must make, dealt round the nodes: no decisions, no watches and no Events."""

import json
import signal
import sys

import uvloop

from loadtests.race.objects import items, several
from loadtests.race.workloads import CLAIMS, PODS, Manifest, Workload, node_name
from moorage.kube.client import MERGE_PATCH, Client
from moorage.kube.credentials import Credentials
from moorage.kube.wire.claims import PROTECTION
from moorage.lab.devices import GPUS


async def place_all(kubeconfig: str, workload: Workload) -> None:
    async with Client(Credentials(kubeconfig)) as client:
        pods = [pod["metadata"] for pod in await items(client, PODS)]
        await several(_place(client, workload, pod, number) for number, pod in enumerate(pods))


async def _place(client: Client, workload: Workload, pod: Manifest, number: int) -> None:
    name, node = pod["name"], node_name(number % workload.nodes)
    if workload.claims:
        result = {"request": "gpu", "driver": GPUS, "pool": node, "device": f"gpu-{number // workload.nodes}"}
        here = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
        status = {
            "allocation": {"devices": {"results": [result]}, "nodeSelector": here},
            "reservedFor": [{"resource": "pods", "name": name, "uid": pod["uid"]}],
        }
        for path, patch in ((name, {"metadata": {"finalizers": [PROTECTION]}}), (f"{name}/status", {"status": status})):
            await client.request("PATCH", f"{CLAIMS}/{path}", patch, content_type=MERGE_PATCH)
    binding = {"metadata": {"name": name, "uid": pod["uid"]}, "target": {"kind": "Node", "name": node}}
    await client.request("POST", f"{PODS}/{name}/binding", binding)


if __name__ == "__main__":
    uvloop.run(place_all(sys.argv[1], Workload(**json.loads(sys.argv[2]))))
    signal.pause()  # it stays to be measured, as a scheduler does
