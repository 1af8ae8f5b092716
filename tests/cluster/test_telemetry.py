"""All six services as processes, traced and scraped. One story, since starting them is most of the cost."""

import hashlib
import json
import re

from moorage.bus.connection import Bus
from moorage.bus.writer import Writer
from moorage.events.decisions import EvictionRequested, Step
from moorage.events.facts import ClaimSeen
from moorage.lab import shaped
from moorage.lab.wiring import wiring
from moorage.model.pods import PodRef
from tests.support import sysfs
from tests.support.claims import device_class, gpus, pool, with_claim
from tests.support.cluster import said
from tests.support.manifests import lsr
from tests.support.needs import need_root
from tests.support.site import Site
from tests.support.telemetry import Probe, collecting
from tests.support.waiting import eventually

LEADERS = ["watcher", "planner", "allocator", "registrar"]
SERVICES = [*LEADERS, "binder", "auditor", "enforcer"]
TREE = {
    ("watcher", "PodSeen"): None,
    ("planner", "ClaimAssigned"): "PodSeen",
    ("allocator", "StampClaim"): "ClaimAssigned",
    ("allocator", "AllocateClaim"): "ClaimAssigned",
    ("planner", "PodPlaced"): "PodSeen",
    ("binder", "Bind"): "PodPlaced",
    ("watcher", "PodSeenBound"): "PodSeen",
    ("registrar", "TellNode"): "PodSeenBound",
    ("enforcer", "Pin"): "TellNode",
    ("enforcer", "Shape"): "TellNode",
}


async def test_one_trace_follows_a_pod_and_the_metrics_are_as_documented(slo_cluster, monkeypatch, pytestconfig):
    need_root("tc", "nft")
    cluster, manual = slo_cluster, (pytestconfig.rootpath / "docs/telemetry.md").read_text()
    await cluster.add_node(shaped.NODE)
    await cluster.create(device_class(), pool(shaped.NODE, gpus(2, zone=0), node=shaped.NODE))
    cores = {zone: [[cpu, cpu + 1] for cpu in range(8 * zone, 8 * zone + 8, 2)] for zone in (0, 1)}
    sysfs.write(sysfs.machine(cluster.folder / "host", cores), {"sys/fs/cgroup/cgroup.controllers": "cpuset"})

    with wiring() as wired:
        relay = wired.node.namespace.relay
        async with (
            collecting() as collector,
            relay(collector.url),
            relay(cluster.nats.url),
            Bus(cluster.nats.url, "test") as bus,
        ):
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "tenant=blue")
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
            monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
            monkeypatch.setenv("MOORAGE_LOG_FORMAT", "json")
            monkeypatch.setenv("MOORAGE_LOG_LEVEL", "debug")
            probes = {name: Probe() for name in SERVICES} | {"enforcer": Probe(wired.node.namespace.socket)}
            site = Site(cluster, wired, await bus.open_log())
            processes = {
                name: cluster.start(name, probes[name].flag, *["--lease-duration=9s"] * (name in LEADERS))
                for name in SERVICES[:-1]
            }
            processes["enforcer"] = site.start_enforcer(probes["enforcer"].flag)
            await site.configure()
            await site.enforced(0)
            for probe in probes.values():
                await eventually(lambda probe=probe: probe.answers("/readyz", 200))
            await eventually(lambda: probes["planner"].shows(1, "moorage_deciding"))
            standby = Probe()
            cluster.start("registrar", standby.flag, "--lease-duration=9s")

            await one_trace(cluster, collector, processes["binder"], manual)
            await metrics_tell_what_happened(cluster, site.log, probes)
            await metrics_are_as_documented(probes, manual)
            await a_standby_is_ready(standby)
            await a_dead_collector_harms_nothing(cluster, collector, processes["binder"], probes["binder"])
            await without_nats_all_live_and_none_is_ready(cluster, [*probes.values(), standby])

    for process in processes.values():
        assert all(line.keys() >= {"time", "level", "logger", "message"} for line in lines_of(process))


def lines_of(process):
    return [json.loads(line) for line in process.log.read_text().splitlines()]


