"""A Volcano PodGroup's `priorityClassName` is the priority of the members that name none."""

from itertools import permutations

import pytest

from moorage.events.decisions import EvictionRequested
from tests.scheduling.controllers.test_refused_writes import cpus
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import pod
from tests.support.world import World


def priority_class(name, value):
    return {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}


def evicted(world):
    return sorted(each.pod.name for each in world.events(EvictionRequested))


def gang(**options):
    return [pod(f"m{number}", 2, **in_gang("g"), **options) for number in range(2)]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_lower_pod_evicts_no_member_whatever_comes_first(order, restarts):
    parts = [[priority_class("high", 1000)], [pod_group("g", 2, priorityClassName="high")], gang()]
    world = World().add(cpus("n", 4))
    for each in order:
        world.add(*parts[each])
    if restarts:
        world.restart_planner()
    world.add(pod("rival", 2, priority=10))
    assert (evicted(world), world["m0"].node, world["rival"].node) == ([], "n", None)


def test_the_gang_preempts_with_its_groups_priority():
    world = World().add(cpus("n", 4), pod("low", 4, priority=10), pod_group("g", 2, priorityClassName="high"))
    world.add(*gang())
    assert evicted(world) == []
    world.add(priority_class("high", 1000))
    assert (evicted(world), world["m0"].node, world["m1"].node) == (["low"], "n", "n")


@pytest.mark.parametrize(
    ("value", "own"),
    [(1000, {"priorityClassName": "own", "priority": 0}), (1000, {"priority": 5}), (2_000_000_000, {})],
)
def test_a_members_own_priority_stands_and_a_system_class_does_not_count(value, own):
    world = World().add(cpus("n", 4), priority_class("high", value), pod_group("g", 2, priorityClassName="high"))
    world.add(*gang(**own)).add(pod("rival", 2, priority=10))
    assert evicted(world) == ["m0", "m1"]


def test_the_priority_goes_with_its_class():
    world = World().add(cpus("n", 4), priority_class("high", 1000), pod_group("g", 2, priorityClassName="high"))
    world.add(*gang()).delete("high", "PriorityClass")
    world.add(pod("rival", 2, priority=10))
    assert evicted(world) == ["m0", "m1"]
