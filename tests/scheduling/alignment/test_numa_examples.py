from dataclasses import replace

import pytest

from moorage.lab.hardware import TWO_ZONES
from moorage.model.cpusets import format_cpus
from moorage.numa.occupancy import shared_pool
from tests.support.examples import EXAMPLES
from tests.support.manifests import SNN, holding, ls, lsr


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_example(world, example):
    world.add_node("n", replace(TWO_ZONES, reserved_cpus=example.reserved), example.labels)
    for manifest in example.before:
        assert world.submit(manifest).node == "n"
    example.check(world.submit(example.pod))


def test_resource_status_is_spelled_as_koordinator_spells_it(world):
    answer = world.add_node().submit(lsr("p", 4, SNN))
    assert answer.annotations["scheduling.koordinator.sh/resource-status"] == (
        '{"cpuset":"0-3","numaNodeResources":[{"node":0,"resources":{"cpu":"4","memory":"2Gi"}}]}'
    )


def test_the_shared_pool_leaves_out_lsr_and_lse_cpus(world):
    world.add_node().add(holding("lse", "0-1", 2, qos="LSE"), holding("lsr", "8-11", 4))
    assert world.submit(ls("p", 1)).status == {}
    node = world.planner.ledger.nodes["n"]
    assert format_cpus(shared_pool(node.machine, node.occupancy)) == "2-7,12-15"
