"""A pool's planner that takes over without fencing all pods still fences for each node that comes from another pool."""

import pytest
from msgspec.structs import replace

from moorage.events.decisions import FenceRequested
from moorage.lab.hardware import TWO_ZONES
from moorage.model.pools import Pools
from tests.support.manifests import lsr
from tests.support.world import Leader, World

GPU = {"pool": "gpu"}


@pytest.mark.parametrize("has_departed", [False, True])
def test_a_binding_of_the_nodes_last_pool_cannot_land(has_departed):
    world = World(pools=Pools("pool", ("gpu",))).add_node("moving")
    world.add(lsr("next", 16, nodeSelector=GPU)).put(lsr("late", 16))
    world.think()
    late = world.work.pop()
    if has_departed:
        world.remove("moving", "Node")
        world.think()
    world.pools["gpu"] = Leader(world, replace(world.config, pool="gpu"), (), departed=("moving",) * has_departed)
    if has_departed:
        fences = len(world.events(FenceRequested))
        world.think()
        assert len(world.events(FenceRequested)) == fences

    world.put(TWO_ZONES.node("moving", GPU))
    world.watch()
    world.settle()
    world.carry_out(late)
    assert (world["next"].node, bool(world["late"].node)) == ("moving", False)
