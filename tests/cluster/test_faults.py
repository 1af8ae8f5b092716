"""Each fault strikes in the middle of a backlog that needs every CPU, so a leak shows as surely as an overlap."""

import asyncio
import shutil
import signal

import pytest
from aiohttp import web

from moorage.bus.connection import Bus
from moorage.bus.log import STREAM
from moorage.events.checkpoints import CheckpointWritten
from moorage.events.control import EpochStarted, PlannerStarted
from moorage.events.decisions import FenceRequested, PodPlaced
from moorage.events.facts import ListEnded, PodSeen
from moorage.events.outcomes import BindVoided, PodBound
from moorage.events.subjects import pattern
from tests.support.answers import assert_no_cpu_shared
from tests.support.cluster import PODS, said
from tests.support.manifests import SNN, lsr, pod
from tests.support.proxy import failure
from tests.support.replays import replay
from tests.support.waiting import eventually

NODES, PODS_IN_ALL = 40, 40 * 8


class Backlog:
    """Bindings pass a turnstile, so that the middle of the backlog is a state and not a moment."""

    def __init__(self, cluster, proxy):
        self.cluster, self.proxy = cluster, proxy
        self.open = asyncio.Event()
        self.passed = self.waiting = 0
        proxy.meddle = self._turnstile

    async def start(self):
        await asyncio.gather(*(self.cluster.add_node(f"n{i}") for i in range(NODES)))
        await self.add_pods(range(0, PODS_IN_ALL, 2))
        self.services = {name: self.cluster.start(name) for name in ("watcher", "planner")}
        self.services["binder"] = self.cluster.start("binder", kubeconfig=self.proxy.kubeconfig())
        await eventually(lambda: self.waiting > 10)
        self.arriving = asyncio.create_task(self.add_pods(range(1, PODS_IN_ALL, 2)))

    async def add_pods(self, numbers):
        await self.cluster.create(*(lsr(f"p{i}", 2, SNN) for i in numbers))

    async def finish(self):
        self.open.set()
        await self.arriving
        pods = await self.cluster.all_bound(PODS_IN_ALL)
        assert_no_cpu_shared(pods)
        assert {len(pod.cpu_ids) for pod in pods} == {2}
        nodes = {}
        for outcome in await self.cluster.logged(PodBound):
            assert nodes.setdefault(outcome.pod.uid, outcome.node) == outcome.node

    async def _turnstile(self, request):
        if request.path.endswith("/binding"):
            self.passed += 1
            if self.passed > 60 and not self.open.is_set():
                # Shielded, so that a Binding is still in flight after its binder has died.
                body = await request.read()
                self.waiting += 1
                status = await asyncio.shield(self._send_later(request, body))
                return failure(status, "") if status != 201 else web.json_response({}, status=201)
        return None

    async def _send_later(self, request, body):
        await self.open.wait()
        async with self.proxy.send(request, body) as answer:
            return answer.status


@pytest.fixture
async def backlog(cluster, proxy):
    backlog = Backlog(cluster, proxy)
    await backlog.start()
    return backlog


async def assert_replays(cluster):
    steps = list(replay(*await cluster.records()))
    assert steps
    assert [step for step in steps if not step.agrees] == []


async def planners_started(cluster, count):
    async def probe():
        return len((await cluster.records(pattern(PlannerStarted)))[1]) >= count

    await eventually(probe)


@pytest.mark.parametrize("service", ["watcher", "planner", "binder"])
@pytest.mark.long
async def test_kill_9_of_a_service(cluster, backlog, service):
    backlog.services[service].stop(grace_seconds=0)
    backlog.services[service].start()
    if service == "planner":
        await planners_started(cluster, 2)
    await backlog.finish()
    await assert_replays(cluster)


@pytest.mark.long
async def test_kill_9_of_nats_server(cluster, backlog):
    backlog.open.set()
    cluster.nats.process.stop(grace_seconds=0)
    await said(backlog.services["planner"], "cannot reach NATS")
    cluster.nats.process.start()
    await backlog.finish()


