"""Freed room costs few attempts, however many queues wait for it, and still goes to the right one."""

import pytest

from moorage.scheduling._cycle import SchedulingCycle
from tests.support.queues import gpu_node, many, queue, queued, running
from tests.support.world import World

NAMES = [f"q{n}" for n in range(40)]


@pytest.fixture
def full():
    """Each of 40 queues runs one pod, and has two that wait."""
    world = World(reclaim="never").add(gpu_node("n", 40), *map(queue, NAMES))
    return world.add(*(pod for name in NAMES for pod in many(name, 3)))


def test_the_room_goes_to_the_queues_that_lost_pods_in_one_attempt_each(full, monkeypatch):
    attempts, attempt = [], SchedulingCycle.attempt
    monkeypatch.setattr(SchedulingCycle, "attempt", lambda *all: attempts.append(all[2].ref.name) or attempt(*all))
    full.remove("q31-0")
    full.delete("q17-0")
    assert (running(full), attempts[:2], len(attempts)) == (dict.fromkeys(NAMES, 1), ["q17-1", "q31-1"], 3)


def test_a_queue_that_has_reached_its_limit_meanwhile_is_passed_over_and_told(full):
    full.add(queue("q0", limit=2, weight=100)).add(gpu_node("m", 3)).wait(60)
    assert (running(full).total(), running(full)["q0"], full["q0-2"].reason) == (43, 2, "WaitingForQuota")


def test_a_pod_of_higher_priority_still_preempts_once_a_pod_of_its_queue_is_enough(full):
    full.add(*(queued(f"urgent-{name}", name, 2, priority=9) for name in NAMES[:2]))
    for name in NAMES:
        full.remove(f"{name}-1")
        full.remove(f"{name}-2")
    full.delete("q5-0")
    assert full["urgent-q0"].node
