"""Network topology and moves, against the real API server."""

import asyncio
import json
from itertools import groupby

import pytest

from moorage.events.decisions import EvictionRequested
from moorage.kube.manifests import CRDS
from moorage.lab import apis
from moorage.lab.hardware import Hardware
from moorage.model._network_topology import HierarchyApi
from moorage.model._queues import QueueApi
from moorage.model.gangs import GroupApi
from tests.support.claims import device_class, given, in_gang, option, pod_group, with_claim
from tests.support.cluster import collection_of
from tests.support.manifests import lsr, pod
from tests.support.network import (
    by_pattern,
    child,
    hypernode,
    koordinator_topology,
    kueue_topology,
    occupant,
    racked,
    ruled_gang,
)
from tests.support.queues import QUEUE_NAME, gpu_node, queue, queued
from tests.support.waiting import eventually

GPUS = "deviceclass/gpu.example.com"


@pytest.fixture(scope="module")
def network_apis(plane):
    async def install():
        async with plane.client() as client:
            await apis.install_pod_groups(client, GroupApi.VOLCANO)
            await apis.install_queues(client, QueueApi.VOLCANO)
            await asyncio.gather(*(apis.install_hierarchies(client, api) for api in HierarchyApi))

    async def remove():
        async with plane.client() as client:
            for api in (QueueApi.VOLCANO, *HierarchyApi):
                await client.request("DELETE", f"{CRDS}/{api.resource}.{api}")

    asyncio.run(install())
    yield
    asyncio.run(remove())


@pytest.fixture
async def cluster(cluster, network_apis):
    yield cluster
    for process in cluster.processes:
        process.stop(grace_seconds=0)
    for each in (queue(""), pod_group("", 0), hypernode("", 1), kueue_topology(), koordinator_topology()):
        await cluster.client.request("DELETE", collection_of(each))


def pinned(name, team, annotations=None, **options):
    """A pod that takes a zone's one GPU and half of its CPUs, and its claim."""
    said = {QUEUE_NAME: team} | (annotations or {})
    return with_claim(lsr(name, 4, "SingleNUMANode", annotations=said, **options), gpu=option())


async def test_a_pinned_gang_with_claims_reclaims_within_one_rack_through_a_crash(cluster):
    nodes = [f"r{rack}-{n}" for rack in (1, 2) for n in range(2)]
    await asyncio.gather(*(cluster.add_node(name, Hardware(gpus_per_zone=1)) for name in nodes))
    racks = [hypernode(rack, 1, by_pattern(f"^{rack}-"), name="rack") for rack in ("r1", "r2")]
    teams = queue("ours", deserved={GPUS: 4}, limit={GPUS: 4}), queue("theirs", deserved={GPUS: 2})
    await cluster.create(device_class(), *racks, *teams)
    first = cluster.start("run")
    homes = ["r1-0", "r1-0", "r1-1", "r1-1", "r2-0", "r2-0", "r2-1"]
    for number, node in enumerate(homes):
        await cluster.create(*pinned(f"theirs-{number}", "theirs", nodeSelector={"kubernetes.io/hostname": node}))
    await cluster.all_bound(len(homes))

    group = pod_group("g", 4, queue="ours", networkTopology={"highestTierName": "rack"})
    await cluster.create(group, *(each for n in range(4) for each in pinned(f"g-{n}", "ours", **in_gang("g"))))
    victims = [f"theirs-{number}" for number in (4, 5, 6)]
    for name in victims:
        await cluster.when(name, lambda each: "deletionTimestamp" in each.manifest["metadata"])
    first.stop(grace_seconds=0)
    await cluster.delete(victims[0])
    second = cluster.start("run")
    await cluster.submit(pod("bystander", "100m"))
    for name in victims[1:]:
        await cluster.delete(name)

    members = [await cluster.bound(f"g-{n}") for n in range(4)]
    assert sorted(node for node, _ in groupby(each.node for each in members)) == ["r2-0", "r2-1"]
    for number, each in enumerate(members):
        (zone,), (device,) = each.zones, given(await cluster.claim(f"g-{number}"))
        assert (bool(each.cpus), device) == (True, f"gpu-{zone}")
    assert {each.pod.name for each in await cluster.logged(EvictionRequested)} == set(victims)
    shown = (await cluster.command("explain", "g", "--nats", cluster.nats.url))[1]
    assert "members in one rack" in shown
    second.stop(grace_seconds=0)
    code, output = await cluster.command("replay", "--json", "--verify", "--nats", cluster.nats.url)
    verification = json.loads(output)["verification"]
    assert (code, verification["epochs"], verification["passed_over"]) == (0, 2, 0)


async def test_each_source_is_followed_a_bad_hypernode_is_warned_and_a_moved_pod_is_told(cluster):
    await cluster.create(*racked({"a": {"r1": 1, "r2": 2, "r3": 3, "r4": 4}}), hypernode("loop", 1, child("loop")))
    cluster.start("run")
    for size, project in ((2, "volcano"), (3, "koordinator"), (4, "kueue")):
        await cluster.create(*ruled_gang(project, size, project=project))
        assert {(await cluster.bound(f"{project}-{n}")).node[:2] for n in range(size)} == {f"r{size}"}
    (warning,) = await eventually(lambda: cluster.events("loop", "InvalidSpec"))
    assert (warning["type"], warning["involvedObject"]["kind"]) == ("Warning", "HyperNode")

    small = occupant("r1-0", 3, "small", movable=True)
    owner = (await cluster.get("/api/v1/namespaces/default"))["metadata"]  # one that exists, or the pod is collected
    small["metadata"]["ownerReferences"][0] |= {
        "apiVersion": "v1",
        "kind": "Namespace",
        "name": "default",
        "uid": owner["uid"],
    }
    await cluster.create(small, gpu_node("spare", 4))
    await cluster.create(queued("whole", "", 8))
    (event,) = await eventually(lambda: cluster.events("small", "Moved"))
    assert "kept on spare" in event["message"]
    await cluster.delete("small")
    assert (await cluster.bound("whole")).node == "r1-0"
    assert (await cluster.submit(queued("thief", "", 3))).node is None
    del small["spec"]["nodeName"]
    assert (await cluster.submit(small)).node == "spare"
