"""The worked examples of docs/topology.md, in every project's spelling."""

import pytest

from moorage.events.decisions import ClaimAssigned, EvictionRequested, PodPlaced
from tests.support.network import PROJECTS, in_parts, occupant, racked, racks_of, ruled_gang, sub_group_policy
from tests.support.queues import gpu_node, queued, victims
from tests.support.world import World


@pytest.fixture
def world():
    return World().add(*racked())


@pytest.mark.parametrize("project", PROJECTS)
def test_a_gang_takes_the_smallest_rack_that_holds_it(world, project):
    world.add(*ruled_gang("g", 3, "rack", project))
    assert racks_of(world, "g") == ["r3"] * 3


@pytest.mark.parametrize("project", PROJECTS)
def test_a_gang_that_no_rack_holds_waits_and_is_told_the_best(world, project):
    world.add(*ruled_gang("g", 6, "rack", project))
    assert world["g-0"].reason == "Unschedulable"
    assert "rack holds 6 members; r4 holds 5." in world["g-0"].message
    assert not world.events(PodPlaced | ClaimAssigned)
    assert not world.planner.ledger.pods


@pytest.mark.parametrize("project", [each for each in PROJECTS if each != "kubernetes"])
def test_a_preferred_rack_gives_way_to_the_smallest_block_with_consecutive_ranks(world, project):
    world.add(*ruled_gang("g", 6, "rack", project, required=False))
    assert racks_of(world, "g") == ["r2"] * 4 + ["r1"] * 2


def test_sub_groups_get_a_rack_each_in_the_one_block_that_holds_both(world):
    world.add(*in_parts(ruled_gang("g", 6, "block", group={"subGroupPolicy": [sub_group_policy(3)]}), 3))
    assert racks_of(world, "g") == ["r3"] * 3 + ["r4"] * 3


@pytest.mark.parametrize("project", PROJECTS)
def test_a_replacement_waits_for_the_survivors_rack(world, project):
    gang = ruled_gang("g", 3, "rack", project)
    lost = world.add(*gang)["g-1"].node
    kept = world.objects["Node", lost]
    world.remove(lost, "Node")
    world.delete("g-1")
    world.restart_planner()
    world.add(gang[2]).wait(5)
    assert racks_of(world, "g") == ["r3", None, "r3"]
    assert "rack r3, which has no room for 1 more member" in world["g-1"].message
    assert not victims(world)
    world.add(kept)
    assert racks_of(world, "g") == ["r3"] * 3


@pytest.mark.parametrize(("gpus", "moved"), [(3, 1), (5, 0)])
def test_a_pod_is_moved_to_free_a_whole_node_only_if_it_has_a_place(gpus, moved):
    world = World().add(gpu_node("x"), gpu_node("y"), *(occupant(node, gpus, movable=True) for node in "xy"))
    world.add(queued("whole", "", 8))
    evictions = world.events(EvictionRequested)
    assert [{each.node, each.moved_to} for each in evictions] == [{"x", "y"}] * moved
    for each in evictions:
        assert world["whole"].node == each.node
        assert world.submit(occupant("", gpus, "next", owner=each.pod.name)).node == each.moved_to
