"""HyperNodes and the other objects that describe a network, good and bad."""

import pytest

from moorage.events.decisions import ProblemFound
from tests.support.network import (
    BLOCK,
    RACK,
    by_label,
    by_name,
    by_pattern,
    child,
    hypernode,
    koordinator_topology,
    racked,
    racks_of,
    ruled_gang,
)
from tests.support.queues import gpu_node
from tests.support.world import World

NODES = [each for each in racked() if each["kind"] == "Node"]


def warnings(world):
    return [each.message for each in world.events(ProblemFound)]


@pytest.mark.parametrize(
    "members", [[by_label(RACK, "r3")], [by_pattern("3-")], [*map(by_name, ("r3-0", "r3-1", "r3-2"))]]
)
def test_a_hypernode_selects_its_nodes_in_three_ways(members):
    world = World().add(*NODES, hypernode("mine", 1, *members), *ruled_gang("g", 3))
    assert racks_of(world, "g") == ["r3"] * 3


def test_a_higher_tier_may_name_the_nodes_of_its_racks_itself():
    racks = [hypernode(rack, 1, by_label(RACK, rack)) for rack in ("r1", "r2")]
    world = World().add(*NODES, *racks, hypernode("a", 2, by_label(BLOCK, "a")), *ruled_gang("g", 6, "block"))
    assert (racks_of(world, "g"), warnings(world)) == (["r2"] * 4 + ["r1"] * 2, [])


def test_a_waiting_gang_follows_the_hierarchy_as_it_changes():
    world = World().add(*NODES, *ruled_gang("g", 3), *ruled_gang("h", 2, project="koordinator"))
    assert "needs one HyperNode of tier 1, and no node is in any" in world["g-0"].message
    assert "ClusterNetworkTopology default does not exist" in world["h-0"].message
    world.add(hypernode("r1", 1, by_pattern("^r1")))
    assert "r1 holds 2" in world["g-0"].message
    assert racks_of(world.add(gpu_node("r1-2")), "g") == ["r1"] * 3
    assert racks_of(world.add(koordinator_topology()), "h") == ["r3"] * 2


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ([hypernode("x", 1, by_pattern("^r4"), child("y")), hypernode("y", 2, child("x"))], "cycle"),
        ([hypernode("x", 1, by_pattern("^r4"), child("x"))], "cycle"),
        ([hypernode("x", 1, by_pattern("r4-("))], "'r4-(' is not a regular expression"),
        ([hypernode("x", 1, by_pattern("(r4-.{1,900}){1,900}"))], "is not a regular expression"),
        ([hypernode("x", 1, by_pattern("r4-.{0,900}"))], "too complex"),
        ([hypernode("x", 1, {"type": "Rack", "selector": {}})], "Rack"),
        ([hypernode("x", "one")], "tier"),
        (
            [hypernode("x", 1, by_pattern("^r4"), by_name("r3-0")), hypernode("a", 1, by_name("r4-0"))],
            "r3-0, which is in",
        ),
    ],
)
def test_a_bad_hypernode_is_named_once_and_harms_only_the_gang_that_needs_it(bad, named):
    world = World().add(
        *NODES, hypernode("r3", 1, by_label(RACK, "r3")), *bad, *ruled_gang("g", 5), *ruled_gang("h", 3)
    )
    assert (racks_of(world, "g"), racks_of(world, "h")) == ([None] * 5, ["r3"] * 3)
    assert named in world["g-0"].message
    told = warnings(world)
    assert named in told[0]
    assert warnings(world.add(gpu_node("more"))) == told
    assert racks_of(world.add(hypernode("a", 1), hypernode("x", 1, by_pattern("^r4"))), "g") == ["r4"] * 5


def test_the_parent_of_a_cycle_stays():
    cycle = hypernode("x", 1, child("y")), hypernode("y", 1, child("x"))
    world = World().add(
        *NODES, *cycle, hypernode("top", 2, child("x"), by_pattern("^r4")), *ruled_gang("g", 5, "block")
    )
    assert racks_of(world, "g") == ["r4"] * 5
    assert [each.hierarchy.name for each in world.events(ProblemFound)] == ["x", "y"]


def test_a_pattern_that_would_backtrack_for_ever_is_matched():
    name = "a" * 200
    world = World().add(
        gpu_node(f"{name}-0"), gpu_node(name), hypernode("x", 1, by_pattern("^(a+)+$")), *ruled_gang("g", 1)
    )
    assert world["g-0"].node == name


def test_layers_that_form_no_chain_are_named():
    layers = (
        {"topologyLayer": "rack", "parentTopologyLayer": "row"},
        {"topologyLayer": "row", "parentTopologyLayer": "rack"},
    )
    world = World().add(*NODES, koordinator_topology(*layers), *ruled_gang("g", 2, project="koordinator"))
    assert (world["g-0"].reason, "do not form one chain" in world["g-0"].message) == ("InvalidSpec", True)
    assert "do not form one chain" in warnings(world)[0]


def test_many_costly_patterns_are_refused_together_and_the_plain_ones_stay():
    costly = hypernode("costly", 1, *(by_pattern(f"(a.{{9,40}}){{2}}{n}") for n in range(100)))
    world = World().add(*NODES, costly, hypernode("r3", 1, by_pattern("^r3-.*$")), *ruled_gang("g", 3))
    assert (racks_of(world, "g"), "too complex" in warnings(world)[0]) == (["r3"] * 3, True)
