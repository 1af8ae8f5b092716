"""Koordinator's node reservation, and its labels about preemption."""

import json

import pytest

from moorage.events.decisions import EvictionRequested, ProblemFound
from moorage.lab.hardware import TWO_ZONES
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.planning import plan
from tests.support.world import fact_of

RESERVATION = "node.koordinator.sh/reservation"
PROTECTED = "scheduling.koordinator.sh/disable-preemptible"
POLICY = "scheduling.koordinator.sh/preemption-policy"


def reserving(manifest, reservation):
    text = reservation if isinstance(reservation, str) else json.dumps(reservation)
    manifest["metadata"]["annotations"] = {RESERVATION: text}
    return manifest


def evicted(world):
    return sorted({event.pod.name for event in world.events(EvictionRequested)})


@pytest.mark.parametrize(
    ("reservation", "cpu", "gib"),
    [
        ({"resources": {"cpu": "4", "memory": "2Gi"}}, 12, 30),
        ({"resources": {"cpu": 4}, "applyPolicy": "Default"}, 12, 32),
        ({"reservedCPUs": "0-2,8"}, 12, 32),
        ({"reservedCPUs": "0-1", "resources": {"cpu": "9", "memory": "2Gi"}}, 14, 30),
        ({"reservedCPUs": "0-1", "resources": {"memory": "2Gi"}, "applyPolicy": "ReservedCPUsOnly"}, 16, 32),
        ({"resources": {"cpu": "99", "example.com/absent": "1"}}, 0, 32),
        ({"resources": {"kubernetes.io/batch-cpu": "500"}}, 16, 32),
        ({"resources": None}, 16, 32),
        ("", 16, 32),
    ],
)
def test_a_nodes_reservation_is_taken_off_its_allocatable(reservation, cpu, gib):
    parsed = fact_of(reserving(node("n", allocatable={"kubernetes.io/batch-cpu": "900"}), reservation)).node
    left = {"cpu": cpu * 1000, "memory": gib * 2**30, "pods": 110, "kubernetes.io/batch-cpu": 900}
    assert (parsed.allocatable, parsed.problem) == (left, "")


def test_reserved_room_is_given_only_once_the_reservation_has_gone(world):
    world.add(reserving(node("n"), {"resources": {"cpu": "4"}}))
    assert (world.submit(pod("fits", 12)).node, world.submit(pod("p", 4)).node) == ("n", None)
    assert world.add(node("n"))["p"].node == "n"


@pytest.mark.parametrize("policy", ["", "ReservedCPUsOnly"])
def test_reserved_cpus_are_not_pinned(world, policy):
    world.add_node().add(reserving(TWO_ZONES.node("n"), {"reservedCPUs": "0-1,8-11", "applyPolicy": policy}))
    assert world.submit(lsr("too-large", 7, SNN)).reason == "Unschedulable"
    assert [world.submit(lsr(f"p{count}", count, SNN)).cpus for count in (6, 4)] == ["2-7", "12-15"]


@pytest.mark.parametrize(
    ("reservation", "words"),
    [
        ("{", "truncated"),
        ({"reservedCPUs": "3-1"}, "not a CPU list"),
        ({"resources": {"cpu": "1C"}}, "not a quantity"),
        ({"applyPolicy": "Always"}, "allowed values: Default, ReservedCPUsOnly"),
    ],
)
def test_a_node_whose_reservation_cannot_be_read_takes_no_pods_and_says_why(world, reservation, words):
    assert world.add(reserving(node("n"), reservation)).submit(pod("p")).node is None
    (problem,) = world.events(ProblemFound)
    assert problem.message.count(RESERVATION) == 1
    assert words in problem.message


def test_plan_sees_a_reservation(tmp_path):
    cluster = [reserving(node("n"), {"resources": {"cpu": "4"}})]
    assert plan(tmp_path, cluster, [pod("p", 13), pod("q", 12)], "--json").nodes == {"p": None, "q": "n"}


@pytest.mark.parametrize(("value", "victim"), [("true", "important"), ("false", "labelled")])
def test_a_pod_that_disables_preemption_is_no_victim(world, value, victim):
    world.add(node("n"), pod("labelled", 8, nodeName="n", labels={PROTECTED: value}))
    world.add(pod("important", 8, nodeName="n", priority=3))
    assert (world.submit(pod("p", 8, priority=5)).node, evicted(world)) == ("n", [victim])


def test_a_preemptor_goes_on_when_the_label_is_taken_off(world):
    world.add(node("n"), pod("labelled", 16, nodeName="n", labels={PROTECTED: "true"}))
    assert (world.submit(pod("p", 8, priority=5)).node, evicted(world)) == (None, [])
    manifest = world.objects["Pod", "labelled"]
    manifest["metadata"]["labels"] = {}
    assert (world.add(manifest)["p"].node, evicted(world)) == ("n", ["labelled"])


def test_a_protected_pod_is_not_evicted_with_its_gang(world):
    members = [pod(f"on-{host}", 16, nodeName=host, **in_gang("g")) for host in "ab"]
    members[1]["metadata"]["labels"][PROTECTED] = "true"
    world.add(node("a"), node("b"), pod_group("g", 2), *members)
    assert (world.submit(pod("p", 8, priority=5)).node, evicted(world)) == (None, [])


@pytest.mark.parametrize(
    ("label", "field", "victims"),
    [("Never", "PreemptLowerPriority", []), ("PreemptLowerPriority", "Never", []), ("other", None, ["low"])],
)
def test_a_pod_does_not_preempt_if_its_label_or_its_spec_says_never(world, label, field, victims):
    world.add(node("n"), pod("low", 16, nodeName="n"))
    world.add(pod("p", 8, priority=5, preemptionPolicy=field, labels={POLICY: label}))
    assert evicted(world) == victims
