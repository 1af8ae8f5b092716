from functools import partialmethod
from itertools import product

import pytest

from moorage.allocator import ledger as allocator
from moorage.events.outcomes import BindFailed
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._controllers.fencing import Fencer
from moorage.scheduling._placement.placer import Placer, Unplaced
from moorage.scheduling._queueing.nominator import Nominator
from moorage.scheduling.planner import Planner
from tests.support.claims import is_untouched, users
from tests.support.storm import AdmissionStorm, DeviceStorm, PoolStorm, Storm
from tests.support.world import World, fact_of


def truth_about(world):
    """A ledger from the objects alone, and the pods for which it then keeps room as the planner does."""
    truth, nominator = Ledger(), world.planner.handle.nominator
    for manifest in world.objects.values():
        truth.record(fact_of(manifest))
    assert all(node.used.get("cpu", 0) <= node.node.allocatable["cpu"] for node in truth.nodes.values())
    assert list(nominator) in ([], [nominator.starving])
    for each in nominator:
        Nominator(truth, world.planner.queue).put(each)
    return truth, {seat.uid for each in nominator for seat in each.seats}


@pytest.mark.parametrize(("kind", "seed"), [*product([Storm], range(60)), *product([AdmissionStorm], range(40))])
def test_no_cpu_is_held_twice_and_none_leaks_under_any_order(kind, seed):
    storm = kind(seed, lossy=True)
    storm.run()
    world = storm.calm()

    truth, starving = truth_about(world)
    assert world.planner.ledger.pods == truth.pods
    for answer in world.pods:
        if not answer.node and answer.manifest["metadata"]["uid"] not in starving:
            verdict = Placer(truth, world.config).place_pod(fact_of(answer.manifest).pod)
            assert isinstance(verdict, Unplaced)
            assert answer.message == verdict.condition.message


def test_the_storm_does_catch_a_planner_that_skips_its_fences(monkeypatch):
    monkeypatch.setattr(World, "restart_planner", partialmethod(World.restart_planner, fence=()))
    with pytest.raises(AssertionError, match="both hold CPU"):
        [Storm(seed, lossy=False).run() for seed in range(100)]


def test_the_storm_does_catch_a_planner_that_frees_a_hold_on_an_outcome(monkeypatch):
    def free_at_once(self, record, apply=Planner.apply):
        apply(self, record)
        if isinstance(record.event, BindFailed):
            self.ledger.set_pod(record.event.pod.uid, None)

    monkeypatch.setattr(Planner, "apply", free_at_once)
    monkeypatch.setattr("tests.support.world.World.write_checkpoints", lambda self: None)
    with pytest.raises(AssertionError, match="both hold CPU"):
        [Storm(seed, lossy=False).run() for seed in range(100)]


@pytest.mark.parametrize("seed", range(60))
def test_no_device_is_given_twice_and_none_leaks_under_any_order(seed):
    storm = DeviceStorm(seed, lossy=True)
    storm.run(600)
    world = storm.calm()

    bound = {answer.name for answer in world.pods if answer.node}
    for claim in world.claims:
        assert is_untouched(claim) or (users(claim) and bound.issuperset(users(claim)))
    truth, starving = truth_about(world)
    assert world.planner.ledger.pods == truth.pods
    assert world.planner.ledger.claims.inventory.usage == truth.claims.inventory.usage
    for pod in (fact_of(answer.manifest).pod for answer in world.pods if not answer.node):
        assert pod.condition
        assert pod.gang or pod.ref.uid in starving or isinstance(Placer(truth, world.config).place_pod(pod), Unplaced)


def test_the_storm_does_catch_an_allocator_that_trusts_the_planner(monkeypatch):
    monkeypatch.setattr(allocator, "objection", lambda inventory, results: "")
    with pytest.raises(AssertionError, match="given twice"):
        [DeviceStorm(seed, lossy=False).run(600) for seed in range(300)]


@pytest.mark.parametrize("seed", range(30))
def test_no_cpu_is_held_twice_while_nodes_move_between_pools(seed):
    storm = PoolStorm(seed, lossy=True)
    storm.run()
    assert all(answer.node or answer.refused for answer in storm.calm().pods)


def test_the_storm_does_catch_a_planner_that_takes_a_node_over_without_a_fence(monkeypatch):
    monkeypatch.setattr(Fencer, "on_fact", lambda self, fact: None)
    with pytest.raises(AssertionError, match="both hold CPU"):
        [PoolStorm(seed, lossy=False).run() for seed in range(100)]
