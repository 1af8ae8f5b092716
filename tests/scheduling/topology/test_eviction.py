"""Evicting for a gang with a required rule, and evicting from a gang with sub-groups."""

import pytest

from tests.support.claims import pod_group
from tests.support.network import (
    by_pattern,
    hypernode,
    in_parts,
    member,
    occupant,
    pods_by_rack,
    racked,
    racks_of,
    ruled_gang,
    sub_group_policy,
)
from tests.support.queues import queue, victims
from tests.support.world import World

THREE_RACKS = {"a": {"r1": 3, "r2": 3}, "b": {"r3": 3}}


def full(priorities, **options):
    """A world in which each node runs one pod, with the priorities that are given by rack. None leaves a node free."""
    pods = [
        occupant(f"{rack}-{n}", priority=priority, **options)
        for rack, listed in priorities.items()
        for n, priority in enumerate(listed)
        if priority is not None
    ]
    return World().add(*racked(THREE_RACKS), *pods)


def test_the_rack_with_the_best_victims_is_taken_and_nothing_outside_it():
    world = full({"r1": (0, 0, 5), "r2": (3, 3, 3), "r3": (0, None, 9)}).add(*ruled_gang("g", 3, priority=10))
    assert (racks_of(world, "g"), sorted(victims(world))) == (["r2"] * 3, ["on-r2-0", "on-r2-1", "on-r2-2"])


def test_nobody_is_evicted_unless_the_whole_minimum_then_fits_in_one_rack():
    world = full({"r1": (0, 0, 50), "r2": (0, None, 50), "r3": (0, 0, 50)}).add(*ruled_gang("g", 3, priority=10))
    world.wait(120)
    assert (victims(world), pods_by_rack(world, "g")) == ([], {})


def test_each_sub_group_evicts_within_a_rack_of_the_gangs_block():
    world = full({"r1": (0, 0, 50), "r2": (50, 1, 1), "r3": (0, 0, 0)})
    world.add(*in_parts(ruled_gang("g", 4, "block", priority=10, group={"subGroupPolicy": [sub_group_policy(2)]}), 2))
    assert racks_of(world, "g") == ["r1", "r1", "r2", "r2"]
    assert len(victims(world)) == 4


def test_a_replacement_evicts_in_the_survivors_rack_though_another_is_empty():
    gang = ruled_gang("g", 3, priority=10)
    world = full({}).add(*gang)
    for n in (0, 1):
        node = world[f"g-{n}"].node
        world.remove(f"g-{n}")
        world.add(occupant(node, terminationGracePeriodSeconds=30))
    world.add(*gang[1:3])
    assert sorted(victims(world)) == ["on-r1-0", "on-r1-1"]
    for name in victims(world):
        world.delete(name)
    assert racks_of(world, "g") == ["r1"] * 3


def test_a_queue_reclaims_within_one_rack():
    world = full({"r1": (0, 0, 0), "r2": (0, None, 0), "r3": (0, 0, 0)}, queue="other")
    world.add(
        queue("other", deserved=8),
        queue("ours", deserved=24),
        *ruled_gang("g", 3, queue="ours", group={"queue": "ours"}),
    )
    assert (racks_of(world, "g"), sorted(victims(world))) == (["r2"] * 3, ["on-r2-0", "on-r2-2"])


def test_room_for_a_starving_gang_is_kept_in_one_rack():
    world = full({"r1": (0, None, 0), "r2": (None, None, 0), "r3": (0, None, 0)}).add(*ruled_gang("g", 3))
    world.wait(61)
    assert {each.placement.node for each in world.planner.handle.nominator.starving.seats} == {"r2-0", "r2-1", "r2-2"}
    world.delete("on-r2-2")
    assert racks_of(world, "g") == ["r2"] * 3


def test_a_nomination_is_dropped_when_its_rack_is_split():
    world = full({"r1": (0, 0, 0), "r2": (1, 1, 1), "r3": (50, 50, 50)}, terminationGracePeriodSeconds=30)
    world.add(*ruled_gang("g", 3, priority=10), hypernode("r1", 1, by_pattern("^r1-")))
    world.add(hypernode("r1", 1, by_pattern("^r1-[01]")))
    for _ in range(2):
        for name in (name for name in victims(world) if ("Pod", name) in world.objects):
            world.delete(name)
    assert racks_of(world, "g") == ["r2"] * 3


@pytest.mark.parametrize(("least", "sub_groups", "evicted"), [(3, 0, 3), (3, 2, 3), (3, 3, 9), (7, 0, 9)])
def test_a_victim_sub_group_goes_whole_and_alone_if_its_gang_keeps_its_minima(least, sub_groups, evicted):
    group = pod_group("g", least, subGroupPolicy=[sub_group_policy(3, least=sub_groups)])
    world = full({}).add(*in_parts([group, *(member("g", n) for n in range(9))], 3))
    assert world.submit(occupant("", 8, "urgent", priority=10)).node
    assert len(victims(world)) == evicted
    assert len({int(name[2:]) // 3 for name in victims(world)}) == evicted // 3


def test_a_sub_group_with_a_pod_that_may_not_be_evicted_stays():
    gang = in_parts([pod_group("g", 3, subGroupPolicy=[sub_group_policy(3)]), *(member("g", n) for n in range(9))], 3)
    for each in gang[1::3]:
        each["metadata"]["labels"]["scheduling.koordinator.sh/disable-preemptible"] = "true"
    world = full({}).add(*gang)
    assert (world.submit(occupant("", 8, "urgent", priority=10)).node, victims(world)) == (None, [])
