"""Each fault strikes one of a pod's three writes. Every device is needed, so a leak shows as surely as an overlap."""

import asyncio
import json

import pytest
from aiohttp import web

from moorage.bus.connection import Bus
from moorage.bus.log import STREAM
from moorage.events.outcomes import BindFailed, ClaimWriteFailed
from moorage.kube.wire.claims import FENCED, STAMP
from tests.support.claims import (
    EIGHT_GPUS,
    PROTECTION,
    assert_bound_pods_are_reserved,
    assert_no_device_shared,
    claim,
    device_class,
    given,
    is_untouched,
    users,
    using,
    with_claim,
)
from tests.support.cluster import CLAIMS, said
from tests.support.manifests import SNN, lsr, pod
from tests.support.proxy import failure
from tests.support.replays import replay
from tests.support.waiting import eventually

WRITES = ("finalizer", "status", "binding")
_HIGH = "system-cluster-critical"


async def write_of(request):
    """Which write this is, and to whom."""
    parts, body = request.path.split("/"), await request.read()
    if parts[-1] == "binding":
        return "binding", parts[-2]
    if "resourceclaims" in parts and request.method == "PATCH":
        if b'"results"' in body:
            return "status", parts[-2]
        if b'"finalizers"' in body:
            return "finalizer", parts[-1]
    return None, None


def pods(*names):
    return [manifest for name in names for manifest in with_claim(lsr(name, 2, SNN))]


def eight(prefix):
    return [f"{prefix}{number}" for number in range(8)]


@pytest.fixture
async def cluster(cluster):
    await cluster.add_node(machine=EIGHT_GPUS)
    await cluster.create(device_class())
    return cluster


