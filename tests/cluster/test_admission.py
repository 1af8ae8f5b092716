"""Admission policies and webhooks of the real API server, and other controllers that keep changing objects."""

import asyncio
import signal
from contextlib import asynccontextmanager
from itertools import count

from moorage.events.decisions import ClaimAssigned, PodPlaced, ReleaseRequested
from tests.cluster.test_sizes import member
from tests.scheduling.controllers.test_refused_writes import cpus
from tests.support import claims
from tests.support.manifests import node, pod
from tests.support.policies import BINDINGS, POD_STATUS, POD_UPDATES, refusing, webhook
from tests.support.waiting import eventually


@asynccontextmanager
async def changing(cluster, name, field):
    async def change():
        for tick in count():
            await cluster.patch("Pod", name, {"metadata": {field: {"tick": str(tick)}}})
            await asyncio.sleep(0.05)

    async with asyncio.TaskGroup() as tasks:
        changer = tasks.create_task(change())
        yield
        changer.cancel()


async def test_a_pod_that_cannot_be_fenced_holds_back_only_what_it_could_take(cluster):
    await cluster.create(cpus("n", 4), pod("frozen", 100))
    async with refusing(cluster.client, "frozen", POD_STATUS, POD_UPDATES):
        first = cluster.start("run")
        await cluster.create(pod("before", 1))
        await cluster.bound("before")
        first.send(signal.SIGKILL)
        cluster.start("run")
        await cluster.create(pod("after", 1))
        assert (await cluster.bound("after")).node == "n"


async def test_a_pod_whose_binding_and_status_are_refused_frees_its_room(cluster):
    await cluster.create(cpus("n", 4))
    cluster.start("run")
    async with refusing(cluster.client, "denied", BINDINGS, POD_STATUS):
        await cluster.create(pod("denied", 4))
        await eventually(lambda: cluster.logged(PodPlaced))
        await cluster.create(pod("next", 4))
        assert (await cluster.bound("next")).node == "n"


async def test_a_pod_that_changes_faster_than_a_webhook_answers_is_bound(cluster):
    async def slowly(_request):
        await asyncio.sleep(0.15)

    await cluster.create(cpus("n", 4), pod("restless", 1))
    slow = webhook(cluster.client, cluster.folder, "restless", slowly, BINDINGS)
    async with slow, changing(cluster, "restless", "annotations"):
        cluster.start("run")
        assert (await cluster.bound("restless")).node == "n"
    assert (await cluster.logged(PodPlaced))[-1].by_uid


async def test_a_gang_with_claims_keeps_its_plan_while_a_members_label_changes(cluster):
    size, names = 64, [f"n{number}" for number in range(8)]
    await cluster.create(claims.device_class(), *map(node, names))
    await cluster.create(*(claims.pool(name, claims.gpus(8), node=name) for name in names))
    await cluster.create(*(each for n in range(size) for each in claims.with_claim(member(n, size))))
    async with changing(cluster, "member-7", "labels"):
        cluster.start("run")
        await cluster.all_bound(size)
    assert len({each.stamp for each in await cluster.logged(ClaimAssigned)}) == 1
    assert not await cluster.logged(ReleaseRequested)
