"""What went wrong for users of other schedulers. Each test names the report."""

from itertools import permutations

import pytest

from moorage.events.decisions import EvictionRequested, PodPlaced
from moorage.kube.wire.topologies import EXTRAS
from moorage.lab.hardware import TWO_ZONES, Hardware
from tests.scheduling.controllers.test_refused_writes import cpus
from tests.support.claims import device_class, option, with_claim
from tests.support.dra_examples import partitioned
from tests.support.examples import GPU, MANY_ZONES
from tests.support.manifests import SNN, container, holding, ls, lsr, node, pod, topology
from tests.support.world import World


def test_a_pod_that_no_zone_can_hold_waits_unbound_until_one_can(world):
    """kubernetes/kubernetes#84869"""
    world.add_node().add(lsr("a", 5, SNN), lsr("b", 5, SNN))
    assert "zone 0 has 3 free CPUs, zone 1 has 3; the pod needs 4 in one zone" in world.submit(lsr("p", 4, SNN)).message
    world.delete("b")
    assert world["p"].cpus == "8-11"


@pytest.mark.parametrize("order", list(permutations(["delete a", "submit b", "bind", "report", "submit c"])))
def test_a_delete_racing_a_placement_loses_no_cpus(order):
    """volcano-sh/volcano#5500"""
    hardware = Hardware(sockets=1, cores_per_zone=12)
    world = World().add_node("n", hardware).add(lsr("a", 16, SNN))
    stale = hardware.topology("n")
    stale["zones"][0]["resources"][0]["available"] = "0"
    actions = {
        "delete a": lambda: world.remove("a"),
        "submit b": lambda: world.put(lsr("b", 8, SNN)),
        "bind": world.settle,
        "report": lambda: world.put(stale),
        "submit c": lambda: world.put(lsr("c", 16, SNN)),
    }
    for action in order:
        actions[action]()
        world.think()
    world.settle()
    assert world["b"].cpu_ids | world["c"].cpu_ids == set(range(24))


@pytest.mark.parametrize("order", list(permutations([TWO_ZONES.node("n"), TWO_ZONES.topology("n")])))
def test_topology_that_comes_after_the_start_is_used(world, order):
    """kubernetes-sigs/scheduler-plugins#967"""
    world.submit(lsr("p", 4, SNN))
    assert world.add(order[0])["p"].refused
    assert world.add(order[1])["p"].cpus == "0-3"


def test_nothing_is_decided_until_the_state_is_rebuilt(world):
    """koordinator-sh/koordinator#1544"""
    world.add_node().put(lsr("p", 4, SNN))
    world.put(holding("a", "0-15", 16))
    world.replace_log()
    world.restart_watcher()
    world.restart_planner(fence=())
    while world.unwatched:
        world.answer_requests()
        world.watch(1)
        world.leader.read()
        world.leader.step()
    world.settle()
    assert world["p"].refused
    assert not world.events(PodPlaced)


@pytest.mark.parametrize("cpus", [6, 4])
def test_a_restart_does_not_allocate_a_pod_again(world, cpus):
    """kubernetes/kubernetes#140989"""
    world.add_node("n", Hardware(sockets=1, cores_per_zone=cpus, threads=1, reserved_cpus="0"))
    assert world.submit(lsr("p", 2, SNN)).cpus == "1-2"
    before = world.planner.ledger.nodes["n"].occupancy
    world.restart_watcher()
    world.restart_planner()
    world.work.extend(world.events(PodPlaced))
    world.settle()
    assert (world["p"].cpus, len(world.events(PodPlaced))) == ("1-2", 1)
    assert world.planner.ledger.nodes["n"].occupancy == before


def test_a_small_init_container_does_not_strand_the_app(world):
    """kubernetes/kubernetes#94220"""
    world.add_node().add(holding("a", "0-5", 6))
    answer = world.submit(lsr("p", 6, SNN, initContainers=[container("init", 1, "1Gi", limits=True)]))
    assert (answer.cpus, answer.zones.keys()) == ("8-13", {1})


