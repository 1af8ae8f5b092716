"""What a gang has been through counts, also when the pods that showed it have gone."""

import cProfile
import json
import pstats

import pytest

from moorage.events.decisions import EvictionRequested, GroupStatusChanged, PodPlaced
from moorage.scheduling import checkpoint
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import node, pod
from tests.support.world import World

KOORDINATOR = "gang.scheduling.koordinator.sh"
POLICY = f"{KOORDINATOR}/match-policy"


def members(names, policy=None, gang="g", least=3, **more):
    settings = {"name": gang, "min-available": str(least), **more} | ({"match-policy": policy} if policy else {})
    return [
        pod(name, 1, annotations={f"{KOORDINATOR}/{key}": text for key, text in settings.items()}) for name in names
    ]


def bound(world):
    return "".join(sorted(answer.name for answer in world.pods if answer.node))


def phase(world):
    return world.objects["PodGroup", "g"]["status"]["phase"]


def lose_the_log(world):
    world.replace_log()
    world.restart_watcher()
    world.restart_allocator()
    world.restart_planner()
    world.settle()


@pytest.mark.parametrize("between", [World.settle, lose_the_log])
@pytest.mark.parametrize(
    ("policy", "after_one", "after_two"),
    [
        ("once-satisfied", "cx", "cxy"),
        (None, "cx", "cxy"),
        ("waiting-and-running", "c", "cxy"),
        ("only-waiting", "c", "c"),
    ],
)
def test_the_match_policy_says_what_a_replacement_waits_for(world, between, policy, after_one, after_two):
    """kubernetes-sigs/scheduler-plugins#560"""
    world.add(node("n"), *members("abc", policy))
    for name, end in (("a", "Succeeded"), ("b", "Failed")):
        world.patch(name, phase=end)
        world.delete(name)
    between(world)
    assert bound(world.add(*members("x", policy))) == after_one
    assert bound(world.add(*members("y", policy))) == after_two
    assert bound(world.add(*members("z", policy))) == "cxyz"


def test_a_gang_is_satisfied_while_any_pod_of_it_exists_and_then_starts_anew(world):
    world.add(node("n", allocatable={"cpu": "3"}), *members("abc"))
    world.add(node("n", allocatable={"cpu": "3"}, unschedulable=True), *members("x"))
    for name in "abc":
        world.delete(name)
    world.leader.planner = checkpoint.restore(world.planner.view, checkpoint.save(world.planner))
    assert bound(world.add(node("n"))) == "x"
    world.delete("x")
    assert (bound(world.add(*members("yz"))), world.planner.handle.gangs.once_satisfied) == ("", set())


@pytest.mark.parametrize("api", ["scheduling.volcano.sh/v1beta1", "scheduling.x-k8s.io/v1alpha1"])
def test_a_pod_group_keeps_the_gangs_past_when_no_pod_is_left(world, api):
    group = pod_group("g", 2) | {"apiVersion": api}
    group["metadata"]["annotations"] = {"pod-group.scheduling.sigs.k8s.io/match-policy": "once-satisfied"}
    naming = in_gang("g") if "volcano" in api else {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    world.add(node("n"), group, pod("a", 1, **naming), pod("b", 1, **naming)).wait(2)
    for name in "ab":
        world.delete(name)
        world.wait(2)
    lose_the_log(world)
    assert (phase(world), bound(world.add(pod("x", 1, **naming)))) == ("Running", "x")
    world.delete("x")
    world.delete("g", "PodGroup")
    assert bound(world.add(group, pod("y", 1, **naming))) == ""


def test_a_satisfied_gang_does_not_wait_for_a_linked_one_that_has_ended(world):
    links = json.dumps(["default/g", "default/h"])
    world.add(node("n"), *members("ab", least=2, groups=links), *members("c", gang="h", least=1, groups=links))
    world.delete("c")
    assert bound(world.add(*members("x", least=2, groups=links))) == "abx"


def test_a_gang_that_was_only_partly_bound_is_not_satisfied(world):
    world.refuses = lambda decision: isinstance(decision, PodPlaced) and decision.pod.name == "c"
    world.add(node("n"), *members("abc")).wait(601)
    world.refuses = lambda _: False
    world.wait(600)
    assert [(answer.name, answer.node) for answer in world.pods] == [("c", None)]


def test_only_waiting_does_not_let_a_pod_join_the_batch_that_is_being_bound(world):
    for manifest in (node("n"), *members("abc", "only-waiting")):
        world.put(manifest)
    world.think()
    assert bound(world.add(*members("x", "only-waiting"))) == "abc"


def test_only_waiting_finishes_a_later_batch_whose_binding_failed_and_releases_nobody(world):
    world.add(node("n"), *members("abc", "only-waiting"))
    world.refuses = lambda decision: isinstance(decision, PodPlaced) and decision.pod.name == "z"
    world.add(*members("xyz", "only-waiting")).wait(3600)
    lose_the_log(world)
    world.refuses = lambda _: False
    world.wait(3600)
    assert (bound(world), world.events(EvictionRequested)) == ("abcxyz", [])
    assert bound(world.add(*members("uv", "only-waiting"))) == "abcxyz"


def test_an_unknown_match_policy_is_named(world):
    answer = world.submit(node("n"), *members("a", "once", least=1))
    assert answer.reason == "InvalidSpec"
    assert f"{POLICY} is 'once', not one of: only-waiting," in answer.message.replace('"', "'")


@pytest.mark.parametrize("between", [World.settle, lose_the_log])
def test_a_completed_group_stays_so_while_its_pods_are_deleted(world, between):
    """volcano-sh/volcano#5996"""
    world.add(node("n"), pod_group("g", 3), *(pod(name, 1, **in_gang("g")) for name in "abc"))
    for name in "abc":
        world.patch(name, phase="Succeeded")
    world.wait(2)
    between(world)
    writes = len(world.events(GroupStatusChanged))
    for name in "abc":
        world.delete(name)
        world.wait(2)
        assert (phase(world), len(world.events(GroupStatusChanged))) == ("Completed", writes)
    world.add(pod("again", 1, **in_gang("g"))).wait(2)
    assert phase(world) == "Inqueue"


def calls_per_member(size):
    """The calls that a gang's upkeep makes while its members come, are bound and are confirmed, one to a step."""
    world, profile = World(), cProfile.Profile()
    controller = world.add(node("n", allocatable={"pods": "999"}), pod_group("g", size)).planner.gang_controller

    def review():
        world.watch()
        profile.runcall(world.leader.read)
        for gang in list(controller.unreviewed):
            profile.runcall(controller._review, gang)
            profile.runcall(list, controller._update_status(None, gang, controller.pauses.get(gang)))
        profile.runcall(world.planner.handle.gangs.gang_group, "default/g")

    for number in range(size):
        world.put(pod(f"p{number}", **in_gang("g")))
        review()
    world.think()
    world.tick(1)  # for the later batches of Bindings
    world.think()
    while world.work:
        world.carry_out(world.work.popleft())
        review()
    assert sum(bool(answer.node) for answer in world.pods) == size
    return pstats.Stats(profile).total_calls / size


def test_a_members_fact_costs_no_more_in_a_large_gang():
    assert calls_per_member(200) < 1.2 * calls_per_member(20)
