"""Volumes through the real API server, under Kubernetes' own volume and StatefulSet controllers."""

import asyncio
import json
from contextlib import aclosing

import pytest

from moorage.kube.client import MERGE_PATCH
from moorage.lab.devices import GPUS
from moorage.lab.kubelets import Kubelets
from moorage.runtime.tasks import cancel_all
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, given, option, results, template, using
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.storage import (
    HOSTNAME,
    NO_PROVISIONER,
    SELECTED_NODE,
    STORAGE,
    VOLUME_CLAIMS,
    VOLUMES,
    among,
    claim_spec,
    collection_of,
    ephemeral,
    local_volume,
    mount,
    provisioned,
    selected_node,
    storage_class,
    volume_claim,
)
from tests.support.waiting import eventually

STATEFUL_SETS = "/apis/apps/v1/namespaces/default/statefulsets"


@pytest.fixture
async def cluster(cluster):
    """With kubelets, and a class of each kind: `local` has only the volumes that a test makes, `remote` provisions."""
    await create(cluster, storage_class("local", NO_PROVISIONER), storage_class("remote"))
    kubelets = asyncio.create_task(Kubelets(cluster.client).run())
    yield cluster
    await cancel_all([kubelets])
    await cluster.client.request("DELETE", STATEFUL_SETS)
    await cluster.clear()

    async def gone():
        for path in (VOLUME_CLAIMS, VOLUMES, f"{STORAGE}/storageclasses"):
            await cluster.client.request("DELETE", path)
        return not ((await cluster.get(VOLUME_CLAIMS))["items"] or (await cluster.get(VOLUMES))["items"])

    await eventually(gone)


async def create(cluster, *manifests):
    for manifest in manifests:
        await cluster.client.request("POST", collection_of(manifest), manifest)


async def claim_when(cluster, name, test):
    async def probe():
        claims = (await cluster.get(VOLUME_CLAIMS, fieldSelector=f"metadata.name={name}"))["items"]
        return next(filter(test, claims), None)

    return await eventually(probe)


async def selections(cluster, since):
    """Each change to the node that is selected for a claim, however briefly it holds."""
    metadata, last = since["metadata"], selected_node(since)
    params = {
        "watch": "1",
        "resourceVersion": metadata["resourceVersion"],
        "fieldSelector": f"metadata.name={metadata['name']}",
    }
    async with aclosing(cluster.client.lines(VOLUME_CLAIMS, params, silence=60)) as batches:
        async for lines in batches:
            for line in lines:
                if (selected := selected_node(json.loads(line)["object"])) != last:
                    yield (last := selected)


def is_waiting(answer):
    return answer.reason == "WaitingForClaim"


def is_running(answer):
    return answer.manifest["status"]["phase"] == "Running"


def database(replicas):
    """It would rather be on `n0`, so only its rules can keep it from there."""
    labels = {"app": "db"}
    apart = {"labelSelector": {"matchLabels": labels}, "topologyKey": HOSTNAME}
    wish = {"weight": 100, "preference": {"matchExpressions": [among(HOSTNAME, "n0")]}}
    affinity = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]},
    }
    replica = lsr("db", 4, SNN, labels=labels, affinity=affinity, **using(templates=["gpu"]))
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": replica["metadata"], "spec": replica["spec"]},
        "volumeClaimTemplates": [volume_claim("data", claim_spec("local"))],
    }
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}


async def rolled_out(cluster, replicas):
    async def ready():
        return (await cluster.get(f"{STATEFUL_SETS}/db"))["status"].get("readyReplicas") == replicas

    await eventually(ready)
    return await cluster.pods()


