"""Who is evicted for a queue's job, and who is not."""

import pytest

from moorage.events.decisions import EvictionRequested
from tests.support.queues import M, Q, gang, gpu_node, many, queue, queued, running, victims
from tests.support.world import World


@pytest.fixture
def world():
    """Of 8 GPUs, a and b deserve 4 each."""
    return World().add(gpu_node("n"), queue("a", deserved=4), queue("b", deserved=4))


def test_priority_does_not_protect_from_reclaim(world):
    world.add(*many("a", 8, priority=1_000))
    assert running(world.add(*many("b", 4, priority=-5))) == {"a": 4, "b": 4}


def test_priority_evicts_in_its_own_leaf_and_never_in_another(world):
    world.add(*many("a", 4, priority=1), *many("b", 4, priority=2))
    assert world.submit(queued("urgent", "b", priority=9)).node
    assert [(each.pod.name[0], each.rule) for each in world.events(EvictionRequested)] == [("b", "")]


def test_priority_makes_room_under_the_leafs_limit_on_another_node():
    world = World().add(gpu_node("n"), queue("a", limit=2), *many("a", 2), gpu_node("m", labels={"x": "y"}))
    assert world.submit(queued("urgent", "a", priority=9, nodeSelector={"x": "y"})).node == "m"
    assert len(victims(world)) == 1


def test_between_a_queue_and_no_queue_only_priority_counts(world):
    world.add(*(queued(f"out-{n}", "", priority=5) for n in range(8)))
    assert not world.submit(queued("low", "a")).node
    assert world.submit(queued("high", "a", priority=6)).node
    assert world.submit(queued("top", "", 8, priority=7)).node


@pytest.mark.parametrize(
    "change", [queue("a", deserved=4, reclaimable=False), queue("a", deserved=4, limit={"cpu": "much"})]
)
def test_nothing_is_taken_from_a_queue_that_is_not_reclaimable_or_cannot_be_read(world, change):
    assert running(world.add(*many("a", 8)).add(change, *many("b", 4))) == {"a": 8}


def test_a_pod_that_never_preempts_does_not_reclaim(world):
    assert running(world.add(*many("a", 8)).add(*many("b", 4, preemptionPolicy="Never"))) == {"a": 8}


def test_fair_reclaim_spares_a_queue_of_higher_priority_and_deserved_reclaim_does_not():
    world = World().add(gpu_node("n"), queue("a", priority=1), queue("b", deserved=2), *many("a", 8))
    assert running(world.add(*many("b", 8))) == {"a": 6, "b": 2}


def test_protected_pods_stay(world):
    world.add(*many("a", 2, protected=True), *many("a", 2, first=2, labels={f"{Q}/preemptible": "false"}))
    world.add(*many("a", 4, first=4)).add(queue("a", deserved=0), queue("b", deserved=8), *many("b", 8))
    assert sorted(victims(world)) == ["a-4", "a-5", "a-6", "a-7"]


@pytest.mark.parametrize("on_pod", [False, True])
def test_a_minimum_run_time_protects_and_its_end_wakes_the_job(on_pod):
    of_queue, of_pod = ({}, {"volcano.sh/cooldown-time": "10m"}) if on_pod else ({f"{M}/min-run-time": "10m"}, {})
    world = World().add(gpu_node("n"), queue("p", annotations=of_queue), queue("a", parent="p"), queue("b", deserved=4))
    world.add(*many("a", 8, annotations=of_pod)).add(*many("b", 4)).wait(599)
    assert victims(world) == []
    world.wait(2)
    assert running(world) == {"a": 4, "b": 4}


def test_the_lowest_priority_and_then_the_youngest_go_first(world):
    for n, priority in enumerate([1, 5, 5, 5, 5, 5, 5, 9]):
        world.add(queued(f"a-{n}", "a", priority=priority)).wait(10)
    assert sorted(victims(world.add(queued("p", "b", 2)))) == ["a-0", "a-6"]


def test_a_disruption_budget_is_kept_where_another_victim_would_do(world):
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "status": {"disruptionsAllowed": 0}}
    budget |= {"metadata": {"name": "b", "namespace": "default"}, "spec": {"selector": {"matchLabels": {"x": "y"}}}}
    world.add(budget, *many("a", 7, labels={"x": "y"}), queued("free", "a", priority=9))
    assert victims(world.add(queued("p", "b"))) == ["free"]


