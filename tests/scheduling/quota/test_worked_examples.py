"""Worked examples of queues, and the faults that users of other schedulers have reported. Pods ask for one GPU."""

import pytest

from moorage.events.decisions import EvictionRequested
from tests.support.claims import GPUS, device_class, given, gpus, option, pool, with_claim
from tests.support.manifests import node
from tests.support.queues import GPU, gang, gpu_node, koordinator_quota, many, queue, queued, running, victims
from tests.support.world import World


def cluster(*sizes, **config):
    return World(**config).add(*(gpu_node(f"n{n}", size) for n, size in enumerate(sizes)))


def waiting(world):
    return [each for each in world.pods if not each.node]


@pytest.mark.parametrize("kind", [queue, koordinator_quota])
def test_a_queue_gets_back_what_it_deserves_and_no_more(kind):
    world = cluster(8, 8).add(kind("a", deserved=8), kind("b", deserved=8), *many("a", 16))
    world.add(*many("b", 10))
    assert (running(world), len(victims(world)), len(waiting(world))) == ({"a": 8, "b": 8}, 8, 2)
    assert {(each.rule, each.queue, each.preemptor_queue) for each in world.events(EvictionRequested)} == {
        ("deserved", "a", "b")
    }


@pytest.mark.parametrize(("setting", "b"), [("fair", 8), ("deserved", 0), ("never", 0)])
def test_what_nobody_deserves_is_shared_by_weight(setting, b):
    world = cluster(4, 4, 4, reclaim=setting).add(queue("a", weight=1), queue("b", weight=2), *many("a", 12))
    world.add(*many("b", 12))
    assert (running(world)["a"], running(world)["b"], len(victims(world))) == (12 - b, b, b)


def test_an_uncle_reclaims_only_from_the_child_that_borrows():
    world = cluster(8, 8).add(queue("x"), queue("uncle", deserved=8))
    world.add(queue("x1", parent="x", deserved=6), queue("x2", parent="x", deserved=2), *many("x1", 6), *many("x2", 10))
    assert running(world.add(*many("uncle", 8))) == {"x1": 6, "x2": 2, "uncle": 8}


def test_a_guarantee_is_never_lent():
    world = cluster(8).add(queue("a", guarantee=2), queue("b"), *many("b", 8))
    assert running(world) == {"b": 6}
    assert {each.reason for each in waiting(world)} == {"WaitingForQuota"}
    assert f"has 8 of {GPU} for its queues, and 8 is in use or guaranteed" in waiting(world)[0].message
    assert (running(world.add(*many("a", 2))), victims(world)) == ({"a": 2, "b": 6}, [])


def test_an_evicted_pod_that_comes_back_starts_no_cycle():
    world = World().add(node("n", allocatable={"cpu": "8"}))
    world.add(queue("a", deserved={"cpu": 3}), queue("b", deserved={"cpu": 5}))
    world.add(queued("a", "a", 0, cpu=4), queued("small", "b", 0, cpu=1))
    assert world.submit(queued("large", "b", 0, cpu=4)).node
    assert not world.submit(queued("a", "a", 0, cpu=4)).node
    world.wait(3_600)
    assert (len(world.events(EvictionRequested)), running(world)) == (1, {"b": 2})


@pytest.mark.parametrize("as_gang", [False, True])
@pytest.mark.parametrize("sizes", [[64], [8] * 8])
def test_a_reclaim_does_not_cascade(as_gang, sizes):
    world = cluster(*sizes).add(queue("a", deserved=32), queue("b", deserved=16), queue("c", deserved=16))
    world.add(*many("a", 16), *many("b", 24), *many("c", 24))
    world.add(*(gang("g", "a", 16) if as_gang else many("a", 16, first=16)))
    assert (running(world), len(victims(world))) == ({"a": 32, "b": 16, "c": 16}, 16)


def test_one_large_pod_takes_equally_from_two_borrowers():
    world = cluster(64).add(queue("a", deserved=32), queue("b", deserved=16), queue("c", deserved=16))
    world.add(*many("a", 16), *many("b", 24), *many("c", 24))
    assert running(world.add(queued("large", "a", 16))) == {"a": 17, "b": 16, "c": 16}


def test_a_gang_above_its_minimum_loses_one_member_for_one_cpu():
    world = World().add(node("n", allocatable={"cpu": "11"}))
    world.add(queue("a", deserved={"cpu": 1}), queue("b", deserved={"cpu": 10}), *gang("g", "a", 11, 1, 0, cpu=1))
    assert world.submit(queued("p", "b", 0, cpu=1)).node
    assert len(victims(world)) == 1


def test_nobody_is_evicted_for_three_of_a_gangs_four():
    world = cluster(8).add(queue("a", deserved=4), queue("b", deserved=4), *many("a", 7), queued("outside", ""))
    world.add(*gang("g", "b", 4)).wait(3_600)
    assert (running(world), victims(world)) == ({"a": 7, "": 1}, [])


def test_a_lost_gpu_stops_nobody():
    world = cluster(8, 8, 8, 8).add(queue("a", limit=32, deserved=16), queue("b", guarantee=16, limit=32))
    world.add(gpu_node("n0", 7), *many("a", 4), *many("b", 32))
    assert running(world) == {"a": 4, "b": 27}


def test_gpus_are_reclaimed_though_pods_also_ask_for_cpu():
    world = cluster(8).add(queue("a", deserved=4), queue("b", deserved=4), *many("a", 8, cpu=2))
    assert running(world.add(*many("b", 4, cpu=2))) == {"a": 4, "b": 4}


def test_a_parents_limit_holds_for_its_children_together():
    children = [koordinator_quota(name, parent="p", limit=2) for name in "ab"]
    world = cluster(8).add(koordinator_quota("p", limit=2), *children, *many("a", 2), *many("b", 2))
    assert running(world).total() == 2
    assert f"The queue p has a limit of 2 for {GPU}" in waiting(world)[0].message


def test_a_sibling_reclaims_under_the_parents_limit_while_nodes_have_room():
    children = [koordinator_quota(name, parent="p", deserved=2) for name in "ab"]
    world = cluster(8, 8).add(koordinator_quota("p", deserved=4, limit=4), *children, *many("a", 4))
    assert (running(world.add(*many("b", 3))), len(victims(world))) == ({"a": 2, "b": 2}, 2)


def test_a_reclaim_that_is_fair_only_if_the_own_queue_loses_pods_is_refused():
    world = cluster(8).add(queue("a"), queue("b"), *many("a", 3, priority=1), *many("b", 5))
    assert not world.submit(queued("large", "a", 4, priority=9)).node
    world.wait(3_600)
    assert victims(world) == []


def test_an_alternative_that_breaks_a_limit_is_skipped():
    world = World().add(node("n"), device_class(), pool("p", gpus(8)), queue("a", limit={f"deviceclass/{GPUS}": 3}))
    world.add(*with_claim(queued("p", "a", 0), gpu={"four": option(4), "two": option(2)})).wait(3)
    assert len(given(world.claim("p"))) == 2
    assert world.objects["Queue", "a"]["status"]["allocated"][f"deviceclass/{GPUS}"] == "2"