def test_a_sidecar_keeps_its_cpus(world):
    """kubernetes/kubernetes#119442"""
    first = [container("init", 4), container("sidecar", 2, restartPolicy="Always")]
    assert world.add_node().submit(lsr("p", 4, SNN, initContainers=first)).cpus == "0-5"


@pytest.mark.parametrize("policy", ["BestEffort", "Restricted", SNN])
@pytest.mark.parametrize("zones", MANY_ZONES.values(), ids=MANY_ZONES)
def test_many_zones_and_resources_get_an_answer(world, zones, policy):
    """kubernetes/kubernetes#135541 and #131738. The budget itself is tested with the search."""
    plenty = {"cpu": "999", "memory": "9Ti", "hugepages-1Gi": "99Gi", GPU: "8"}
    world.add(node("n", allocatable=plenty), topology("n", zones, annotations={EXTRAS: '{"pluginResources": []}'}))
    answer = world.submit(lsr("fits", 8, policy, more={"hugepages-1Gi": "2Gi", GPU: 1}))
    assert (answer.cpus, answer.zones.keys()) == ("0-7", {0})
    assert world.submit(lsr("cannot", 146, policy, more={"hugepages-1Gi": "2Gi", GPU: 1})).refused
    wide = world.submit(lsr("wide", 8, policy, "1000Gi", exclusive="Preferred"))
    assert wide.refused == (policy == SNN)
    assert all(zones[zone][0] for zone, charge in wide.zones.items() if "cpu" in charge)


@pytest.mark.parametrize("unpinned", [ls("shared", "500m", SNN), pod("shared")], ids=["charged", "requests nothing"])
def test_a_pin_may_not_empty_the_shared_pool(world, unpinned):
    """kubernetes-sigs/dra-driver-cpu#295 and kubernetes/kubernetes#141197"""
    world.add_node().add(holding("full", "8-15", 8)).add(unpinned)
    assert world.submit(lsr("p", 8, SNN)).refused
    world.delete("shared")
    assert world["p"].cpus == "0-7"
    assert "no shared CPU is left" in world.submit(pod("late")).message


@pytest.mark.parametrize(("selector", "victim"), [({"selector": {}}, "elsewhere"), ({}, "covered")])
def test_a_budgets_empty_selector_covers_its_namespace_and_an_absent_one_nobody(selector, victim):
    """kubernetes/kubernetes#141785"""
    metadata, status = {"name": "all", "namespace": "default"}, {"disruptionsAllowed": 0}
    elsewhere = pod("elsewhere", 4, priority=1)
    elsewhere["metadata"]["namespace"] = "other"
    world = World().add(cpus("a", 4), cpus("b", 4), pod("covered", 4), elsewhere)
    world.add({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": selector, "status": status})
    world.add(pod("high", 4, priority=9))
    assert [each.pod.name for each in world.events(EvictionRequested)] == [victim]


@pytest.mark.parametrize(("selector", "placed"), [({"labelSelector": {}}, 1), ({}, 3)])
def test_a_spreads_empty_selector_counts_every_pod_and_an_absent_one_none(selector, placed):
    spread = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | selector
    world = World().add(node("a", {"zone": "a"}), node("b", {"zone": "b"}, unschedulable=True))
    world.add(*(pod(f"p{number}", topologySpreadConstraints=[spread]) for number in range(3)))
    assert sum(bool(each.node) for each in world.pods) == placed


@pytest.mark.parametrize("restarts", [False, True])
def test_an_allocated_device_that_is_no_longer_published_keeps_its_counters(restarts):
    """kubernetes/kubernetes#140802"""
    world = World().add(node("n"), device_class(), partitioned((4, 2)))
    world.add(*with_claim(pod("whole"), gpu=option()))
    only_the_part = partitioned((4, 2))
    del only_the_part["spec"]["devices"][0]
    only_the_part["spec"]["pool"]["generation"] = 2
    world.add(only_the_part)
    if restarts:
        world.restart_planner()
    world.add(*with_claim(pod("part"), gpu=option()))
    assert "gpu-0 may hold, which is allocated but no longer published" in world["part"].message
    world.delete("whole")
    assert world["part"].node == "n"
