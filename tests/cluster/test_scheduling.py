"""Pods through the real API server and bus."""

import asyncio
import copy
import json
from dataclasses import replace

from moorage.kube.wire import koordinator as keys
from moorage.lab import apis, hardware
from moorage.lab.kubelets import RUN_SECONDS, Kubelets
from moorage.runtime.tasks import cancel_all
from tests.support.answers import Answer
from tests.support.cluster import PATHS, said
from tests.support.examples import EXAMPLES
from tests.support.manifests import SNN, container, holding, ls, lsr, pod
from tests.support.waiting import eventually


async def test_every_worked_example(cluster):
    """Side by side, each on a node of its own."""

    def moved(manifest, node):
        manifest = copy.deepcopy(manifest)
        manifest["metadata"]["name"] += f".{node}"
        where = (
            {"nodeName": node} if "nodeName" in manifest["spec"] else {"nodeSelector": {"kubernetes.io/hostname": node}}
        )
        manifest["spec"] |= where
        return manifest

    async def play(node, example):
        for manifest in example.before:
            assert (await cluster.submit(moved(manifest, node))).node == node
        answer = await cluster.submit(moved(example.pod, node))
        assert answer.node in (node, None)
        example.check(Answer(answer.manifest | {"spec": {"nodeName": answer.node and "n"}}))

    examples = {f"n{number}.lab": example for number, example in enumerate(EXAMPLES.values())}
    for node, example in examples.items():
        await cluster.add_node(node, replace(hardware.TWO_ZONES, reserved_cpus=example.reserved), example.labels)
    cluster.start("run")
    await asyncio.gather(*(play(node, example) for node, example in examples.items()))


def workload(kind, template, **spec):
    template["metadata"] |= {"name": None, "labels": template["metadata"]["labels"] | {"app": "x"}}
    return {"kind": kind, "metadata": {"name": "x"}, "spec": {"template": template, **spec}}


async def test_a_replica_set_that_no_zone_can_hold_has_one_pending_pod_until_one_can(cluster):
    await cluster.add_node()
    await cluster.create(holding("a", "0-4", 5), holding("b", "8-12", 5))
    cluster.start("run")
    await cluster.create(workload("ReplicaSet", lsr("x", 4, SNN), selector={"matchLabels": {"app": "x"}}))
    [replica] = await eventually(lambda: cluster.pods(labelSelector="app=x"))
    name = replica.manifest["metadata"]["name"]
    numbers = "zone 0 has 3 free CPUs, zone 1 has 3; the pod needs 4 in one zone"
    assert numbers in (await cluster.when(name, lambda answer: answer.refused)).message
    await eventually(lambda: cluster.events(name, "FailedScheduling"))

    status, pending = await cluster.command("explain", f"default/{name}")
    assert (status, numbers in pending, "free memory" in pending) == (0, True, True)

    await cluster.delete("b")
    assert (await cluster.bound(name)).cpus == "8-11"
    await eventually(lambda: cluster.events(name, "Scheduled"))
    described = " ".join((await cluster.plane.kubectl("describe", "pod", name)).split())
    assert "Warning FailedScheduling" in described
    assert f"moorage Successfully assigned default/{name} to n (zone 1; CPUs 8-11)" in described
    assert len(await cluster.pods(labelSelector="app=x")) == 1

    assert "CPUs 8-11 Zone 1 cpu 4, memory 2Gi" in " ".join((await cluster.command("explain", name))[1].split())
    explained = json.loads((await cluster.command("explain", name, "--json", "--nats", cluster.nats.url))[1])
    assert explained["decision"]["placement"]["allocation"]["cpus"] == "8-11"
    assert await cluster.command("explain", "x/y") == (1, "moorage: the log knows no pod 'y' in the namespace 'x'\n")


