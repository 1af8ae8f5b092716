"""Limits, bad queues, and the order in which queues' jobs start."""

import pytest

from moorage.model.pools import Pools
from tests.support.queues import (
    GPU,
    M,
    Q,
    gang,
    gpu_node,
    koordinator_quota,
    many,
    plugins_quota,
    queue,
    queued,
    running,
    victims,
)
from tests.support.world import World


@pytest.fixture
def world():
    return World().add(gpu_node("n"))


def test_a_pod_over_a_limit_is_told_the_numbers_and_starts_when_another_ends(world):
    world.add(queue("a", limit=3), queued("first", "a", 2))
    second = world.submit(queued("second", "a", 2))
    assert (second.reason, second.message) == (
        "WaitingForQuota",
        f"The queue a has a limit of 3 for {GPU}, and 2 is in use or guaranteed; this would add 2.",
    )
    assert world.submit(queued("small", "a")).node
    world.delete("first")
    assert world["second"].node


def test_a_lowered_limit_and_a_deleted_queue_evict_nobody_and_a_raised_limit_wakes(world):
    world.add(queue("a", limit=4), queue("b"), *many("a", 6))
    assert running(world.add(queue("a", limit=1))) == {"a": 4}
    assert running(world.add(queue("a", limit=5))) == {"a": 5}
    world.delete("a", "Queue")
    world.add(*many("b", 8)).wait(600)
    assert (running(world), victims(world)) == ({"a": 5, "b": 3}, [])
    assert "The queue a does not exist" in world["a-5"].message


def test_a_terminating_pod_counts_against_the_limit(world):
    world.add(queue("a", limit=1), queued("old", "a"))
    old = world.objects["Pod", "old"]
    world.add(old | {"metadata": old["metadata"] | {"deletionTimestamp": world.timestamp(30)}})
    assert not world.submit(queued("new", "a")).node
    world.delete("old")
    assert world["new"].node


def test_a_full_cluster_keeps_the_reason_on_which_autoscalers_act(world):
    world.add(queue("a", guarantee=2), queue("b"), *many("a", 2), *many("b", 7))
    assert world["b-6"].reason == "Unschedulable"


def test_a_gang_is_admitted_whole_or_not_at_all_and_then_grows_to_the_limit(world):
    world.add(queue("a", limit=3), *gang("g", "a", 6, 4)).wait(3)
    assert (running(world), world["g-0"].reason) == ({}, "WaitingForQuota")
    assert not world.objects["Queue", "a"].get("status")
    assert running(world.add(queue("a", limit=5))) == {"a": 5}


@pytest.mark.parametrize(
    ("objects", "reason", "told"),
    [
        ([], "WaitingForQuota", "The queue a does not exist"),
        ([queue("a", state="Closed")], "WaitingForQuota", "The queue a is Closed"),
        ([queue("p", state="Closing"), queue("a", parent="p")], "WaitingForQuota", "The queue p is Closing"),
        ([queue("a", parent="gone")], "InvalidSpec", "spec.parent of the queue a is"),
        ([queue("a", parent="p"), queue("p", parent="a")], "InvalidSpec", "cycle"),
        ([queue("a"), queue("child", parent="a")], "InvalidSpec", "leaf"),
        ([koordinator_quota("a", labels={f"{Q}/is-parent": "true"})], "InvalidSpec", "leaf"),
        ([koordinator_quota("a", parent="gone")], "InvalidSpec", f"{Q}/parent"),
        ([queue("a", limit={"cpu": "much"})], "InvalidSpec", "spec.capability"),
        ([queue("a", weight=-1)], "InvalidSpec", "spec.weight"),
        ([queue("a", annotations={f"{M}/min-run-time": "soon"})], "InvalidSpec", f"{M}/min-run-time"),
        ([koordinator_quota("a", annotations={f"{Q}/shared-weight": "{"})], "InvalidSpec", f"{Q}/shared-weight"),
    ],
)
def test_a_bad_queue_harms_only_its_own_pods_until_it_is_mended(world, objects, reason, told):
    world.add(queue("good"), *objects, queued("p", "a"), queued("other", "good"), queued("none", ""))
    assert (world["p"].reason, told in world["p"].message) == (reason, True), world["p"].message
    assert running(world) == {"good": 1, "": 1}
    for each in objects:
        world.delete(each["metadata"]["name"], each["kind"])
    assert world.add(queue("a"))["p"].node


def test_a_gang_in_two_queues_is_invalid(world):
    group, *members = gang("g", "", 2)
    for member, name in zip(members, "ab", strict=True):
        member["metadata"]["labels"][f"{Q}/name"] = name
    world.add(koordinator_quota("a"), koordinator_quota("b"), group, *members)
    assert {(each.reason, "must be in one queue" in each.message) for each in world.pods} == {("InvalidSpec", True)}