async def test_a_stateful_set_rolls_out_and_a_deleted_replica_returns_to_its_volume(cluster):
    for name in ("n0", "n1", "n2", "diskless"):
        await cluster.add_node(name, ONE_GPU_PER_ZONE)
    disks = {"n0-a": "n0", "n0-b": "n0", "n0-c": "n0", "n1-a": "n1", "n2-a": "n2"}
    await create(cluster, *(local_volume(name, "local", on) for name, on in disks.items()))
    await cluster.create(device_class(), template("gpu", gpu=option(1, f"device.attributes['{GPUS}'].index == 1")))
    cluster.start("run")
    await create(cluster, database(3))

    replicas = await rolled_out(cluster, 3)
    assert sorted(replica.node for replica in replicas) == ["n0", "n1", "n2"]
    for replica in replicas:
        data, (gpu,) = await cluster.get(f"{VOLUME_CLAIMS}/data-{replica.name}"), await cluster.claims_of(replica.name)
        assert (data["status"]["phase"], disks[data["spec"]["volumeName"]]) == ("Bound", replica.node)
        assert (given(gpu), results(gpu)[0]["pool"]) == (["gpu-1"], replica.node)
        assert (list(replica.zones), replica.cpus) == ([1], "8-11")

    # Its own node is closed for a while, and another has all that it needs but its data.
    old = replicas[1]
    await cluster.add_node("spare", ONE_GPU_PER_ZONE)
    await create(cluster, local_volume("spare-a", "local", "spare"))
    await cluster.patch("Node", old.node, {"spec": {"unschedulable": True}})
    await cluster.delete(old.name)

    async def successor_is_refused():
        return any(each.refused for each in await cluster.pods() if each.name == old.name)

    await eventually(successor_is_refused)
    await cluster.patch("Node", old.node, {"spec": {"unschedulable": False}})
    new = await cluster.when(old.name, is_running)
    assert new.manifest["metadata"]["uid"] != old.manifest["metadata"]["uid"]
    assert (new.node, new.cpus) == (old.node, "8-11")
    assert [given(each) for each in await cluster.claims_of(new.name)] == [["gpu-1"]]


async def test_a_slow_volume_delays_only_its_own_pod_whose_room_is_kept(cluster):
    await cluster.create(node("n"))
    await create(cluster, volume_claim("slow", claim_spec("remote")), volume_claim("quick", claim_spec("remote")))
    cluster.start("run")
    await cluster.create(pod("slow", 10, volumes=[mount("slow")]))
    slow = await claim_when(cluster, "slow", selected_node)
    assert selected_node(slow) == "n"

    assert (await cluster.submit(pod("plain", 1))).node == "n"
    await cluster.create(pod("quick", 1, volumes=[mount("quick")]))
    await create(cluster, provisioned(await claim_when(cluster, "quick", selected_node)))
    assert (await cluster.bound("quick")).node == "n"
    assert (await cluster.submit(pod("large", 10))).refused

    waiting = await cluster.when("slow", is_waiting)
    assert waiting.node is None
    assert "slow" in waiting.message
    await create(cluster, provisioned(slow))
    assert (await cluster.when("slow", is_running)).node == "n"


async def test_a_pod_is_placed_again_when_its_provisioner_gives_up(cluster):
    await cluster.create(node("first"))
    await create(cluster, volume_claim("data", claim_spec("remote")))
    cluster.start("run")
    await cluster.create(pod("p", 1, volumes=[mount("data")]))
    assert selected_node(await claim_when(cluster, "data", selected_node)) == "first"

    # The witness is bound once both changes to the nodes have been seen.
    await cluster.patch("Node", "first", {"spec": {"unschedulable": True}})
    await cluster.create(node("second"), pod("witness", nodeSelector={HOSTNAME: "second"}))
    await cluster.bound("witness")
    giving_up = {"metadata": {"annotations": {SELECTED_NODE: None}}}
    await cluster.client.request("PATCH", f"{VOLUME_CLAIMS}/data", giving_up, content_type=MERGE_PATCH)

    again = await claim_when(cluster, "data", selected_node)
    assert (selected_node(again), (await cluster.pod("p")).node) == ("second", None)
    await create(cluster, provisioned(again))
    assert (await cluster.bound("p")).node == "second"


async def test_the_selected_node_is_taken_back_when_no_volume_comes_in_time(cluster):
    await cluster.create(node("n"))
    await create(cluster, volume_claim("data", claim_spec("remote")))
    untouched = await cluster.get(f"{VOLUME_CLAIMS}/data")
    cluster.start("run", "--attach-timeout=2s")
    await cluster.create(pod("p", 1, volumes=[mount("data")]))

    async with aclosing(selections(cluster, untouched)) as changes:
        assert [await anext(changes), await anext(changes)] == ["n", None]
    assert (await cluster.pod("p")).node is None


async def test_generic_ephemeral_volumes_are_matched_or_provisioned(cluster):
    await cluster.create(node("a"), node("b"), node("c"))
    await create(cluster, local_volume("small", "local", "a", gib=1), local_volume("large", "local", "b"))
    cluster.start("run")
    volumes = [ephemeral("scratch", claim_spec("local", 5)), ephemeral("cache", claim_spec("remote"))]
    await cluster.create(pod("p", 1, volumes=volumes))

    cache = await claim_when(cluster, "p-cache", selected_node)
    assert (selected_node(cache), (await cluster.when("p", is_waiting)).node) == ("b", None)
    await create(cluster, provisioned(cache))
    assert (await cluster.bound("p")).node == "b"
    assert (await cluster.get(f"{VOLUME_CLAIMS}/p-scratch"))["spec"]["volumeName"] == "large"