async def test_finished_pods_give_their_cpus_to_the_next(cluster):
    await cluster.add_node()
    cluster.start("run")
    kubelets = asyncio.create_task(Kubelets(cluster.client).run())
    template = lsr("x", 8, SNN, annotations={RUN_SECONDS: "0.1"}, restartPolicy="Never")
    await cluster.create(workload("Job", template, parallelism=5, completions=5))

    async def done():
        return (await cluster.get(PATHS["Job"] + "/x"))["status"].get("succeeded") == 5

    try:
        await eventually(done)
    finally:
        await cancel_all([kubelets])
    assert {answer.cpus for answer in await cluster.pods()} == {"0-7", "8-15"}


async def test_only_lack_of_room_is_called_unschedulable_and_markup_stays_text(cluster):
    await cluster.add_node(labels={"a": "b"})
    await cluster.add_node("bad", labels={keys.NODE_POLICY: "single"})
    cluster.start("run")
    pods = {
        "Unschedulable": pod("large", 17),
        "InvalidSpec": lsr("typo", 2, "[/bold]\x1b[2J"),
        "UnsupportedConstraint": pod("hinted", annotations={"scheduling.koordinator.sh/device-allocate-hint": "{}"}),
        "SchedulingGated": pod("gated", schedulingGates=[{"name": "example.com/wait"}]),
    }
    assert [(await cluster.submit(manifest)).reason for manifest in pods.values()] == list(pods)
    assert r"'[/bold]\x1b[2J'" in (await cluster.command("explain", "typo"))[1]
    [event] = await eventually(lambda: cluster.events("bad", "InvalidSpec"))
    assert f"{keys.NODE_POLICY} is 'single'" in event["message"]
    assert "InvalidSpec" in await cluster.plane.kubectl("describe", "node", "bad")

    await cluster.patch("Pod", "gated", {"spec": {"schedulingGates": []}})
    await cluster.patch("Pod", "typo", {"metadata": {"annotations": {keys.NUMA_SPEC: None}}})
    assert ((await cluster.bound("gated")).node, (await cluster.bound("typo")).cpus) == ("n", "0-1")


async def test_what_the_api_server_adds_to_a_pod_is_read_as_it_means_it(cluster):
    await cluster.add_node()
    cluster.start("run")
    whole_pod = {"requests": {"cpu": "3", "memory": "1Gi"}, "limits": {"cpu": "3", "memory": "1Gi"}}
    assert (await cluster.submit(pod("pod-level", policy=SNN, resources=whole_pod))).cpus == "0-2"
    assert (await cluster.submit(ls("forged", 1, status={"cpuset": "8-15"}))).status == {}
    listener = {"hostNetwork": True, "containers": [container(ports=[{"containerPort": 80}])]}
    assert (await cluster.submit(pod("first", **listener))).node == "n"
    assert "host port in use" in (await cluster.submit(pod("second", **listener))).message


async def test_the_topology_api_is_found_when_it_is_installed_later(cluster):
    definition = f"{apis.CRDS}/noderesourcetopologies.{hardware.TOPOLOGY_GROUP}"

    async def reinstall(*versions, meanwhile=None):
        await cluster.client.request("DELETE", definition)

        async def gone():
            return hardware.TOPOLOGY_GROUP not in json.dumps(await cluster.get(apis.CRDS))

        await eventually(gone)
        if meanwhile:
            await meanwhile()
        await hardware.install_topology_api(cluster.client, versions)

    async def without_it():
        await said(cluster.start("run"), "is not installed")
        await cluster.create(hardware.TWO_ZONES.node("n"))
        assert (await cluster.submit(pod("plain", 1))).node or await cluster.bound("plain")
        assert "no NUMA topology" in (await cluster.submit(lsr("p", 4, SNN))).message

    try:
        await reinstall("v1alpha1", meanwhile=without_it)
        report = hardware.TWO_ZONES.topology("n") | {"apiVersion": f"{hardware.TOPOLOGY_GROUP}/v1alpha1"}
        await cluster.client.request("POST", hardware.TOPOLOGIES.replace("v1alpha2", "v1alpha1"), report)
        assert (await cluster.bound("p")).cpus == "0-3"
    finally:
        await reinstall("v1alpha1", "v1alpha2")
    await cluster.create(lsr("q", 4, SNN), hardware.TWO_ZONES.topology("n"))
    assert (await cluster.bound("q")).cpus == "4-7"
