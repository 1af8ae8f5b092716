"""The nodes and the queues of a run."""

from math import ceil

from loadtests.faults import quotas, rules
from loadtests.faults.quotas import CPU, GPUS
from loadtests.rig import objects
from loadtests.rig.objects import Manifest, write
from moorage.kube.client import MERGE_PATCH, Client
from moorage.lab import apis, hardware

NODES = 5
"""How many there are besides the wide ones."""
WIDE_MACHINE = hardware.Hardware(cores_per_zone=16, gpus_per_zone=16)
LARGE_QUEUE = "large"

_MACHINE = hardware.Hardware(gpus_per_zone=2)
_VOLCANO = "scheduling.volcano.sh"


async def add_nodes(client: Client, pools: list[str], large_gang: int) -> None:
    """The wide nodes are in the default pool. They seat at least `large_gang` pods of two CPUs and a GPU."""
    labels = [{rules.POOL: pool} if (pool := pools[i % len(pools)]) else {} for i in range(NODES)]
    await objects.add_nodes(client, _MACHINE, labels)
    for number in range(ceil(large_gang / (WIDE_MACHINE.zones * WIDE_MACHINE.gpus_per_zone))):
        await hardware.add_node(client, f"wide-{number}", WIDE_MACHINE, {rules.WIDE: "yes"})
        taint = {"spec": {"taints": [{"key": rules.WIDE, "effect": "NoSchedule"}]}}
        await write(client, "PATCH", f"/api/v1/nodes/wide-{number}", taint, MERGE_PATCH)


def leaves(pool: str) -> list[str]:
    return [f"{pool or 'first'}-{leaf}" for leaf in ("a", "b")]


async def add_queues(client: Client, pools: list[str], large_gang: int) -> None:
    """Each pool has a parent with two leaves. Its limits are below the sum of theirs."""
    await apis.install(client, _VOLCANO, "Queue", "queues", ("v1beta1",), status=True)
    queues = [_queue(LARGE_QUEUE, {CPU: 2 * large_gang, GPUS: large_gang * 9 // 10})]
    for pool in pools:
        parent, (a, b) = f"{pool or 'first'}-teams", leaves(pool)
        queues.append(_queue(parent, {CPU: 20, GPUS: 5}, pool))
        queues.append(_queue(a, {CPU: 12, GPUS: 4}, parent=parent, guarantee={"resource": {CPU: "6"}}))
        queues.append(_queue(b, {CPU: 16, GPUS: 3}, parent=parent))
    for queue in queues:
        await write(client, "POST", f"/apis/{_VOLCANO}/v1beta1/queues", queue)


def _queue(name: str, limit: dict[str, int], pool: str = "", **spec: object) -> Manifest:
    return {
        "apiVersion": f"{_VOLCANO}/v1beta1",
        "kind": "Queue",
        "metadata": {"name": name, "annotations": {quotas.POOL: pool} if pool else {}},
        "spec": {"capability": {resource: str(amount) for resource, amount in limit.items()}, **spec},
    }
