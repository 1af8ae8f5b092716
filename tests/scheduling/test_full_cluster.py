"""On a full cluster, the work for a pod that ends or preempts does not grow with the queue or with the nodes."""

import random

import pytest

from moorage.events.decisions import EvictionRequested
from moorage.scheduling._cycle import SchedulingCycle
from moorage.scheduling._placement.slots import SlotCounter
from moorage.scheduling._preemption.policy import EvictionPolicy
from moorage.scheduling._preemption.priority import LowerPriority
from moorage.scheduling._preemption.search import VictimSearch
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import node, pod
from tests.support.world import World


def calls_of(monkeypatch, kind, name):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *given: calls.append(given) or method(*given))
    return calls


def full(nodes, sizes=lambda: (4, 4, 4, 4), priority=lambda: 0):
    world = World().add(*(node(f"n{number}") for number in range(nodes)))
    slots = ((number, slot, cpus) for number in range(nodes) for slot, cpus in enumerate(sizes()))
    return world.add(*(pod(f"r{n}-{slot}", cpus, nodeName=f"n{n}", priority=priority()) for n, slot, cpus in slots))


def test_room_that_suits_many_signatures_costs_one_attempt_and_goes_to_the_oldest_that_fits(monkeypatch):
    world = full(3).add(pod("elsewhere", 3, nodeSelector={"rack": "none"}))
    for number in range(30):
        world.add(pod(f"w{number}", f"{3000 + number}m"), pod(f"large{number}", f"{5000 + number}m"))
    for gang in ("a", "b"):
        world.add(pod_group(gang, 3), *(pod(f"{gang}{number}", 4, **in_gang(gang)) for number in range(3)))
    attempts, counts = calls_of(monkeypatch, SchedulingCycle, "attempt"), calls_of(monkeypatch, SlotCounter, "free")
    world.delete("r1-0")
    world.delete("r2-0")
    assert ([each[2].ref.name for each in attempts], counts) == (["w0", "w1"], [])
    assert (world["w0"].node, world["w1"].node) == ("n1", "n2")


def test_room_that_one_pod_leaves_over_goes_to_the_next():
    world = full(1)
    for name, cpus in (("a", 3), ("b", 2), ("c", 1)):
        world.add(pod(name, cpus))
    world.delete("r0-0")
    assert [bool(world[name].node) for name in "abc"] == [True, False, True]


def test_a_preemptor_that_needs_two_victims_tries_one_of_many_equal_nodes(monkeypatch):
    world, tried = full(40), calls_of(monkeypatch, VictimSearch, "_select_victims")
    world.add(*(pod(f"urgent{number}", 8, priority=10) for number in range(5)))
    assert (len(tried), len(world.events(EvictionRequested))) == (5, 10)


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_on_victims_never_costs_a_better_choice(seed, monkeypatch):
    def victims():
        rng = random.Random(seed)
        world = full(
            8,
            lambda: rng.choice([(4,) * 4, (8, 8), (2, 2, 4, 8), (2,) * 7, (12, 2)]),
            lambda: rng.choice([0, 0, 1, 20]),
        )
        priorities = {each.name: each.manifest["spec"]["priority"] for each in world.pods}
        world.add(pod("urgent", rng.choice([4, 7, 10]), priority=10))
        return sorted(priorities[each.pod.name] for each in world.events(EvictionRequested))

    bounded = victims()
    monkeypatch.setattr(LowerPriority, "fewest_victims", EvictionPolicy.fewest_victims)
    assert bounded == victims() != []
