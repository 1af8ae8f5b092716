"""What weights, strategies, names and waivers do to a placement."""

import pytest

from moorage.model.config import PlannerConfig
from moorage.model.waivers import Waiver
from moorage.scheduling import plugins
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._framework.plugin import Plugin
from tests.support.claims import in_gang, pod_group
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.world import World

QUEUE = "scheduling.volcano.sh/queue-name"
QUOTA = "quota.scheduling.koordinator.sh/name"
GATHERING = "gang.scheduling.koordinator.sh/network-topology-spec"
SHARE = "koordinator.sh/gpu-core"


def annotated(key, text):
    return [pod("p", 1, annotations={key: text})]


def grouped(**spec):
    return [pod_group("g", 1, **spec), pod("p", 1, **in_gang("g"))]


def gathering(strategy):
    return annotated(GATHERING, f'{{"gatherStrategy": [{{"layer": "rack", "strategy": "{strategy}"}}]}}')


def reconfigure(world, **config):
    world.config = PlannerConfig(**config)
    world.restart_planner(fence=())
    world.settle()


@pytest.mark.parametrize(
    ("weights", "chosen"), [({}, "liked"), ({"resources": 20}, "empty"), ({"node-affinity": 0}, "empty")]
)
def test_weights_decide_between_a_preferred_node_and_an_empty_one(weights, chosen):
    world = World(weights=weights).add(
        node("liked", {"disk": "fast"}), node("empty"), pod("busy", 12, nodeName="liked")
    )
    wish = {"weight": 1, "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    assert world.submit(pod("p", 1, affinity=affinity)).node == chosen


def test_a_weight_of_zero_leaves_the_hard_rules_in_force():
    world = World(weights={kind.name: 0 for kind in plugins.PLUGINS})
    world.add(node("a", taints=[{"key": "k", "effect": "NoSchedule"}]), node("b", allocatable={"cpu": "1"}), node("c"))
    assert world.submit(pod("p", 2)).node == "c"


def test_a_plugin_that_only_scores_can_be_switched_off(monkeypatch):
    class Whim(Plugin):
        name = "whim"
        weight = 1

    monkeypatch.setattr(plugins, "PLUGINS", (Whim,))
    counts = [len(plugins.standard_plugins(Ledger(), PlannerConfig(weights=each))) for each in ({}, {"whim": 0})]
    assert counts == [1, 0]


@pytest.mark.parametrize(
    ("configured", "labelled", "own", "cpus"),
    [
        ("MostAllocated", None, None, "2-3"),
        ("LeastAllocated", None, None, "8-9"),
        ("LeastAllocated", "MostAllocated", None, "2-3"),
        ("LeastAllocated", None, "MostAllocated", "2-3"),
    ],
)
def test_the_numa_strategy_applies_where_neither_pod_nor_node_names_one(configured, labelled, own, cpus):
    labels = {"node.koordinator.sh/numa-allocate-strategy": labelled} if labelled else None
    world = World(numa_strategy=configured).add_node(labels=labels).add(lsr("first", 2, SNN))
    assert world.submit(lsr("p", 2, SNN, strategy=own)).cpus == cpus


def test_only_the_pods_of_its_names_are_placed_or_told():
    world = World(scheduler_names=("moorage", "volcano")).add(node("n"))
    assert world.submit(pod("ours", schedulerName="volcano")).node == "n"
    theirs = world.submit(pod("theirs", schedulerName="koord-scheduler", labels={QUOTA: "team"}))
    assert (theirs.node, theirs.reason) == (None, None)


@pytest.mark.parametrize(
    ("manifests", "named", "waiver"),
    [
        (annotated("scheduling.koordinator.sh/exact-match-reservation", "{}"), "exact-match", "reservations"),
        ([pod("p", 1, more={SHARE: 50})], SHARE, "device-sharing"),
        (annotated("scheduling.koordinator.sh/device-joint-allocate", "{}"), "device-joint-allocate", "device-hints"),
    ],
)
def test_a_pod_that_relies_on_an_unsupported_rule_waits_for_that_waiver(manifests, named, waiver):
    world = World(waivers=tuple(each.value for each in Waiver if each != waiver))
    answer = world.add(node("n", allocatable={SHARE: "100"})).submit(*manifests)
    assert (answer.node, answer.reason) == (None, "UnsupportedConstraint")
    assert named in answer.message
    assert f"add {waiver} to waivers" in answer.message
    reconfigure(world, waivers=(waiver,))
    assert world["p"].node == "n"


@pytest.mark.parametrize(
    "manifests",
    [
        annotated(QUEUE, "default"),
        annotated(QUEUE, "ours"),
        grouped(queue="default"),
        grouped(queue="ours"),
        grouped(networkTopology={"mode": "soft"}),
        gathering("PreferGather"),
        [pod("p", 1, labels={QUOTA: "koordinator-default-quota"})],
    ],
)
def test_defaults_preferences_and_listed_queues_need_no_waiver(manifests):
    assert World(volcano_queues=("ours",)).add(node("n")).submit(*manifests).node == "n"


def test_a_listed_queue_waives_no_other():
    answer = World(volcano_queues=("ours",)).add(node("n")).submit(*grouped(queue="theirs"))
    assert (answer.reason, "The queue theirs does not exist" in answer.message) == ("WaitingForQuota", True)


@pytest.mark.parametrize(
    ("manifests", "waiver"),
    [
        (annotated(QUEUE, "research"), "volcano-queues"),
        (annotated("volcano.sh/queue-name", "research"), "volcano-queues"),
        (grouped(queue="research"), "volcano-queues"),
        ([pod("p", 1, labels={QUOTA: "research"})], "elastic-quotas"),
    ],
)
def test_a_pod_whose_queue_is_missing_runs_once_its_kind_is_waived(manifests, waiver):
    world = World(waivers=tuple(each.value for each in Waiver if each != waiver)).add(node("n"))
    assert "The queue research does not exist" in world.submit(*manifests).message
    reconfigure(world, waivers=(waiver,))
    assert world["p"].node == "n"


def test_a_gang_is_placed_when_it_moves_to_the_default_queue(world):
    world.add(node("n"), *grouped(queue="research"))
    assert world.add(pod_group("g", 1, queue="default"))["p"].node == "n"