async def one_trace(cluster, collector, binder, manual):
    claim, pod = with_claim(lsr("traced", 2))
    await cluster.create(claim)
    await eventually(lambda: cluster.logged(ClaimSeen))
    assert (await cluster.submit(pod)).cpus == "0-1"
    await eventually(lambda: len(collector.of("traced")) >= len(TREE))

    spans = {span.name: span for span in collector.of("traced")}
    names = {span.id: span.name for span in spans.values()} | {"": None}
    tree = {(span.service.removeprefix("moorage-"), span.name): names[span.parent] for span in spans.values()}
    assert (tree, len(collector.of("traced"))) == (TREE, len(TREE))
    assert re.findall(r"^([a-z]+)  [ │├└─]*(\w+)$", manual, re.MULTILINE) == list(TREE)

    trace = hashlib.sha256((await ref_of(cluster, "traced")).uid.encode()).hexdigest()[:32]
    assert {(span.trace, span.failure) for span in spans.values()} == {(trace, "")}
    assert [spans[name].attributes["moorage.cpus"] for name in ("PodPlaced", "Pin")] == ["0-1", "0-1"]
    assert {headers["tenant"] for headers in collector.headers} == {"blue"}
    [logged] = [line for line in lines_of(binder) if "PodBound" in line["message"]]
    assert (logged["trace_id"], logged["span_id"]) == (trace, spans["Bind"].id)


async def ref_of(cluster, name):
    return PodRef((await cluster.get(f"/api/v1/namespaces/default/pods/{name}"))["metadata"]["uid"], "default", name)


async def metrics_tell_what_happened(cluster, log, probes):
    planner, binder = probes["planner"], probes["binder"]
    assert (await cluster.submit(lsr("too-large", 64))).refused
    assert await planner.value("moorage_pending_pods", reason="Unschedulable") == 1
    assert await planner.value("moorage_pending_pods") == 1
    assert await planner.value("moorage_queue_depth", queue="parked") == 1
    assert await planner.value("moorage_decisions_total", kind="PodPlaced") == 1
    assert await binder.value("moorage_outcomes_total", kind="PodBound") == 1
    assert await probes["allocator"].value("moorage_stage_seconds_count", stage="write") == 2
    assert await probes["enforcer"].value("moorage_pinned_pods") == 1
    assert [await probes[name].value("moorage_leader") for name in LEADERS] == [1] * 4

    victim, preemptor = await ref_of(cluster, "traced"), await ref_of(cluster, "too-large")
    await Writer(log, "planner").append(EvictionRequested(Step(0, 0, 0), victim, shaped.NODE, "for room", preemptor))
    await eventually(lambda: binder.shows(1, "moorage_evictions_total", reason="Preempted"))


WITHOUT_SAMPLES = {
    "moorage_unreviewed_field",
    *(f"moorage_gpu_{each}" for each in ("utilization_ratio", "memory_used_bytes", "memory_total_bytes")),
    *(f"moorage_queue_{each}" for each in ("evictions_total", "waiting_jobs", "standing", "resources")),
}
"""This cluster has no such field, and no queue."""


async def metrics_are_as_documented(probes, manual):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in manual.splitlines() if line.startswith("|")]
    groups = {"all": SERVICES, "leaders": LEADERS}
    await eventually(lambda: probes["enforcer"].value("moorage_network_sent_bytes_total"))
    for service, probe in probes.items():
        documented = {
            (row[0].strip("`"), row[1], frozenset(re.findall(r"\w+", row[2])))
            for row in rows
            if row[0].startswith("`moorage_")
            and any(service in groups.get(each, [each]) for each in row[3].split(", "))
        }
        documented = {each for each in documented if each[0] not in WITHOUT_SAMPLES}
        families = await probe.families()
        served = {
            (each.name + "_total" * (each.type == "counter"), each.type, frozenset(sample.labels.keys() - {"le"}))
            for each in families
            for sample in each.samples
        }
        assert served == documented, service

        labels = [sample.labels for each in families for sample in each.samples]
        assert {each["component"] for each in labels if "component" in each} == {service}
        [(_, queues, stages)] = [row for row in rows if row[0] == service and len(row) == 3]
        for label, cell in (("queue", queues), ("stage", stages)):
            assert {each[label] for each in labels if label in each} == set(re.findall(r"`(\w+)`", cell)), service


async def a_standby_is_ready(standby):
    await eventually(lambda: standby.answers("/readyz", 200))
    assert (await standby.value("moorage_leader"), await standby.value("moorage_queue_depth")) == (0, None)


async def a_dead_collector_harms_nothing(cluster, collector, binder, probe):
    await collector.stop()
    assert (await cluster.submit(lsr("untraced", 2))).node == shaped.NODE
    await said(binder, "dropping spans, which the collector does not take")
    assert await probe.value("moorage_spans_total", result="failed") >= 1
    assert [line["logger"] for line in lines_of(binder) if line["level"] == "warning"] == ["moorage.tracing"]


async def without_nats_all_live_and_none_is_ready(cluster, probes):
    cluster.nats.process.stop()
    for probe in probes:
        await eventually(lambda probe=probe: probe.answers("/readyz", 503))
        await eventually(lambda probe=probe: probe.value("moorage_failures_total", cause="nats"))
        assert ("NATS" in (await probe.get("/readyz"))[1], await probe.get("/livez")) == (True, (200, "ok\n"))
