"""From the ConfigMap to NodeSLOs and desired states, through the real API server and bus."""

import json

from msgspec.structs import replace

from moorage.bus import desired
from moorage.bus.connection import Bus
from moorage.bus.writer import Writer
from moorage.events.nodes import HardwareReported
from moorage.events.subjects import desired_subject
from moorage.kube.client import MERGE_PATCH
from moorage.kube.errors import StatusError
from moorage.kube.manifests import CRDS
from moorage.lab import apis, shaped
from moorage.lab.hardware import TOPOLOGIES
from moorage.model.hardware import Cpu, Hardware, MemoryZone
from tests.support.manifests import SNN, lsr, node
from tests.support.waiting import eventually

SLOS = "/apis/slo.koordinator.sh/v1alpha1/nodeslos"
BANDWIDTH = "node.koordinator.sh/network-bandwidth"
EDGE = {"name": "edge", "nodeSelector": {"matchLabels": {"pool": "edge"}}}
CONFIG = {
    "resource-qos-config": json.dumps(
        {
            "clusterStrategy": {
                "beClass": {"networkQOS": {"enable": True, "egressRequest": "10%", "ingressLimit": "400M"}}
            },
            "nodeStrategies": [EDGE | {"beClass": {"networkQOS": {"egressLimit": 20}}}],
        }
    ),
    "system-config": json.dumps(
        {
            "clusterStrategy": {"totalNetworkBandwidth": "1G"},
            "nodeStrategies": [EDGE | {"totalNetworkBandwidth": "500M"}],
        }
    ),
    "unrelated": "hunter2",
}


async def slos(cluster):
    try:
        return {each["metadata"]["name"]: each["spec"] for each in (await cluster.get(SLOS))["items"]}
    except StatusError:
        return {}


async def slos_say(cluster, **expected):
    """Each node's total, and its egress limit for BE."""

    async def probe():
        return expected == {
            name: (
                spec["systemStrategy"]["totalNetworkBandwidth"],
                spec["resourceQOSStrategy"]["beClass"]["networkQOS"]["egressLimit"],
            )
            for name, spec in (await slos(cluster)).items()
            if "systemStrategy" in spec
        }

    await eventually(probe)


async def stored(cluster, name):
    async with Bus(cluster.nats.url, "test") as bus:
        return await desired.fetch(await bus.connected(), desired_subject(name))


async def desired_of(cluster, name, holds, after_epoch=0):
    async def probe():
        record = await stored(cluster, name)
        return record if record and record.origin.epoch > after_epoch and holds(record.event.desired) else None

    return await eventually(probe)


async def warning(cluster, name, words):
    async def probe():
        events = (await cluster.get("/api/v1/events", fieldSelector=f"involvedObject.name={name},type=Warning"))[
            "items"
        ]
        return [event for event in events if words in event["message"]]

    return (await eventually(probe))[0]


async def test_each_node_gets_a_nodeslo_that_follows_the_config_its_labels_and_its_annotation(slo_cluster):
    cluster = slo_cluster
    await cluster.create(node("a"), node("b", {"pool": "edge"}))
    cluster.start("run")
    await desired_of(cluster, "a", lambda state: not state.shapes())
    assert "nodeslos" not in json.dumps(await cluster.get(CRDS))

    await shaped.set_config(cluster.client, CONFIG)
    await slos_say(cluster, a=("1G", 100), b=("500M", 20))
    be = {"enable": True, "egressRequest": 10, "egressLimit": 20, "ingressRequest": 0, "ingressLimit": "400M"}
    assert (await slos(cluster))["b"]["resourceQOSStrategy"]["beClass"]["networkQOS"] == be

    await cluster.patch("Node", "a", {"metadata": {"labels": {"pool": "edge"}}})
    await cluster.patch("Node", "b", {"metadata": {"annotations": {BANDWIDTH: "25G"}}})
    await slos_say(cluster, a=("500M", 20), b=("25G", 20))

    await cluster.delete("b", "Node")
    await slos_say(cluster, a=("500M", 20))
    assert await stored(cluster, "b") is None
    assert "hunter2" not in repr(await cluster.records())


async def test_an_installed_crd_and_the_fields_of_other_features_are_kept(slo_cluster):
    cluster = slo_cluster
    await apis.install(cluster.client, "slo.koordinator.sh", "NodeSLO", "nodeslos", ("v1alpha1",))
    theirs = (await cluster.get(f"{CRDS}/nodeslos.slo.koordinator.sh"))["spec"]
    spec = {"cpuBurstStrategy": {"policy": "auto"}, "resourceQOSStrategy": {"beClass": {"cpuQOS": {"enable": True}}}}
    await cluster.client.request("POST", SLOS, slo("a", spec))
    await cluster.create(node("a"))
    await shaped.set_config(cluster.client, CONFIG)
    cluster.start("run")
    await slos_say(cluster, a=("1G", 100))

    await cluster.client.request(
        "PATCH", f"{SLOS}/a", {"spec": {"systemStrategy": {"totalNetworkBandwidth": "junk"}}}, content_type=MERGE_PATCH
    )
    await slos_say(cluster, a=("1G", 100))
    now = (await slos(cluster))["a"]
    assert (now["cpuBurstStrategy"], now["resourceQOSStrategy"]["beClass"]["cpuQOS"]) == (
        {"policy": "auto"},
        {"enable": True},
    )
    assert (await cluster.get(f"{CRDS}/nodeslos.slo.koordinator.sh"))["spec"] == theirs


