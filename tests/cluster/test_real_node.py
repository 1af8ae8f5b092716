"""Under a real kubelet and containerd, with Moorage as the scheduler."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from moorage.bus.connection import Bus
from moorage.enforcer.nri import plugin
from moorage.enforcer.nri.messages import Resources
from moorage.events.nodes import PinningReported
from moorage.kube.client import STRATEGIC_PATCH
from moorage.lab.shaped import NODE
from moorage.lab.wiring import wiring
from moorage.model.cpusets import format_cpus, parse_cpus, union
from moorage.runtime.tasks import cancel_all
from tests.support.claims import claim, device_class, given, gpus, pool, using
from tests.support.cluster import PATHS, said
from tests.support.dra_driver import dra_driver
from tests.support.manifests import SNN, holding, ls, lsr, pod
from tests.support.needs import need, need_root
from tests.support.real_node import Pods, quotas, rootfs, sandbox, share
from tests.support.site import CLASSES, Site
from tests.support.waiting import eventually

ALL = union(1 << cpu for cpu in os.sched_getaffinity(0))
SMALL = {"memory": "64Mi"}


@pytest.fixture(scope="module", autouse=True)
def built():
    need_root("tc", "nft")
    need(ALL.bit_count() > 1, "two CPUs")
    rootfs()


@asynccontextmanager
async def real_node(cluster, *flags, kubelet=""):
    services = {name: cluster.start(name) for name in ("watcher", "planner", "binder", "registrar")}
    shared = share(cluster.folder / "node/shared", cluster.plane, "127.0.0.1", kubelet)
    with wiring() as wired, sandbox(cluster.plane, wired.node, shared.parent) as box:
        relay = wired.node.namespace.relay
        async with relay(cluster.nats.url), relay(f"//:{cluster.plane.port}"), Bus(cluster.nats.url, "test") as bus:
            site, pods, root = Site(cluster, wired, await bus.open_log()), Pods(cluster, shared), await box.root()
            await eventually(lambda: box.find("kubelet"))
            enforcer = site.start_enforcer(f"--host-root={root}", *flags)
            await pods.topology()
            yield SimpleNamespace(box=box, root=root, site=site, pods=pods, enforcer=enforcer, **services)


def without(cpus):
    return format_cpus(ALL & ~parse_cpus(cpus))


async def resize(cluster, name, cpu):
    resources = {kind: {"cpu": cpu} for kind in ("requests", "limits")}
    patch = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
    await cluster.client.request("PATCH", f"{PATHS['Pod']}/{name}/resize", patch, content_type=STRATEGIC_PATCH)


async def test_pins_are_in_force_from_the_first_command_and_outlast_restarts(slo_cluster):
    cluster = slo_cluster
    async with real_node(cluster, "--check-interval=1h") as node:
        pods = node.pods
        await said(node.enforcer, "NRI is connected")
        everywhere = await pods.start(ls("shared", "100m", **SMALL))
        zones = everywhere.split()[1]
        assert everywhere == f"{format_cpus(ALL)} {zones}"
        assert not (cluster.folder / "state").exists()

        node.registrar.stop()  # so the enforcer hears of the pod from the runtime alone
        first = await pods.start(lsr("pinned", 1, SNN, **SMALL), "cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us")
        answer = await cluster.pod("pinned")
        assert (first, pods.read("pinned.said")) == (f"{answer.cpus} {min(answer.zones)}", "-1")
        quota = node.root / f"sys/fs/cgroup/cpu/kubepods/pod{answer.manifest['metadata']['uid']}/cpu.cfs_quota_us"
        assert quota.read_text() == "-1\n"
        await pods.runs_on("shared", remaining := f"{without(answer.cpus)} {zones}")
        node.registrar.start()

        node.enforcer.stop(grace_seconds=0)
        assert await pods.start(ls("missed", "100m", **SMALL)) == everywhere
        node.enforcer.start()
        await pods.runs_on("missed", remaining)
        connections = node.enforcer.log.read_text().count("NRI is connected")
        node.box.find("containerd").kill()
        await eventually(lambda: node.enforcer.log.read_text().count("NRI is connected") > connections)
        assert await pods.start(ls("later", "100m", **SMALL)) == remaining
        await pods.runs_on("pinned", first)

        _, output = await cluster.command("replay", "--json", "--node", NODE, "--nats", cluster.nats.url)
        rules = {each["pod"]["name"]: each for each in json.loads(output)["node"]["pods"]}
        for name in ("pinned", "shared", "missed", "later"):
            assert f"{rules[name]['cpus']} {rules[name]['memory_zones'] or zones}" == pods.read(f"{name}.now")

        status, output = await cluster.command("doctor", "node", "--json", f"--host-root={node.root}")
        verdicts = {each["check"]: each["verdict"] for each in json.loads(output)}
        assert (status, {verdicts[check] for check in ("hardware", "NRI", "kernel")}) == (0, {"ok"})

        await cluster.create(holding("forged", answer.cpus, 1, NODE, memory="64Mi"))
        assert "another pod has" in (await eventually(lambda: cluster.events("forged", "PinningRefused")))[0]["message"]
        await cluster.delete("forged")

        node.enforcer.stop()
        await cluster.delete("pinned")
        node.enforcer.start()
        for name in ("shared", "missed", "later"):
            await pods.runs_on(name, everywhere)
        await cluster.delete("later")  # the answer to its end tells the runtime
        await eventually(lambda: not (cluster.folder / "state/pinning.json").exists())

        await pods.start(lsr("again", 1, **SMALL))
        again = await cluster.pod("again")
        await resize(cluster, "again", "100m")
        await eventually(lambda: quotas(node, again) == [10000, 10000])
        node.enforcer.stop()
        assert (await node.site.command("clean-up", f"--host-root={node.root}"))[0] == 0
        await resize(cluster, "again", "200m")  # which applies the runtime's stored spec
        await eventually(lambda: quotas(node, again) == [20000, 20000])
        await pods.runs_on("again", everywhere)


async def test_a_claim_arrives_by_cdi_and_a_pod_has_its_network_class_from_its_first_packet(slo_cluster):
    cluster = slo_cluster
    cluster.start("allocator")
    async with real_node(cluster) as node, dra_driver(cluster, node.root):
        await cluster.create(device_class(), pool(NODE, gpus(2), node=NODE), claim("c"))
        manifest = lsr("user", 1, SNN, **SMALL, **using("c"))
        manifest["spec"]["containers"][0]["resources"]["claims"] = [{"name": "c"}]
        first = await node.pods.start(manifest, "ls /dev/gpu-*")
        assert node.pods.read("user.said") == f"/dev/{given(await cluster.claim('c'))[0]}"
        assert first.split()[0] == (await cluster.pod("user")).cpus

        await node.site.configure()
        await node.site.enforced(1)
        node.registrar.stop()
        with node.site.peer.namespace.socket() as listener:
            listener.bind(("", 7000))
            listener.listen()
            limit = {"kubernetes.io/egress-bandwidth": "50M"}
            await node.pods.start(
                pod("batch", annotations=limit), "head -c 20000 /dev/zero | timeout 1 nc 192.0.2.2 7000"
            )
        [leaf] = node.site.own_leaves().values()
        assert (leaf.parent, leaf.ceil, leaf.sent > 20_000) == (CLASSES["BE"], "50Mbit", True)


async def test_without_nri_the_reconciler_pins_repairs_drift_and_cleans_up(slo_cluster):
    cluster = slo_cluster
    async with real_node(cluster, "--nri-socket=/no/such/socket") as node:
        everywhere = await node.pods.start(lsr("pinned", 1, **SMALL))
        answer, zones = await cluster.pod("pinned"), everywhere.split()[1]
        await node.pods.runs_on("pinned", f"{answer.cpus} {zones}")
        for file in (node.root / "sys/fs/cgroup/cpuset/kubepods").glob("pod*/*/cpuset.cpus"):
            file.write_text(without(answer.cpus))
        await node.pods.runs_on("pinned", f"{answer.cpus} {zones}")
        assert (
            "NRI is not connected" in (await eventually(lambda: cluster.events(NODE, "PinningAdjusted")))[0]["message"]
        )

        node.enforcer.stop()
        assert await node.site.command("clean-up", f"--host-root={node.root}") == (
            0,
            "Removed all that Moorage had installed.\n",
        )
        await node.pods.runs_on("pinned", f"{format_cpus(ALL)} {zones}")
        assert quotas(node, answer) == [100000, 100000]


async def test_under_a_static_kubelet_it_stands_down_and_counts_what_kubelet_picked(slo_cluster):
    cluster, reserved = slo_cluster, format_cpus(ALL & -ALL)
    async with real_node(cluster, kubelet=f'cpuManagerPolicy: static\nreservedSystemCPUs: "{reserved}"\n') as node:
        picked = (await node.pods.start(lsr("pinned", 1, **SMALL))).split()[0]
        assert ((await cluster.pod("pinned")).cpus, picked != reserved) == (None, True)

        async def published():
            annotations = (await node.pods.topology())["metadata"]["annotations"]
            return [each["cpuset"] for each in json.loads(annotations["node.koordinator.sh/pod-cpu-allocs"])] == [
                picked
            ]

        await eventually(published)
        assert "static CPU manager owns the cpusets" in (await cluster.logged(PinningReported))[-1].report.notes[0]


class OtherPlugin:
    """The `Node` of an NRI plugin that gives every container the last CPU, as the CPU DRA driver gives each a set."""

    def resources_of(self, uid, container):
        return Resources(1 << ALL.bit_length() - 1)

    async def make_ready(self):
        pass

    sandboxes_changed = note_quota = note_answer = lambda *_: None


async def test_beside_another_plugin_that_sets_cpusets_it_stands_down_and_containers_start(slo_cluster, monkeypatch):
    monkeypatch.setattr(plugin, "_POSITION", "00")
    async with real_node(slo_cluster) as node:
        await said(node.enforcer, "NRI is connected")
        await node.pods.start(lsr("pinned", 1, **SMALL))
        other = plugin.Plugin(node.root / "run/nri/nri.sock", OtherPlugin())
        running = asyncio.create_task(other.run())
        try:
            await eventually(lambda: other.connected)
            first = await node.pods.start(ls("later", "100m", **SMALL))
            assert first.split()[0] == str(ALL.bit_length() - 1)
            await said(node.enforcer, "another NRI plugin sets cpusets")
            pinned = await slo_cluster.pod("pinned")
            await eventually(lambda: quotas(node, pinned) == [100000, 100000])
        finally:
            await cancel_all([running])
