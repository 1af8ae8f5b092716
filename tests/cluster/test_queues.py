"""Queues through the real API server, with each kind of object. No kubelet runs, so a victim stays until let go."""

import asyncio
import json

import pytest

from moorage.events.decisions import EvictionRequested, QueueStatusChanged
from moorage.kube.client import MERGE_PATCH
from moorage.kube.manifests import CRDS
from moorage.kube.wire._queues import HISTORY
from moorage.kube.wire.devices import DRA
from moorage.lab import apis
from moorage.lab.devices import GPUS
from moorage.model._queues import QueueApi
from moorage.model.gangs import GroupApi
from tests.support.answers import Answer
from tests.support.claims import device_class, gpus, in_gang, option, pod_group, pool, with_claim
from tests.support.cluster import collection_of
from tests.support.manifests import node, pod
from tests.support.queues import QUEUE_NAME, koordinator_quota, plugins_quota, queue
from tests.support.waiting import eventually

DEVICES = f"deviceclass/{GPUS}"
KINDS = {
    "volcano": queue,
    "koordinator": lambda name, **amounts: koordinator_quota(name, namespace=name, **amounts),
    "plugins": plugins_quota,
}
NAMESPACES = [f"{kind}-{team}" for kind in KINDS for team in "ab"]


@pytest.fixture(scope="module")
def queue_apis(plane):
    async def install():
        async with plane.client() as client:
            await apis.install_pod_groups(client, GroupApi.VOLCANO)
            await asyncio.gather(*(apis.install_queues(client, api) for api in QueueApi))
            for name in NAMESPACES:
                annotations = {QUEUE_NAME: name} if name.startswith("volcano") else {}
                await apis.create(
                    client, "/api/v1/namespaces", {"metadata": {"name": name, "annotations": annotations}}
                )

    async def remove():
        async with plane.client() as client:
            for api in QueueApi:
                await client.request("DELETE", f"{CRDS}/{api.resource}.{api}")

    asyncio.run(install())
    yield
    asyncio.run(remove())


@pytest.fixture
async def cluster(cluster, queue_apis):
    yield cluster
    for process in cluster.processes:
        process.stop(grace_seconds=0)
    paths = [collection_of(each) for each in (queue(""), pod_group("", 0))]
    for name in NAMESPACES:
        paths += [collection_of(KINDS[kind](name)) for kind in ("koordinator", "plugins")]
        paths += [f"/api/v1/namespaces/{name}/pods", f"{DRA}/namespaces/{name}/resourceclaims"]
    await asyncio.gather(*(cluster.client.request("DELETE", path, {"gracePeriodSeconds": 0}) for path in paths))

    async def no_claim_is_left():
        return not (await cluster.get(f"{DRA}/resourceclaims"))["items"]

    await eventually(no_claim_is_left)


def path_to(manifest):
    return f"{collection_of(manifest)}/{manifest['metadata']['name']}"


class Team:
    """A namespace with a queue. Each kind's two teams share a resource of their own, so all kinds can run at once."""

    def __init__(self, cluster, kind, team, deserved, limit):
        self.cluster, self.name, self.resource = cluster, f"{kind}-{team}", f"example.com/{kind}"
        self.queue = KINDS[kind](
            self.name, deserved={self.resource: deserved}, limit={self.resource: limit, DEVICES: 2}
        )
        self.pods = f"/api/v1/namespaces/{self.name}/pods"

    async def submit(self, name, amount=0, **requests):
        manifest = pod(name, more={self.resource: amount} if amount else None, namespace=self.name)
        if requests:
            claim, manifest = with_claim(manifest, **requests)
            claim["metadata"]["namespace"] = self.name
            await self.cluster.client.request("POST", f"{DRA}/namespaces/{self.name}/resourceclaims", claim)
        await self.cluster.client.request("POST", self.pods, manifest)
        return await self.when(name, lambda answer: answer.node or answer.reason not in (None, "WaitingForClaim"))

    async def when(self, name, test):
        async def probe():
            answer = Answer(await self.cluster.get(f"{self.pods}/{name}"))
            return answer if test(answer) else None

        return await eventually(probe)

    async def terminating(self):
        return [each.name for each in map(Answer, (await self.cluster.get(self.pods))["items"]) if each.terminating]

    async def shows(self, amount, devices=None):
        async def probe():
            status = (await self.cluster.get(path_to(self.queue))).get("status", {})
            used = status.get("allocated" if self.queue["kind"] == "Queue" else "used", {})
            return (used.get(self.resource), used.get(DEVICES)) == (amount, devices)

        await eventually(probe)