async def test_what_is_broken_is_named_and_keeps_its_last_good_value_through_a_restart(slo_cluster):
    cluster, limit = slo_cluster, "koordinator.sh/networkQOS"
    await cluster.create(node(shaped.NODE))
    await cluster.patch("Node", shaped.NODE, {"metadata": {"annotations": {BANDWIDTH: "2G"}}})
    await shaped.set_config(cluster.client, CONFIG)
    await shaped.run_pod(cluster.client, "p", "BE", ["10.0.0.1"], {limit: '{"egressLimit": "10M"}'})
    process = cluster.start("run")
    good = await desired_of(cluster, shaped.NODE, lambda state: state.pods)

    broken = '{"clusterStrategy": {"beClass": {"networkQOS": {"egressLimit": 120}}}}'
    await shaped.set_config(cluster.client, CONFIG | {"resource-qos-config": broken})
    await cluster.patch("Node", shaped.NODE, {"metadata": {"annotations": {BANDWIDTH: "fast"}}})
    await cluster.patch("Pod", "p", {"metadata": {"annotations": {limit: '{"egressLimit": 10}'}}})
    event = await warning(cluster, "slo-controller-config", "clusterStrategy.beClass.networkQOS.egressLimit is 120")
    assert event["involvedObject"]["kind"] == "ConfigMap"
    await warning(cluster, shaped.NODE, f"{BANDWIDTH} is 'fast'")
    await warning(cluster, "p", f"egressLimit in annotation {limit} is 10")
    await cluster.create(node("new"))
    await desired_of(cluster, "new", lambda state: state.qos == good.event.desired.qos)

    process.stop()
    async with Bus(cluster.nats.url, "test") as bus:
        await (await bus.open_log()).jetstream.delete_stream("MOORAGE")
    process.start()
    assert (await desired_of(cluster, shaped.NODE, bool, good.origin.epoch)).event == good.event


async def test_where_koordinator_keeps_the_nodeslos_they_are_followed_and_never_written(slo_cluster, pytestconfig):
    cluster = slo_cluster
    await cluster.plane.kubectl("create", "-f", str(pytestconfig.rootpath / "deploy/k8s/crds/nodeslos.yaml"))
    await cluster.plane.kubectl("wait", "--for=condition=Established", "crd/nodeslos.slo.koordinator.sh")
    await cluster.create(node("a"), node("b"))
    await shaped.set_config(cluster.client, CONFIG)
    cluster.start("run", "--no-write-node-slo")
    spec = {"resourceQOSStrategy": {"lsClass": {"networkQOS": {"enable": True, "egressRequest": 30}}}}
    await cluster.client.request("POST", SLOS, slo("a", spec))
    good = await desired_of(cluster, "a", lambda state: state.qos.ls.egress_request == 30 and not state.qos.be.enable)

    spec["resourceQOSStrategy"]["lsClass"]["networkQOS"]["egressRequest"] = "junk"
    await cluster.client.request("PATCH", f"{SLOS}/a", {"spec": spec}, content_type=MERGE_PATCH)
    await warning(cluster, "a", "spec.resourceQOSStrategy.lsClass.networkQOS.egressRequest is 'junk'")
    assert ((await stored(cluster, "a")).event, (await slos(cluster)).keys()) == (good.event, {"a"})


async def test_a_desired_state_that_is_lost_or_overwritten_is_published_again(slo_cluster):
    cluster = slo_cluster
    await cluster.create(node("a"))
    cluster.start("run")
    first = await desired_of(cluster, "a", bool)
    async with Bus(cluster.nats.url, "test") as bus:
        jetstream = (await bus.open_log()).jetstream
        await jetstream.publish(desired_subject("a"), b"garbage")

        async def readable():
            return (record := await stored(cluster, "a")) and record.origin and record

        second = await eventually(readable)
        await jetstream.delete_stream(desired.STREAM)
        assert (await desired_of(cluster, "a", bool, second.origin.epoch)).event == first.event


async def test_a_report_becomes_a_topology_unless_another_agent_owns_that(slo_cluster):
    cluster = slo_cluster
    await cluster.add_node("theirs")
    await cluster.create(node("ours"), node("koordlets"))
    theirs = await cluster.get(f"{TOPOLOGIES}/theirs")
    cluster.start("run")
    await desired_of(cluster, "ours", bool)

    async def published(cpus):
        async def probe():
            found = {each["metadata"]["name"]: each for each in (await cluster.get(TOPOLOGIES))["items"]}
            return (
                cpus == (found["ours"]["zones"][0]["resources"][0]["allocatable"] if "ours" in found else None)
                and found
            )

        return await eventually(probe)

    async with Bus(cluster.nats.url, "test") as bus:
        writer = Writer(await bus.open_log(), "enforcer")
        for count in (4, 2):
            found = Hardware(tuple(Cpu(n, n, 0, 0) for n in range(count)), (MemoryZone(0, {"memory": 2**34}),))
            owned = HardwareReported("koordlets", replace(found, has_koordlet=True))
            await writer.append(owned, HardwareReported("theirs", found), HardwareReported("ours", found))
            await published(str(count))
    assert (await cluster.submit(lsr("p", 1, SNN, nodeSelector={"kubernetes.io/hostname": "ours"}))).cpus == "0"
    await cluster.delete("ours", "Node")
    assert await published(None) == {"theirs": theirs}


def slo(name, spec):
    return {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": name}, "spec": spec}