async def assert_all_went_to(cluster, names):
    """And every other claim is as it was made, or holds nothing at least."""
    bound = [await cluster.bound(name) for name in names]
    claims = await cluster.claims()
    assert_no_device_shared(claims)
    assert_bound_pods_are_reserved(bound, claims)
    assert sorted(each["metadata"]["name"] for each in claims if given(each)) == names
    for answer in bound:
        [gpu] = given(await cluster.claim(answer.name))
        assert list(answer.zones) == [int(gpu[-1]) // 4]


@pytest.mark.parametrize("write", WRITES)
async def test_a_write_that_is_refused_is_undone_and_the_device_goes_to_another(cluster, proxy, write):
    async def refuse(request):
        return failure(403, "refused by policy") if await write_of(request) == (write, "victim") else None

    proxy.meddle = refuse
    cluster.start("run", kubeconfig=proxy.kubeconfig())
    await cluster.create(*pods("victim"))
    assert (await cluster.when("victim", lambda answer: "refused by policy" in answer.message)).node is None
    assert await cluster.logged(BindFailed if write == "binding" else ClaimWriteFailed)
    await cluster.create(*pods(*eight("p")))
    await assert_all_went_to(cluster, eight("p"))

    async def clean():
        return is_untouched(await cluster.claim("victim"))

    await eventually(clean)
    assert all(step.agrees for step in replay(*await cluster.records()))


async def test_writes_that_land_but_whose_answers_are_lost(cluster, proxy):
    spoiled = set()

    async def lose_answer(request):
        if (found := await write_of(request))[0] is None or found in spoiled:
            return None
        spoiled.add(found)
        async with proxy.send(request, await request.read()):
            return failure(504, "the answer was lost")

    proxy.meddle = lose_answer
    cluster.start("run", kubeconfig=proxy.kubeconfig())
    await cluster.create(*pods(*eight("p")))
    await assert_all_went_to(cluster, eight("p"))
    assert len(spoiled) == 8 * len(WRITES)


class Ambush:
    """Keeps one kind of write in flight, also after its sender has died."""

    def __init__(self, proxy, write):
        self.proxy, self.write = proxy, write
        self.caught, self.open = [], asyncio.Event()
        proxy.meddle = self._catch

    async def _catch(self, request):
        if (await write_of(request))[0] != self.write or self.open.is_set():
            return None
        self.caught.append(task := asyncio.create_task(self._send_later(request, await request.read())))
        return web.json_response({}, status=await asyncio.shield(task))

    async def _send_later(self, request, body):
        await self.open.wait()
        async with self.proxy.send(request, body) as answer:
            return answer.status

    async def release(self):
        self.open.set()
        return await asyncio.gather(*self.caught)


@pytest.mark.parametrize("write", WRITES)
async def test_kill_9_of_everything_and_loss_of_the_log_while_a_write_is_in_flight(cluster, proxy, write):
    """The successor gives the same devices to pods of higher priority. Only then do the dead one's writes arrive."""
    ambush = Ambush(proxy, write)
    await cluster.create(*pods(*eight("old")))
    dead = cluster.start("run", kubeconfig=proxy.kubeconfig())
    await eventually(lambda: len(ambush.caught) >= 8)
    dead.stop(grace_seconds=0)
    async with Bus(cluster.nats.url, "test") as bus:
        await (await bus.open_log()).jetstream.delete_stream(STREAM)
    urgent = [m for name in eight("new") for m in with_claim(lsr(name, 2, SNN, priorityClassName=_HIGH))]
    await cluster.create(*urgent)
    cluster.start("run")
    await asyncio.gather(*map(cluster.bound, eight("new")))
    await ambush.release()
    await assert_all_went_to(cluster, eight("new"))

    async def clean():
        return all([is_untouched(await cluster.claim(name)) for name in eight("old")])

    await eventually(clean)
    assert not any([(await cluster.pod(name)).node for name in eight("old")])


@pytest.mark.parametrize(
    ("service", "write"), [("allocator", "finalizer"), ("allocator", "status"), ("planner", "status")]
)
@pytest.mark.long
async def test_kill_9_of_one_service_while_a_write_is_in_flight(cluster, proxy, service, write):
    """The writes land between the death and the takeover."""
    ambush = Ambush(proxy, write)
    await cluster.create(*pods(*eight("p")))
    services = {name: cluster.start(name) for name in ("watcher", "planner", "binder")}
    services["allocator"] = cluster.start("allocator", kubeconfig=proxy.kubeconfig())
    await eventually(lambda: len(ambush.caught) >= 8)
    services[service].stop(grace_seconds=0)
    assert 200 in await ambush.release()
    await said(cluster.start(service), "leading, in epoch 2")
    await assert_all_went_to(cluster, eight("p"))


async def test_a_claim_that_refuses_every_patch_is_still_shared_released_and_fenced(cluster, proxy):
    """Python's own client sends parameters with spaces in them."""
    refusing = {("status", "c"), ("binding", "b")}

    async def refuse(request):
        return failure(403, "refused by policy") if await write_of(request) in refusing else None

    async def becomes(test):
        async def probe():
            return test(await cluster.claim("c"))

        await eventually(probe)

    parameters = {"b": "<", "a": 1.0}
    manifest = claim("c", config=[{"opaque": {"driver": "example.com", "parameters": parameters}}])
    manifest["metadata"] |= {"labels": {"team": "x"}}
    await cluster.client.request("POST", CLAIMS, json.dumps(manifest).encode())
    proxy.meddle = refuse
    cluster.start("run", kubeconfig=proxy.kubeconfig())
    await cluster.create(pod("a", **using("c")))
    await becomes(lambda found: FENCED in found["metadata"]["labels"])
    refusing.remove(("status", "c"))
    await cluster.bound("a")
    await cluster.submit(pod("b", **using("c")))
    await becomes(lambda found: users(found) == ["a"])
    refusing.clear()
    await cluster.bound("b")
    found = await cluster.claim("c")
    assert (sorted(users(found)), sorted(found["metadata"]["labels"])) == (["a", "b"], [STAMP, "team"])
    assert found["metadata"]["finalizers"] == [PROTECTION]
    assert found["status"]["allocation"]["devices"]["config"][0]["opaque"]["parameters"] == parameters
