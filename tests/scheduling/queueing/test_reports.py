"""How many refusals go into the log, and when."""

from collections import Counter

import pytest

from moorage.events.decisions import PodPlaced, PodRefused
from moorage.events.outcomes import StatusWriteFailed
from moorage.scheduling import checkpoint
from moorage.scheduling._limits import STEP_BUDGET
from moorage.scheduling._queueing.reporter import MOST_IN_FLIGHT
from tests.support import claims
from tests.support.manifests import node, pod
from tests.support.world import World

GPU = {"example.com/gpu": 1}


def gang(size):
    members = (pod(f"member-{n}", more=GPU, **claims.in_gang("gang")) for n in range(size))
    return claims.pod_group("gang", size), *members


def gpu_cluster(gpus):
    nodes = (node(f"gpu-{n}", allocatable={"example.com/gpu": "64"}) for n in range(gpus // 64))
    return World(starvation_ms=0).add(*nodes)


def carry_out_all_but_refusals(world):
    """Returns the refusals, which stay in flight."""
    held = []
    world.think()
    while world.work:
        if isinstance(decision := world.work.popleft(), PodRefused):
            held.append(decision)
        else:
            world.report(world.carry_out(decision))
            world.think()
    return held


def told(world):
    return Counter(each.pod.name for each in world.events(PodRefused))


def test_a_gang_of_513_on_512_gpus_is_told_once_while_short_jobs_come_and_go():
    world = gpu_cluster(512).add(*gang(513))
    for number in range(4):
        world.add(*(pod(f"short-{n}", more=GPU) for n in range(number + 1)))
        for n in range(number + 1):
            world.delete(f"short-{n}")
        world.wait(1)
    assert told(world) == {f"member-{n}": 1 for n in range(513)}
    assert len(world.events(PodPlaced)) == 10
    assert all("there is room for 512" in each.message for each in world.pods)


def test_new_numbers_reach_every_member_only_now_and_then():
    world = gpu_cluster(64).add(pod("long-0", more=GPU), *gang(64))
    for second in range(1, 41):
        world.add(pod(f"long-{second}", more=GPU), pod("short", more=GPU))
        world.delete("short")
        world.wait(1)
    assert set(told(world).values()) == {2}  # at first, and at the gang's next attempt
    world.wait(600)
    assert all("only 23 fit together" in each.message for each in world.pods if not each.node)


def test_refusals_that_do_not_land_hold_up_neither_bindings_nor_a_lone_pods_reason():
    world = gpu_cluster(64)
    for manifest in gang(300):
        world.put(manifest)
    held = carry_out_all_but_refusals(world)
    assert len(held) == len({each.pod for each in held}) == MOST_IN_FLIGHT
    for number in range(3):
        world.put(pod(f"small-{number}", more=GPU))
        assert (carry_out_all_but_refusals(world), world[f"small-{number}"].node) == ([], "gpu-0")
        world.remove(f"small-{number}")
    world.put(pod("large", 99))
    assert [each.pod.name for each in carry_out_all_but_refusals(world)] == ["large"]
    world.work.extend(held)
    world.settle()
    assert sum(each.reason == "Unschedulable" for each in world.pods) == 300


def test_the_members_of_a_gang_of_2000_are_told_over_many_steps():
    world = gpu_cluster(64).add(*gang(2000))
    steps = Counter(each.step.number for each in world.events(PodRefused))
    assert (steps.total(), max(steps.values()) <= 16 + STEP_BUDGET) == (2000, True)


def test_a_new_reason_waits_for_the_write_in_flight_and_then_follows_it(world):
    world.put(pod("p", 17))
    [first] = carry_out_all_but_refusals(world)
    world.put(node("n"))
    world.tick(10)
    assert carry_out_all_but_refusals(world) == []
    world.work.append(first)
    world.settle()
    assert ("too little cpu" in world["p"].message, told(world)) == (True, {"p": 2})


@pytest.mark.parametrize("answered", [False, True])
def test_a_refusal_that_was_lost_or_failed_is_sent_again_ever_more_rarely(world, answered):
    world.put(pod("p", 17))
    sent_at = []
    for second in range(0, 120, 5):
        for each in carry_out_all_but_refusals(world):
            sent_at.append(second)
            world.report(answered and StatusWriteFailed(each.pod, each.version, "a policy said no"))
        world.tick(5)
    assert sent_at == [0, 15, 45, 105]


def test_a_reason_that_another_has_overwritten_is_written_again(world):
    message = world.submit(pod("p", 17)).message
    world.patch("p", conditions=[{"type": "PodScheduled", "status": "False", "reason": "Other", "message": "mine"}])
    world.wait(1)
    assert world["p"].message == message


def test_members_that_were_not_told_yet_are_told_nothing_once_they_are_placed():
    world = gpu_cluster(64)
    for manifest in gang(192):
        world.put(manifest)
    carry_out_all_but_refusals(world)
    world.add(*(node(name, allocatable={"example.com/gpu": "64"}) for name in "ab")).wait(60)
    world.wait(1)
    assert (sum(bool(each.node) for each in world.pods), told(world).total()) == (192, MOST_IN_FLIGHT)
    assert list(world.planner.reporter) == []


def test_a_planner_restored_from_a_checkpoint_goes_on_telling_a_gang():
    world = gpu_cluster(64)
    for manifest in gang(200):
        world.put(manifest)
    world.think()
    world.leader.planner = checkpoint.restore(world.planner.view, checkpoint.save(world.planner))
    world.settle()
    assert told(world) == {f"member-{n}": 1 for n in range(200)}


def test_room_that_only_the_last_member_can_use_starts_the_gang():
    last = pod("the-last", more=GPU, nodeSelector={"special": "yes"}, **claims.in_gang("gang"))
    world = gpu_cluster(64).add(*gang(40), claims.pod_group("gang", 41), last)
    world.add(node("special", {"special": "yes"}, allocatable={"example.com/gpu": "1"}))
    assert sum(bool(each.node) for each in world.pods) == 41
