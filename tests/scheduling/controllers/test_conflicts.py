"""Beside another scheduler."""

import pytest

from moorage.events.decisions import ProblemFound
from tests.support.claims import (
    allocated,
    claim,
    device_class,
    gpus,
    pool,
    using,
    with_claim,
)
from tests.support.manifests import container, holding, lsr, node, pod
from tests.support.storage import claim_spec, mount, storage_class, volume_claim


def conflicts(world):
    return [(each.pod.name, each.message.partition(": ")[2]) for each in world.events(ProblemFound)]


PORT = {"containers": [container(ports=[{"hostPort": 80}])]}


@pytest.mark.parametrize(
    ("ours", "theirs", "clash"),
    [
        (pod("p", 10), pod("other", 10), "its pods request 20 of cpu, and it has 16"),
        (pod("p", **PORT), pod("other", **PORT), "two pods have the host port 80/TCP"),
        (lsr("p", 2), holding("other", "0-1", 2), "two pods have the CPUs 0-1"),
        (pod("p", 8), pod("other", 8), None),
    ],
)
def test_room_that_another_scheduler_takes_at_the_same_moment_is_reported(world, ours, theirs, clash):
    world.add_node().put(ours)
    world.think()
    world.add(theirs | {"spec": theirs["spec"] | {"nodeName": "n", "schedulerName": "default-scheduler"}})
    assert conflicts(world) == ([("p", clash)] if clash else [])
    assert len(world.planner.ledger.nodes["n"].pods) == 2


def test_a_device_that_another_scheduler_gives_again_is_reported(world):
    world.add(device_class(), pool("n", gpus(1)), node("n"), *with_claim(pod("p")))
    other = pod("other", nodeName="n", schedulerName="default-scheduler", **using("theirs"))
    other["metadata"]["uid"] = "foreign"
    world.add(allocated(claim("theirs"), "gpu-0", users=["foreign"]), other)
    assert conflicts(world) == [("other", "two claims have the device gpu.example.com/n/gpu-0")]


def test_a_pod_that_still_waits_for_its_volume_gives_way(world):
    world.add(node("n"), storage_class("slow"), volume_claim("c", claim_spec("slow")))
    world.add(pod("p", 10, volumes=[mount("c")]))
    world.add(pod("other", 10, nodeName="n", schedulerName="default-scheduler"))
    assert (world["p"].refused, conflicts(world)) == (True, [])