def test_a_lone_pod_goes_before_a_gang_is_broken_and_a_gang_goes_whole(world):
    world.add(*gang("g", "a", 7), queued("lone", "a", priority=9))
    assert victims(world.add(queued("p", "b"))) == ["lone"]
    assert running(world.add(queued("q", "b"))) == {"b": 2}


def test_the_job_is_nominated_and_nobody_else_gets_the_room(world):
    world.add(*many("a", 8, terminationGracePeriodSeconds=30))
    assert world.submit(queued("p", "b", 2)).nominated == "n"
    first, second = victims(world)
    world.delete(first)
    assert not world.submit(queued("back", "a", priority=99, preemptionPolicy="Never")).node
    world.delete(second)
    assert (world["p"].node, victims(world)) == ("n", [first, second])


def test_a_new_planner_evicts_nobody_else_for_a_job_whose_victims_are_leaving(world):
    world.add(*many("a", 8, terminationGracePeriodSeconds=30)).add(queued("p", "b", 2))
    world.restart_planner()
    world.wait(5)
    assert len(victims(world)) == 2


def test_raising_what_a_queue_deserves_wakes_its_waiting_jobs():
    world = World(reclaim="deserved").add(gpu_node("n"), queue("a"), queue("b"), *many("a", 8)).add(*many("b", 8))
    assert running(world.add(queue("b", deserved=3))) == {"a": 5, "b": 3}


def test_history_puts_the_queue_that_has_borrowed_last_and_evicts_nobody():
    world = World(half_life_ms=3_600_000).add(gpu_node("n"), queue("a"), queue("b"), *many("a", 8))
    for _ in range(24):
        world.wait(301)
    assert f"{M}/history" in world.objects["Queue", "a"]["metadata"]["annotations"]
    world.replace_log()
    world.restart_watcher()
    world.restart_allocator()
    world.restart_planner()
    for n in range(8):
        world.remove(f"a-{n}")
    world.add(*many("a", 8, first=8), *many("b", 8))
    assert running(world)["b"] > running(world)["a"] or victims(world)
    assert victims(world) == []


@pytest.mark.parametrize("own", [{"queue": "b"}, {"queue": "a", "priority": 9}, {"queue": "", "priority": 9}])
def test_small_jobs_share_the_room_of_a_large_victim_that_is_leaving(own):
    world = World().add(*(gpu_node(f"n{n}") for n in range(6)), queue("a"), queue("b", deserved=48))
    world.add(*many("a", 6, 8, terminationGracePeriodSeconds=30))
    for n in range(9):
        world.add(queued(f"small-{n}", **own))
        assert len(victims(world)) == 1 + n // 8


def test_room_kept_for_a_starving_job_gets_none_of_its_queues_running_pods_evicted():
    world = World().add(gpu_node("n"), gpu_node("m"), queue("a", deserved=8), queue("b", deserved=8))
    world.add(*many("a", 8)).add(*many("b", 8)).add(queued("large", "a", 8)).wait(70)
    assert "Room is being kept" in world["large"].message
    assert victims(world.add(*many("b", 4, first=8))) == []


def test_lowering_a_limit_below_what_a_queue_deserves_evicts_nobody(world):
    world.add(*many("a", 4)).add(*many("b", 8))
    assert victims(world.add(queue("a", deserved=4, limit=0))) == []


def test_a_queue_that_cannot_be_read_costs_its_sibling_nothing():
    leaves = {name: queue(name, parent="x", deserved=4) for name in ("x1", "x2")}
    world = World().add(gpu_node("n", 12), queue("x"), queue("y", deserved=4), *leaves.values())
    world.add(*many("x1", 4), *many("x2", 4)).add(*many("y", 8))
    leaves["x1"]["spec"]["dequeueStrategy"] = "FIFO"
    world.add(leaves["x1"], queued("y-more", "y")).remove("x2-0")
    world.settle()
    assert running(world.add(queued("x2-back", "x2")))["x2"] == 4