async def test_deleting_the_log(cluster, backlog):
    async with Bus(cluster.nats.url, "test") as bus:
        await (await bus.open_log()).jetstream.delete_stream(STREAM)
    await planners_started(cluster, 1)
    await eventually(lambda: cluster.logged(FenceRequested))
    await backlog.finish()


@pytest.mark.long
async def test_a_binder_that_is_frozen_until_a_new_planner_has_decided(cluster, backlog):
    frozen = backlog.services["binder"]
    frozen.send(signal.SIGSTOP)
    backlog.services["planner"].stop(grace_seconds=0)
    await cluster.delete("p0")  # so that the new planner's placements differ from the old one's
    await backlog.add_pods([0])
    cluster.start("planner")
    await planners_started(cluster, 2)
    cluster.start("binder")

    async def decided_again():
        return any(decision.step.epoch == 2 for decision in await cluster.logged(PodPlaced))

    await eventually(decided_again)
    frozen.send(signal.SIGCONT)
    await backlog.finish()
    await eventually(lambda: cluster.logged(BindVoided))


@pytest.mark.parametrize("service", ["watcher", "planner"])
@pytest.mark.long
async def test_a_frozen_leader_that_wakes_after_its_successor_has_started(cluster, backlog, service):
    frozen = backlog.services[service]
    frozen.send(signal.SIGSTOP)
    await said(cluster.start(service), "leading, in epoch 2")
    frozen.send(signal.SIGCONT)
    await backlog.finish()
    await said(frozen, "standing by")
    await assert_replays(cluster)


@pytest.mark.long
async def test_a_restart_of_the_api_server(cluster, backlog):
    await eventually(backlog.arriving.done)
    backlog.open.set()
    server = cluster.plane.processes["kube-apiserver"]
    server.stop(grace_seconds=0)
    await said(backlog.services["watcher"], "cannot reach the API server")
    server.start()
    await cluster.plane.ready()
    await backlog.finish()


async def test_a_first_planner_fences_nothing_and_a_clean_stop_only_its_open_holds(cluster):
    await cluster.add_node()
    await cluster.create(lsr("too-large", 10, SNN))
    _, planner, binder = (cluster.start(name) for name in ("watcher", "planner", "binder"))
    await cluster.when("too-large", lambda answer: answer.refused)
    await cluster.submit(lsr("bound", 2))
    assert binder.stop() == 0
    await cluster.create(lsr("held", 2))

    async def held():
        return [decision for decision in await cluster.logged(PodPlaced) if decision.pod.name == "held"]

    await eventually(held)
    assert planner.stop() == 0
    planner.start()
    await eventually(lambda: cluster.logged(FenceRequested))
    binder.start()
    assert (await cluster.bound("held")).cpus == "2-3"
    assert {fence.pod.name for fence in await cluster.logged(FenceRequested)} == {"held"}


async def test_a_deleted_lease_does_not_make_epochs_fall(cluster):
    await cluster.add_node()
    process = cluster.start("run")
    await cluster.submit(lsr("a", 2))
    await cluster.delete("moorage-planner", "Lease")
    await said(process, "moorage.planner: leading, in epoch 2")
    assert (await cluster.submit(lsr("b", 2))).cpus == "2-3"


async def test_garbage_on_the_log_is_reported_and_healed(cluster):
    await cluster.add_node()
    process = cluster.start("run")
    await cluster.submit(lsr("a", 2))
    async with Bus(cluster.nats.url, "test") as bus:
        stream = (await bus.open_log()).jetstream
        for family in ("fact", "decision", "control"):
            await stream.publish(f"moorage.v1.{family}.junk._._._", b"\x00")
    assert (await cluster.submit(lsr("b", 2))).cpus == "2-3"
    for words in ("cannot decode message", "listing everything again, because message", "skipping message"):
        await said(process, words)


async def test_a_reader_that_alone_has_missed_messages_reads_the_log_again(cluster):
    cluster.start("watcher")
    readers = [cluster.start(service) for service in ("allocator", "registrar")]
    for process in readers:
        await said(process, "leading")
    await eventually(lambda: cluster.logged(ListEnded))
    async with Bus(cluster.nats.url, "test") as bus:  # no planner runs that would have everything listed again
        await (await bus.open_log()).jetstream.publish("moorage.v1.fact.junk._._._", b"\x00")
    for process in readers:
        await said(process, "reading the log again, because message")


