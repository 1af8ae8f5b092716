"""Gangs through the real API server and bus."""

import asyncio

import pytest

from moorage.lab import apis
from moorage.lab.kubelets import Kubelets
from moorage.model.gangs import GroupApi
from moorage.runtime.tasks import cancel_all
from tests.support.claims import (
    ONE_GPU_PER_ZONE,
    claim,
    device_class,
    given,
    in_gang,
    is_untouched,
    pod_group,
    results,
    users,
    using,
    with_claim,
)
from tests.support.cluster import collection_of
from tests.support.dra_examples import WHOLE_OR_HALF, halvable
from tests.support.manifests import node, pod
from tests.support.proxy import failure
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def group_apis(plane):
    async def install():
        async with plane.client() as client:
            for api in GroupApi:
                await apis.install_pod_groups(client, api, status=api is not GroupApi.VOLCANO)

    asyncio.run(install())


@pytest.fixture
async def cluster(cluster, group_apis):
    await cluster.create(device_class())
    yield cluster
    for api in ("volcano", "plugins", "koordinator"):
        await cluster.client.request("DELETE", collection_of(pod_group("", 0, api)))


async def reaches(cluster, group, phase):
    async def probe():
        status = (await cluster.get(f"{collection_of(group)}/{group['metadata']['name']}")).get("status", {})
        return status.get("phase") == phase

    await eventually(probe)


async def test_a_job_controller_that_waits_for_inqueue_and_each_way_of_naming_a_group(cluster):
    await cluster.add_node()
    cluster.start("run", "--volcano-queues=default")
    kubelets = asyncio.create_task(Kubelets(cluster.client).run())

    async def job(api, waits_for, **membership):
        await cluster.create(group := pod_group(api, 2, api))
        if waits_for:
            await reaches(cluster, group, waits_for)
        assert (await cluster.submit(pod(f"{api}-0", 1, **membership))).reason == "WaitingForGang"
        await cluster.create(pod(f"{api}-1", 1, **membership))
        await reaches(cluster, group, "Running")

    try:
        await asyncio.gather(
            job("volcano", "Inqueue", **in_gang("volcano")),
            job("plugins", None, labels={"scheduling.x-k8s.io/pod-group": "plugins"}),
            job("koordinator", None, labels={"pod-group.scheduling.sigs.k8s.io": "koordinator"}),
        )
    finally:
        await cancel_all([kubelets])
    await cluster.all_bound(6)


async def test_a_gang_that_does_not_fit_holds_and_writes_nothing(cluster):
    await cluster.add_node(machine=ONE_GPU_PER_ZONE)
    await cluster.create(pod_group("g", 3), *(m for i in range(3) for m in with_claim(pod(f"g{i}", **in_gang("g")))))
    before = await cluster.claims()
    cluster.start("run")
    assert "needs 3 pods, and only 2 fit together" in (await cluster.when("g0", lambda answer: answer.reason)).message
    assert (await cluster.submit(*with_claim(pod("lone")))).node == "n"
    assert (await cluster.claims())[:3] == before


async def test_two_members_that_would_each_take_a_whole_device_get_half_each(cluster):
    members = (m for name in "ab" for m in with_claim(pod(name, **in_gang("g")), gpu=WHOLE_OR_HALF))
    await cluster.create(node("n"), halvable(), pod_group("g", 2), *members)
    cluster.start("run")
    await cluster.all_bound(2)
    shares = [(r["request"], r["consumedCapacity"]) for each in await cluster.claims() for r in results(each)]
    assert shares == [("gpu/half", {"memory": "40Gi"})] * 2


async def test_members_share_a_claim(cluster):
    await cluster.add_node(machine=ONE_GPU_PER_ZONE)
    await cluster.create(pod_group("g", 2), claim("c"), *(pod(name, **in_gang("g"), **using("c")) for name in "ab"))
    cluster.start("run")
    await cluster.all_bound(2)
    assert (given(shared := await cluster.claim("c")), sorted(users(shared))) == (["gpu-0"], ["a", "b"])
    for name in "ab":
        await cluster.when(name, lambda answer: "scheduling.moorage.io/provisional" not in answer.annotations)


async def test_siblings_are_released_when_one_member_cannot_be_bound_in_time(cluster, proxy):
    async def refuse(request):
        return failure(403, "refused by policy") if request.path.endswith("/b/binding") else None

    proxy.meddle = refuse
    await cluster.add_node(machine=ONE_GPU_PER_ZONE)
    await cluster.create(pod_group("g", 2), *(m for name in "ab" for m in with_claim(pod(name, **in_gang("g")))))
    cluster.start("run", "--gang-timeout=2s", kubeconfig=proxy.kubeconfig())
    await cluster.when("a", lambda answer: "deletionTimestamp" in answer.manifest["metadata"])
    await eventually(lambda: cluster.events("a", "Released"))
    await cluster.delete("a")

    async def all_free():
        return all(map(is_untouched, await cluster.claims()))

    await eventually(all_free)
    assert (await cluster.pod("b")).node is None
