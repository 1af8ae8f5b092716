"""A PodGroup's `minResources`, by which Spark says that a driver is no use without its executors."""

import pytest

from tests.support.claims import in_gang, pod_group
from tests.support.manifests import node, pod
from tests.support.queues import queue
from tests.support.world import World


def application(name, **spec):
    return pod_group(name, 1, minResources={"cpu": "72"}, **spec), pod(f"{name}-driver", 24, **in_gang(name))


def phases(world):
    world.wait(2)
    groups = (each for (kind, _), each in world.objects.items() if kind == "PodGroup")
    return [each.get("status", {}).get("phase") or "Pending" for each in groups]


@pytest.mark.parametrize("spec", [{}, {"queue": "a"}])
def test_four_drivers_do_not_fill_the_node_and_every_application_runs_in_turn(spec):
    world = World().add(node("n", allocatable={"cpu": "96"}), *([queue("a")] if spec else []))
    world.add(*(each for name in "wxyz" for each in application(name, **spec)))
    assert (world["x-driver"].reason, "minResources" in world["x-driver"].message) == ("WaitingForQuota", True)
    for name in "wxyz":
        world.add(*(pod(f"{name}-{n}", 24, **in_gang(name)) for n in range(2))).wait(5)
        own = [each.name for each in world.pods if each.node]
        assert own == [f"{name}-driver", f"{name}-0", f"{name}-1"]
        for each in own:
            world.remove(each)
        world.delete(name, "PodGroup")


def test_a_group_without_pods_goes_inqueue_once_its_queue_is_open_and_its_limit_allows():
    world = World(scheduler_names=("volcano",)).add(
        node("n", allocatable={"cpu": "96"}), queue("a", state="Closed"), application("g", queue="a")[0]
    )
    assert phases(world) == ["Pending"]
    assert phases(world.add(queue("a", limit={"cpu": 64}))) == ["Pending"]
    assert phases(world.add(queue("a", limit={"cpu": 72}))) == ["Inqueue"]


def test_a_promise_keeps_no_room_and_outlasts_the_planner():
    world = World(scheduler_names=("moorage", "volcano"))
    world.add(node("n", allocatable={"cpu": "96"}), application("g")[0], application("h")[0])
    world.restart_planner()
    world.wait(60)
    assert phases(world) == ["Inqueue", "Pending"]
    assert world.submit(pod("other", 96)).node