async def test_limits_status_devices_and_a_reclaim_through_a_crash_with_each_kind_of_object(cluster):
    pairs = [(Team(cluster, kind, "a", 2, 3), Team(cluster, kind, "b", 2, 4)) for kind in KINDS]
    await cluster.create(node("n", allocatable={a.resource: "4" for a, _ in pairs}), device_class(), pool("n", gpus(9)))
    await cluster.create(*(team.queue for pair in pairs for team in pair))
    volcanos = f"{path_to(pairs[0][0].queue)}/status"
    await cluster.client.request(
        "PATCH", volcanos, {"status": {"state": "Open", "running": 7}}, content_type=MERGE_PATCH
    )
    first = cluster.start("run")

    async def borrow_and_reclaim(a, b):
        assert [(await a.submit(f"p{number}", 1)).node for number in range(3)] == ["n"] * 3
        over = await a.submit("over", 1)
        assert (over.reason, a.name in over.message, a.resource in over.message) == ("WaitingForQuota", True, True)
        assert (await a.submit("one", gpu=option())).node == "n"
        assert (await a.submit("less", gpu={"two": option(2), "one": option()})).node == "n"
        none = await a.submit("none", gpu=option())
        assert (none.reason, DEVICES in none.message) == ("WaitingForQuota", True)
        await a.shows("3", "2")
        assert (await b.submit("owner", 2)).nominated == "n"
        await eventually(a.terminating)

    await asyncio.gather(*(borrow_and_reclaim(*pair) for pair in pairs))
    first.stop(grace_seconds=0)
    second = cluster.start("run")

    async def hand_over(a, b):
        assert (await a.submit("after-the-crash", 1)).node is None
        [victim] = await a.terminating()
        await cluster.client.request("DELETE", f"{a.pods}/{victim}", {"gracePeriodSeconds": 0})
        await b.when("owner", lambda answer: answer.node)
        await asyncio.gather(a.shows("2", "2"), b.shows("2"))
        await cluster.client.request("DELETE", f"{a.pods}/one", {"gracePeriodSeconds": 0})
        await a.when("none", lambda answer: answer.node)

    await asyncio.gather(*(hand_over(*pair) for pair in pairs))
    second.stop(grace_seconds=0)
    victims = {each.pod for each in await cluster.logged(EvictionRequested)}
    assert sorted(each.namespace for each in victims) == sorted(a.name for a, _ in pairs)
    status = (await cluster.get(volcanos))["status"]
    assert (status["state"], status["running"]) == ("Open", 7)

    code, output = await cluster.command("replay", "--json", "--verify", "--nats", cluster.nats.url)
    verification = json.loads(output)["verification"]
    assert (code, verification["epochs"], verification["passed_over"]) == (0, 2, 0)
    assert verification["decisions"] > len(await cluster.logged(QueueStatusChanged)) > len(NAMESPACES)


async def test_min_resources_backfill_and_history(cluster, tmp_path):
    (config := tmp_path / "moorage.yaml").write_text(
        "{schedulerNames: [moorage, volcano], timeouts: {starvation: 100ms}, queues: {halfLife: 30s}}"
    )
    spark = queue("spark")
    groups = [pod_group(name, 1, queue="spark", minResources={"cpu": "12"}) for name in ("first", "second")]
    await cluster.create(node("n"), spark)
    for group in groups:
        await cluster.create(group)
    await cluster.create(pod("driver", 4, nodeName="n", activeDeadlineSeconds=3600, **in_gang("first")))
    cluster.start("run", "--config", str(config))

    async def phases_are(*phases):
        async def probe():
            found = [await cluster.get(path_to(group)) for group in groups]
            return tuple(each.get("status", {}).get("phase") for each in found) == phases

        await eventually(probe)

    await phases_are("Running", "Pending")
    waiting = await cluster.submit(pod("next-driver", 4, **in_gang("second")))
    assert (waiting.reason, "minResources" in waiting.message) == ("WaitingForQuota", True)

    async def has_history():
        return HISTORY in (await cluster.get(path_to(spark)))["metadata"].get("annotations", {})

    await eventually(has_history)
    await cluster.create(pod("large", 16))
    await cluster.when("large", lambda answer: (answer.message or "").startswith("Room is being kept"))
    assert (await cluster.submit(pod("long", 1, activeDeadlineSeconds=7200))).node is None
    assert (await cluster.submit(pod("short", 1, activeDeadlineSeconds=1800))).node == "n"

    for name in ("large", "driver"):
        await cluster.delete(name)
    await cluster.client.request("DELETE", path_to(groups.pop(0)))
    await phases_are("Running")