def test_scheduler_plugins_quotas_together_keep_to_the_sum_of_their_minimums(world):
    world.add(plugins_quota("x", deserved=2, limit=8), plugins_quota("y", deserved=3, limit=8))
    world.add(*(queued(f"x-{n}", "", namespace="x") for n in range(8)))
    assert running(world) == {"": 5}
    world.add(*(queued(f"y-{n}", "", namespace="y") for n in range(4)))
    assert sorted(each.name[0] for each in world.pods if each.node) == list("xxyyy")


def test_protected_pods_must_fit_in_what_their_queue_deserves(world):
    world.add(queue("a", deserved=2), *many("a", 3, protected=True), queued("plain", "a"))
    assert [bool(each.node) for each in world.pods] == [True, True, False, True]
    assert "its protected pods must fit in that" in world["a-2"].message
    world.delete("a-0")
    assert world["a-2"].node


def test_jobs_that_wait_together_start_by_deserved_amounts_then_by_weight():
    world = World(reclaim="never").add(queue("a", deserved=4), queue("b", weight=3), *many("b", 12), *many("a", 12))
    assert running(world.add(gpu_node("n", 12))) == {"a": 6, "b": 6}


def test_a_queues_priority_decides_only_among_borrowers():
    world = World(reclaim="never").add(queue("a", deserved=2), queue("b", priority=5), *many("a", 8), *many("b", 8))
    assert running(world.add(gpu_node("n"))) == {"a": 2, "b": 6}


def test_in_a_leaf_priority_goes_first_and_a_job_that_cannot_run_is_passed_over():
    world = World().add(
        queue("a"), queued("old", "a"), queued("huge", "a", 9, priority=9), queued("p", "a", priority=5)
    )
    assert [each.name for each in world.add(gpu_node("n", 1)).pods if each.node] == ["p"]


def test_a_fifo_queue_passes_no_job_over(world):
    world.add(queue("a", dequeueStrategy="fifo"), queue("b"), queued("first", "a", 6), queued("second", "a", 4))
    assert "an earlier job waits: default/second" in world.submit(queued("third", "a")).message
    assert world.submit(queued("other", "b")).node
    world.delete("first")
    assert world["second"].node
    assert world["third"].node


def test_a_queues_affinity_chooses_node_groups(world):
    affinity = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["g"]}}
    assert not world.submit(queue("a", affinity=affinity), queued("p", "a")).node
    assert world.add(gpu_node("m", labels={"volcano.sh/nodegroup-name": "g"}))["p"].node == "m"


def test_a_queues_preferred_node_group_wins_among_nodes_that_fit(world):
    affinity = {"nodeGroupAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": ["g"]}}
    world.add(gpu_node("a"), gpu_node("z", labels={"volcano.sh/nodegroup-name": "g"}))
    assert world.submit(queue("a", affinity=affinity), queued("p", "a")).node == "z"


def test_a_starving_job_keeps_its_charge_under_its_parents_limit():
    world = World(reclaim="never").add(gpu_node("n", 16), queue("p", limit=4))
    world.add(queue("a", parent="p"), queue("b", parent="p", weight=100), *many("a", 4), queued("large", "b", 3)).wait(
        61
    )
    for n in range(3):
        world.add(queued(f"late-{n}", "a")).delete(f"a-{n}")
    assert world["large"].node


def test_a_job_that_its_own_limit_refuses_keeps_no_room(world):
    world.add(queue("a", limit=4), queue("b"), *many("b", 4), queued("large", "a", 8)).wait(600)
    assert running(world.add(*many("b", 4, first=4))) == {"b": 8}


def test_a_queue_with_amounts_belongs_to_one_pool_and_one_without_serves_all():
    there = {"pool": "gpu"}
    world = World(pools=Pools("pool", ("gpu",))).add(gpu_node("plain"), gpu_node("g", labels=there))
    world.add(queue("a", limit=2, annotations={f"{M}/pool": "gpu"}), queue("any"))
    world.add(*many("a", 3, nodeSelector=there), queued("x", "any"), queued("y", "any", nodeSelector=there))
    stray = world.submit(queued("stray", "a"))
    assert (running(world), stray.reason, f"{M}/pool" in stray.message) == ({"a": 2, "any": 2}, "InvalidSpec", True)
    assert not world.add(queue("a", limit=2))["stray"].node
    world.delete("a-0")
    world.wait(60)
    assert (world["stray"].node, world["a-2"].reason) == ("plain", "InvalidSpec")