async def test_a_full_log_is_trimmed_to_a_lower_retention(cluster):
    watcher = cluster.start("watcher", "--checkpoint-interval=100ms", "--retention=1h")
    await cluster.create(*(pod(f"p{number}") for number in range(120)))
    await eventually(lambda: cluster.logged(CheckpointWritten))
    watcher.stop()
    async with Bus(cluster.nats.url, "test") as bus:
        stream = (await bus.open_log()).jetstream
        info = await stream.stream_info(STREAM)
        await stream.update_stream(info.config, max_bytes=info.state.bytes, discard="new")
    await said(cluster.start("watcher", "--retention-size=1Ki"), "leading")


async def test_a_trimmed_log_still_starts_a_planner_explains_a_pod_and_replays(cluster):
    await cluster.add_node()
    cluster.start("watcher", "--checkpoint-interval=500ms", "--retention=1s")
    planner, _ = cluster.start("planner"), cluster.start("binder")
    await cluster.submit(lsr("a", 2))

    async def history_gone():
        return not await cluster.logged(EpochStarted | PodPlaced | PodBound | PodSeen)

    await eventually(history_gone)
    assert "is bound to n" in (await cluster.command("explain", "a", "--nats", cluster.nats.url))[1]
    cluster.processes[0].stop()
    cluster.start("watcher")
    assert (await cluster.submit(lsr("b", 2))).cpus == "2-3"
    planner.stop(grace_seconds=0)
    planner.start()
    assert (await cluster.submit(lsr("c", 2))).cpus == "4-5"
    steps = list(replay(*await cluster.records()))
    assert ({step.step.epoch for step in steps}, all(step.agrees for step in steps)) == ({1, 2}, True)


async def test_a_log_that_is_rewound_to_before_the_binders_position(cluster, tmp_path):
    await cluster.add_node()
    cluster.start("run")
    await cluster.submit(lsr("a", 2))
    messages = next((tmp_path / "nats").rglob("msgs"))
    cluster.nats.process.stop()
    shutil.copytree(messages, tmp_path / "earlier")
    cluster.nats.process.start()
    await cluster.create(*(pod(f"passing-{i}") for i in range(100)))
    await cluster.all_bound(101)
    await cluster.client.request("DELETE", PODS, {"gracePeriodSeconds": 0})
    cluster.nats.process.stop()
    shutil.rmtree(messages)
    shutil.copytree(tmp_path / "earlier", messages)
    cluster.nats.process.start()
    assert (await cluster.submit(lsr("b", 2))).cpus == "0-1"


async def test_losing_the_lease_and_the_log_together_still_fences(cluster):
    await cluster.add_node()
    _, planner, _ = (cluster.start(name) for name in ("watcher", "planner", "binder"))
    await cluster.submit(lsr("too-large", 10, SNN))
    planner.send(signal.SIGSTOP)
    await cluster.delete("moorage-planner", "Lease")
    async with Bus(cluster.nats.url, "test") as bus:
        await (await bus.open_log()).jetstream.delete_stream(STREAM)
    planner.send(signal.SIGCONT)
    await eventually(lambda: cluster.logged(FenceRequested))


async def test_a_pod_whose_annotations_are_full_can_be_fenced(cluster):
    await cluster.add_node()
    process = cluster.start("run")
    assert (await cluster.submit(pod("full", annotations={"a": "x" * (256 * 1024 - 1)}))).reason == "InvalidSpec"
    process.stop(grace_seconds=0)
    process.start()
    assert (await cluster.submit(lsr("p", 2))).cpus == "0-1"
    assert [fence.pod.name for fence in await cluster.logged(FenceRequested)].count("full") == 1


async def test_two_installations_with_a_log_each_do_not_split_the_roles(cluster, tmp_path):
    await cluster.add_node()
    await said(stray := cluster.start("planner"), "leading")
    cluster.start("run", f"--data-dir={tmp_path / 'other'}", own_nats=True)
    assert (await cluster.submit(lsr("p", 2))).cpus == "0-1"
    await said(stray, "writes to another log")
