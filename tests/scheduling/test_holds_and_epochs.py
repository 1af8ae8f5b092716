import json

import pytest
from msgspec.structs import replace

from moorage.events.control import SyncRequested
from moorage.events.decisions import FenceRequested, PodPlaced
from moorage.events.facts import PodSeen
from moorage.events.outcomes import BindVoided
from tests.support.answers import assert_no_cpu_shared
from tests.support.manifests import SNN, holding, lsr
from tests.support.world import World


@pytest.fixture
def held(world):
    """The decision that gives `a` the whole node, which no binder has carried out. `b` waits for the same CPUs."""
    world.add_node().put(lsr("a", 16))
    world.think()
    decision = world.work.pop()
    assert world.submit(lsr("b", 16, priority=1, preemptionPolicy="Never")).refused
    return decision


def test_a_failure_frees_nothing_until_the_fence_is_seen(world, held):
    world.report(world.carry_out(held, refuse=True))
    world.think()
    [fence] = world.work
    assert (type(fence), fence.version, len(world.events(PodPlaced))) == (FenceRequested, held.version, 1)
    world.settle()
    assert (world["a"].node, world["b"].cpus) == (None, "0-15")
    assert isinstance(world.carry_out(held), BindVoided)


def test_a_binding_that_lands_after_its_failure_was_reported_keeps_its_cpus(world, held):
    world.report(world.carry_out(held, refuse=True))
    world.think()
    world.carry_out(held)
    world.wait(100)
    assert (world["a"].cpus, world["b"].node) == ("0-15", None)


def test_a_hold_that_makes_no_progress_is_reissued_unchanged(world, held):
    world.wait(14)
    assert world["a"].node is None
    world.wait(1)
    assert world["a"].cpus == "0-15"
    assert {event.version for event in world.events(PodPlaced)} == {held.version}


def test_a_deleted_pod_frees_its_hold(world, held):
    world.delete("a")
    assert world["b"].cpus == "0-15"


def test_a_new_planner_decides_only_after_it_has_seen_its_fences(world, held):
    world.restart_planner()
    world.think()
    assert sorted((type(d), d.pod.name) for d in world.work) == [(FenceRequested, "a"), (FenceRequested, "b")]
    world.settle()
    assert isinstance(world.carry_out(held), BindVoided)
    assert (world["a"].node, world["b"].cpus) == (None, "0-15")


def test_after_a_clean_stop_only_the_open_holds_are_fenced(world, held):
    world.restart_planner(fence=(held.pod.uid,))
    world.settle()
    assert [fence.pod.name for fence in world.events(FenceRequested)] == ["a"]


def test_a_replaced_planner_stops_before_it_sees_any_fenced_version(world, held):
    old = world.leader
    world.restart_planner()
    world.add_node("more")
    while old.read(1):
        assert old.step() == []
    assert old.planner.deposed


def test_a_lost_fact_stops_decisions_until_the_watcher_has_listed_again(world):
    world.add_node().put(holding("theirs", "0-7", 8))
    world.watch(lose=True)
    assert world.submit(lsr("p", 8, SNN)).node is None
    world.wait(1)
    assert world["p"].cpus == "8-15"
    assert "missing" in world.events(SyncRequested)[-1].fault


def test_a_new_planner_finds_out_about_facts_lost_from_the_end_of_the_log(world):
    world.add_node().put(lsr("p", 8, SNN))
    world.watch()
    world.put(holding("theirs", "0-7", 8))
    world.watch(lose=True)
    world.restart_planner(fence=())
    world.leader.step()
    world.settle()
    world.wait(1)
    assert_no_cpu_shared(world.pods)
    assert world["p"].cpus == "8-15"


def test_an_undecodable_fact_is_counted_and_stops_decisions_until_a_relist(world):
    world.add_node().append("moorage.v1.fact.pod-seen._.default.x", b"\xff not json")
    world.put(lsr("p", 2))
    world.watch()
    world.tick(1)
    world.leader.read()
    [request] = world.leader.step()
    assert (world.planner.view.undecodable, "cannot be decoded" in request.fault) == (1, True)
    world.settle()
    assert world["p"].cpus == "0-1"


@pytest.mark.parametrize("affects_ledger", [True, False])
def test_an_unknown_kind_stops_the_planner_only_if_it_affects_the_ledger(world, affects_ledger):
    pen = world.add_node().watcher
    pen.number += 1
    envelope = {"log": pen.log, "writer": "watcher", "epoch": pen.epoch, "number": pen.number, "later": 1}
    message = envelope | {"affects_ledger": affects_ledger, "event": {"kind": "WormholeSeen"}}
    world.append("moorage.v1.fact.wormhole-seen._._._", json.dumps(message).encode())
    assert (world.submit(lsr("p", 2)).node is None) == affects_ledger
    assert ("WormholeSeen" in world.planner.view.too_new) == affects_ledger


def test_a_relist_deletes_what_it_does_not_mention(world):
    world.add_node().add(lsr("a", 16), lsr("b", 16))
    world.remove("a")
    world.restart_watcher()
    world.settle()
    assert world["b"].cpus == "0-15"


def test_a_fact_lost_from_a_list_does_not_end_its_pods_hold(world, held):
    world.restart_watcher()
    while world.unwatched:
        fact = world.unwatched[0]
        world.watch(1, lose=isinstance(fact, PodSeen) and fact.pod.ref == held.pod)
    world.wait(1)
    world.carry_out(held)
    world.wait(1)
    assert (world["a"].cpus, world["b"].node) == ("0-15", None)


@pytest.mark.parametrize("is_clean", [False, True])
def test_a_late_binding_for_a_scheduler_name_that_was_dropped_is_void(is_clean):
    world = World(scheduler_names=("moorage", "old")).add_node()
    world.put(lsr("late", 8, schedulerName="old"))
    world.think()
    late = world.work.pop()
    world.config = replace(world.config, scheduler_names=("moorage",))
    world.restart_planner((late.pod.uid,) if is_clean else None, dropped_names=("old",))
    world.add(lsr("new", 8)).carry_out(late)
    assert (world["late"].node, world["new"].cpus) == (None, "0-7")
