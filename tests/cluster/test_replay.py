"""`moorage events` and `moorage replay` on what the real services have logged."""

import json
import sys

from moorage.bus import desired, log
from moorage.bus.connection import Bus
from moorage.bus.trimming import Retention, trim
from moorage.events.decisions import ClaimAssigned, EvictionRequested, PodPlaced
from moorage.lab import shaped
from moorage.lab.processes import Process
from moorage.lab.traffic import between
from moorage.model.network import describe_rate
from tests.support.cluster import said
from tests.support.recording import BOUND, SECRET, record_run
from tests.support.site import CLASSES, SHARED


async def replayed(cluster, *arguments):
    status, output = await cluster.command("replay", "--json", *arguments)
    return status, json.loads(output)


async def stored(bus, stream):
    """Every byte that a subscriber could get."""
    jetstream = (await bus.connected()).jetstream()
    subscription, messages = await jetstream.subscribe(">", stream=stream, ordered_consumer=True), []
    while not messages or messages[-1].metadata.num_pending:
        messages.append(await subscription.next_msg(timeout=60))
    return "".join(f"{each.subject} {each.headers} {each.data.decode()}" for each in messages)


async def test_a_recorded_run(slo_cluster, monkeypatch, pytestconfig):
    cluster, url, export = slo_cluster, slo_cluster.nats.url, slo_cluster.folder / "export.jsonl"
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    async with Bus(url, "test") as bus:
        live = await bus.open_log()
        follower = cluster.start("events", "--follow", "--kind=PodPlaced")
        await record_run(cluster)
        example = [sys.executable, pytestconfig.rootpath / "examples/subscriber.py", url]
        cluster.processes.append(subscriber := Process("subscriber", example, cluster.folder / "subscriber.log"))
        await said(follower, "default/latecomer on ")
        await said(subscriber, f"default/latecomer -> {(await cluster.pod('latecomer')).node}, CPUs ")
        for process in cluster.processes:
            process.stop(grace_seconds=0)
        assert {each.name for each in await cluster.pods() if each.node} == BOUND
        decisions = await cluster.logged(PodPlaced | ClaimAssigned | EvictionRequested)
        assert {type(each) for each in decisions} == {PodPlaced, ClaimAssigned, EvictionRequested}

        for stream in (log.STREAM, desired.STREAM):
            everything = await stored(bus, stream)
            assert ("secretive" in everything, SECRET in everything) == (True, False)

        monkeypatch.setenv("PYTHONHASHSEED", "2")
        before = await live.verify()
        status, whole = await replayed(cluster, "--verify", "--nats", url)
        assert (status, whole["verification"]["epochs"] > 1, whole["verification"]["passed_over"]) == (0, True, 0)
        assert (await live.verify()).last_seq == before.last_seq

        assert await trim(live, Retention(bytes=before.bytes - 1)) > 1
        status, trimmed = await replayed(cluster, "--verify", "--nats", url)
        assert (status, trimmed["verification"]["epochs"] > 1) == (0, True)
        assert len(BOUND) < trimmed["verification"]["decisions"] < whole["verification"]["decisions"]

    assert (await cluster.command("events", "--nats", url, "--export", export))[0] == 0
    lines = export.read_text().splitlines()
    at = next(i for i, line in enumerate(lines) if "decision.pod-placed.gpus.default.worker-1" in line)
    lines[at] = lines[at].replace('"placement":{"node":"gpus"', '"placement":{"node":"plain"')
    export.write_text("\n".join(lines))
    status, altered = await replayed(cluster, "--verify", export)
    first = altered["verification"]["difference"]
    assert (status, first["sequence"]) == (1, json.loads(lines[at])["sequence"])
    assert first["fields"] == [{"path": "placement.node", "recorded": "plain", "derived": "gpus"}]


def as_tc_writes(rate):
    return describe_rate(rate).replace(" ", "").removesuffix("/s")


async def test_a_nodes_past_rules_are_those_that_its_kernel_held(site):
    def held():
        devices = {"egress": "up0", "ingress": site.ifb()}
        classes = {direction: site.classes(device) for direction, device in devices.items()}
        return {(way, name): found[minor][1:3] for way, found in classes.items() for name, minor in CLASSES.items()}

    async def told(*flags):
        _, answers = await replayed(site.cluster, "--node", shaped.NODE, "--nats", site.cluster.nats.url, *flags)
        rates = {}
        for each in answers["node"]["shaped"]:
            root = {"name": "root", "guarantee": each["rate"], "ceiling": each["rate"]}
            for band in (root, *each["classes"]):
                rates[each["direction"], band["name"]] = as_tc_writes(band["guarantee"]), as_tc_writes(band["ceiling"])
        return rates, {each["pod"]["name"]: each for each in answers["node"]["pods"]}

    site.start_enforcer("--egress-percent=90")
    service = await site.pod("service", "LS")
    await site.configure()
    await site.enforced(1)
    earlier, sequence = held(), (await site.log.verify()).last_seq

    await site.configure(shaped.config_data("800M", {"egressRequest": 30}, {"egressLimit": 20}))
    await site.reported(lambda report: {each.total for each in report.uplinks} == {800_000_000})
    await site.configure({"resource-qos-config": "{broken", "system-config": "{broken"})
    await site.pod("batch", "BE", {"kubernetes.io/egress-bandwidth": "70M"})
    await site.enforced(2)

    rates, pods = await told()
    [leaf] = site.own_leaves().values()
    assert rates == held() != earlier
    assert leaf.ceil == as_tc_writes(pods["batch"]["limits"]["egress"])
    assert leaf.parent == CLASSES[pods["batch"]["network_class"]]
    assert site.leaves_of(between(service, site.peer)) == (SHARED[pods["service"]["network_class"]],) * 2
    rates, pods = await told("--at", str(sequence))
    assert (rates, list(pods)) == (earlier, ["service"])
