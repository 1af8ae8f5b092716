"""Preemption through the real API server. No kubelet runs, so a victim stays until the test lets it go."""

import pytest

from moorage.events.objects import BudgetSeen
from tests.support.claims import claim, device_class, given, gpus, pool, users, using, with_claim
from tests.support.manifests import SNN, holding, lsr, pod
from tests.support.waiting import eventually

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
HIGH = {"priorityClassName": "high"}


@pytest.fixture
async def cluster(cluster):
    await cluster.client.request("POST", PRIORITY_CLASSES, {"metadata": {"name": "high"}, "value": 1000})
    await cluster.add_node()
    cluster.start("run")
    yield cluster
    await cluster.client.request("DELETE", f"{PRIORITY_CLASSES}/high")
    await cluster.client.request("DELETE", BUDGETS)


async def evicted(cluster, *names):
    """Waits for those, and returns all."""
    for name in names:
        await cluster.when(name, lambda answer: answer.terminating)
    return sorted(each.name for each in await cluster.pods() if each.terminating)


async def test_one_zone_is_emptied_and_kept_through_the_grace_period(cluster):
    await cluster.create(holding("high", "0-3", 4, **HIGH), holding("low", "4-7", 4), holding("older", "8-11", 4))
    assert (await cluster.submit(lsr("newer", 4, SNN, terminationGracePeriodSeconds=77))).cpus == "12-15"
    answer = await cluster.submit(lsr("p", 8, SNN, **HIGH))
    assert (answer.nominated, await evicted(cluster, "older", "newer")) == ("n", ["newer", "older"])
    victim = (await cluster.pod("newer")).manifest
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 77
    assert ("DisruptionTarget", "PreemptionByScheduler") in [
        (each["type"], each.get("reason")) for each in victim["status"]["conditions"]
    ]
    await eventually(lambda: cluster.events("newer", "Preempted"))

    await cluster.delete("older")
    assert (await cluster.submit(lsr("small", 2, SNN))).refused
    await cluster.delete("newer")
    assert ((await cluster.bound("p")).cpus, await evicted(cluster)) == ("8-15", [])


async def test_the_only_gpu_is_freed_of_all_its_users_and_kept(cluster):
    await cluster.create(device_class(), pool("n", gpus(1)), claim("shared"))
    for name in ("a", "b"):
        await cluster.create(pod(name, **using("shared")))
        await cluster.bound(name)
    await cluster.submit(pod("bystander", 1))
    await cluster.submit(*with_claim(pod("waiting")))
    await cluster.submit(*with_claim(pod("p", **HIGH)))
    assert await evicted(cluster, "a", "b") == ["a", "b"]

    await cluster.delete("a")

    async def only_b_is_left():
        return users(await cluster.claim("shared")) == ["b"]

    await eventually(only_b_is_left)
    assert given(await cluster.claim("p")) == []
    await cluster.delete("b")
    assert [given(each) for each in await cluster.claims_of("p")] == [["gpu-0"]]
    assert ((await cluster.pod("waiting")).node, await evicted(cluster)) == (None, [])


async def test_a_disruption_budget_turns_preemption_to_another_pod(cluster):
    spec = {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": 1}
    await cluster.client.request("POST", BUDGETS, {"metadata": {"name": "db"}, "spec": spec})
    await cluster.submit(pod("db", 9, labels={"app": "db"}))
    await cluster.submit(pod("other", 7))
    await eventually(lambda: cluster.logged(BudgetSeen))
    await cluster.submit(pod("p", 7, **HIGH))
    assert await evicted(cluster, "other") == ["other"]
