"""In-place resizes of pinned pods."""

import copy

import pytest

from moorage.events.decisions import PodResized, ProblemFound
from moorage.model.hardware import Kubelet
from tests.scheduling.cluster.test_node_reports import report
from tests.support.answers import assert_no_cpu_shared
from tests.support.manifests import SNN, holding, ls, lsr, pod
from tests.support.replays import replay


def resized(world, name, **amounts):
    manifest = copy.deepcopy(world[name].manifest)
    for kind in manifest["spec"]["containers"][0]["resources"].values():
        kind |= {resource: str(amount) for resource, amount in amounts.items()}
    return manifest


def unmet(world):
    return [event.message for event in world.events(ProblemFound) if event.reason == "ResizeUnmet"]


def test_it_grows_and_shrinks_within_its_zone(world):
    """kubernetes/kubernetes#127262"""
    world.add_node().add(lsr("p", 2, SNN)).add(lsr("neighbour", 2, SNN))
    answer = world.submit(resized(world, "p", cpu=4, memory="3Gi"))
    assert (answer.cpus, answer.zones) == ("0-1,4-5", {0: {"cpu": "4", "memory": "3Gi"}})
    assert world.submit(resized(world, "p", cpu=1)).cpus == "0"
    assert world.submit(lsr("next", 5, SNN)).cpus == "1,4-7"


def test_with_its_zone_full_it_is_told_once_and_grows_when_there_is_room(world):
    world.add_node().add(lsr("p", 2, SNN)).add(lsr("neighbour", 6, SNN))
    assert world.submit(resized(world, "p", cpu=4)).cpus == "0-1"
    world.add(pod("unrelated")).delete("unrelated")
    assert unmet(world) == ["The pod keeps the CPUs 0-1: too few CPUs (its zones have 0 more; it needs 2)"]
    world.delete("neighbour")
    assert world["p"].cpus == "0-3"


@pytest.mark.parametrize(
    ("options", "amounts", "words"),
    [
        ({}, {"cpu": "2500m"}, "whole CPUs only"),
        ({}, {"memory": "20Gi"}, "room for 16Gi; it asks for 20Gi"),
        ({"resource_spec": {"requiredCPUBindPolicy": "FullPCPUs"}}, {"cpu": 3}, "no whole cores add up to 3"),
        ({"resource_spec": {"requiredCPUBindPolicy": "SpreadByPCPUs"}}, {"cpu": 5}, "its zones have 2 more"),
        ({}, {"cpu": 8}, "shared CPU pool would be empty"),
    ],
)
def test_a_resize_that_would_break_a_rule_is_unmet(world, options, amounts, words):
    before = world.add_node().add(holding("full", "8-15", 8), pod("shared")).submit(lsr("p", 2, SNN, **options)).status
    assert world.submit(resized(world, "p", **amounts)).status == before
    assert words in unmet(world)[0]


@pytest.mark.parametrize(
    ("options", "cpu", "left"),
    [
        ({}, "100m", "0"),
        ({"qos": None}, "2500m", "0-2"),
        ({"resource_spec": {"requiredCPUBindPolicy": "FullPCPUs"}}, "100m", "0-1"),
    ],
)
def test_it_shrinks_to_the_fewest_cpus_that_cover_a_fraction(world, options, cpu, left):
    world.add_node().add(lsr("p", 6, SNN, **options))
    answer = world.submit(resized(world, "p", cpu=cpu))
    assert (answer.cpus, answer.zones[0]["memory"], unmet(world)) == (left, "2Gi", [])
    assert len(world.events(PodResized)) == 1


@pytest.mark.parametrize(("build", "cpus"), [(lsr, "0-3"), (ls, "4-7")])
def test_a_status_that_the_planner_would_not_have_written_is_not_made_its_decision(world, build, cpus):
    report(world, kubelet=Kubelet(reserved_cpus="0-1"))
    assert world.submit(build("forged", 2, status={"cpuset": cpus}, nodeName="n")).cpus == cpus
    assert not world.events(PodResized)


def test_the_pod_of_another_scheduler_is_left_alone(world):
    world.add_node().add(holding("theirs", "0-1", 2))
    assert (world.submit(resized(world, "theirs", cpu=4)).cpus, unmet(world)) == ("0-1", [])


def test_the_new_cpus_are_held_while_the_write_is_in_flight_and_fenced_by_a_new_planner(world):
    world.add_node().add(holding("full", "8-15", 8), lsr("p", 2, SNN))
    world.put(resized(world, "p", cpu=6))
    world.put(lsr("rival", 4, SNN))
    world.think()
    late = world.work.popleft()
    assert (isinstance(late, PodResized), world.decisions_on("rival")[-1].condition.reason) == (True, "Unschedulable")

    world.write_checkpoints()
    world.wait(0)
    assert all(step.agrees for step in replay(world.log_id, world.records))
    world.restart_planner()
    world.settle()
    version = world["p"].manifest["metadata"]["resourceVersion"]
    world.carry_out(late)
    assert (world["p"].manifest["metadata"]["resourceVersion"], world["p"].cpus) == (version, "0-5")
    assert_no_cpu_shared(world.pods)
