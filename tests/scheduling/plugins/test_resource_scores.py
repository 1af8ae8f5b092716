"""Scores by resource, the packing of GPUs, and keeping other pods off their nodes."""

import random
from collections import Counter

import numpy as np
import pytest

from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.parsing import parse
from tests.support import claims
from tests.support.manifests import SNN, lsr, node, owned_by, pod
from tests.support.queues import GPU, gpu_node
from tests.support.world import World, fact_of


def configured(text):
    world = World()
    world.config = parse(text.encode()).planner_config()
    world.restart_planner(fence=())
    return world


def counts(world):
    return sorted(Counter(each.node for each in world.pods).values())


def with_gpu(name, cpu=8, **options):
    return pod(name, cpu, "4Gi", more={GPU: 1}, **options)


@pytest.mark.parametrize("controller", ["Job", "ReplicaSet"])
def test_four_pods_of_one_gpu_share_a_node(world, controller):
    world.add(*map(gpu_node, "abcd"), *(owned_by(controller, with_gpu(f"p{n}")) for n in range(4)))
    assert counts(world) == [4]


def test_gpus_by_claim_are_packed_too(world):
    world.add(claims.device_class(), *map(node, "abcd"), *(claims.pool(n, claims.gpus(8), node=n) for n in "abcd"))
    world.add(*(each for n in range(4) for each in claims.with_claim(pod(f"p{n}", 2, "4Gi"))))
    assert counts(world) == [4]


def test_packing_does_not_outweigh_a_claims_first_choice(world):
    new, old = ([claims.device(f"gpu-{n}", attributes={"new": is_new}) for n in range(8)] for is_new in (True, False))
    world.add(claims.device_class(), *map(node, "ab"), claims.pool("a", old, node="a"), claims.pool("b", new, node="b"))
    is_new = f'device.attributes["{claims.GPUS}"].new'
    world.add(*claims.with_claim(pod("first"), gpu=claims.option(7, f"!{is_new}")))
    choices = {"new": claims.option(1, is_new), "any": claims.option()}
    assert world.submit(*claims.with_claim(pod("p"), gpu=choices)).node == "b"


def test_a_spread_constraint_outweighs_packing(world):
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    options = {
        "labels": {"a": "b"},
        "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"a": "b"}}}],
    }
    assert counts(world.add(*map(gpu_node, "abcd"), *(with_gpu(f"p{n}", **options) for n in range(4)))) == [1] * 4


@pytest.mark.parametrize("by_dra", [False, True])
def test_replicas_without_gpus_keep_off_gpu_nodes_until_the_others_are_full(world, by_dra):
    world.add(node("a"), claims.pool("a", claims.gpus(2), node="a")) if by_dra else world.add(gpu_node("a"))
    world.add(node("b"))
    assert [world.submit(owned_by("ReplicaSet", pod(f"p{n}", 4))).node for n in range(5)] == [*"bbbb", "a"]


def test_among_gpu_nodes_a_pod_without_gpus_takes_the_cpus_that_no_free_gpu_needs(world):
    world.add(*map(gpu_node, "ab"), pod("training", 16, more={GPU: 8}, nodeName="b"))
    assert world.submit(pod("p", 8)).node == "b"


def test_a_pinned_pod_keeps_off_a_fuller_gpu_node(world):
    world.add_node("a", claims.EIGHT_GPUS).add_node("b").add(pod("busy", 4, nodeName="a"))
    assert world.submit(lsr("p", 2, SNN)).node == "b"


def test_a_pods_own_preference_for_a_gpu_node_wins(world):
    preference = {"weight": 1, "preference": {"matchExpressions": [{"key": "fast", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}
    assert world.add(gpu_node("a", labels={"fast": ""}), node("b")).submit(pod("p", 1, affinity=affinity)).node == "a"


@pytest.mark.parametrize("resource", ["gpu", GPU])
def test_gpus_can_be_spread_while_cpus_are_packed(resource):
    text = f"strategies: {{node: MostAllocated, resources: {{{resource}: {{strategy: LeastAllocated}}}}}}"
    world = configured(text).add(*map(gpu_node, "abcd"), *(with_gpu(f"p{n}", 1) for n in range(4)))
    assert counts(world) == [1] * 4
    assert len({world.submit(pod(f"cpu{n}", 1)).node for n in range(3)}) == 1


def test_any_resource_that_is_named_counts_for_the_pods_that_request_it():
    world = configured("strategies: {resources: {example.com/fpga: {strategy: MostAllocated, weight: 9}}}")
    world.add(*(node(name, allocatable={"example.com/fpga": "4"}) for name in "ab"))
    assert [world.submit(pod(f"p{n}", 1, more={"example.com/fpga": 1})).node for n in range(3)] == [*"aaa"]
    assert world.submit(pod("plain", 1)).node == "b"


def test_a_shape_prefers_the_node_that_would_be_half_full():
    shape = "[{utilization: 0, score: 0}, {utilization: 50, score: 10}, {utilization: 100, score: 0}]"
    cpu = f"cpu: {{strategy: RequestedToCapacityRatio, shape: {shape}}}"
    world = configured(f"strategies: {{resources: {{{cpu}, memory: {{weight: 0}}, pods: {{weight: 0}}}}}}")
    world.add(*map(node, "abc"), pod("on-b", 6, nodeName="b"), pod("on-c", 10, nodeName="c"))
    assert world.submit(pod("p", 2)).node == "b"
    scores = {each.node: each.by_plugin["resources"] for each in world.decisions_on("p")[-1].scores}
    assert scores == {"a": 2_500, "b": 10_000, "c": 5_000}


def test_balanced_allocation_evens_out_cpu_and_memory():
    world = configured("{strategies: {balanced: [cpu, memory]}, plugins: {resources: {weight: 0}}}")
    world.add(*map(node, "ab"), pod("hungry", None, "16Gi", nodeName="b"))
    assert world.submit(pod("p", 12, "8Gi")).node == "b"
    scores = {each.node: each.by_plugin["balanced-allocation"] for each in world.decisions_on("p")[-1].scores}
    assert scores == {"a": 7_500, "b": 10_000}


@pytest.mark.parametrize("seed", range(5))
def test_each_score_is_the_same_for_one_node_as_for_all(seed):
    rng = random.Random(seed)
    strategy = rng.choice(["LeastAllocated", "MostAllocated"])
    shape = "{strategy: RequestedToCapacityRatio, shape: [{utilization: 13, score: 9}, {utilization: 71, score: 2}]}"
    world = configured(f"strategies: {{node: {strategy}, balanced: [cpu, memory, gpu], resources: {{cpu: {shape}}}}}")
    world.add(*(gpu_node(f"n{n}", rng.choice([0, 4, 8]), memory=f"{rng.randint(9, 99)}Gi") for n in range(8)))
    for n in range(25):
        manifest = pod(f"p{n}", rng.randint(0, 20), f"{rng.randint(0, 9)}Gi", more={GPU: rng.randint(0, 3)})
        world.add(manifest)
        asked, ledger = fact_of(manifest).pod, world.planner.ledger
        for plugin in world.planner.handle.placer.plugins:
            if plugin.weight and plugin.reads_usage and plugin.key(asked) is not None:
                one_by_one = (plugin.verdict(asked, each) for each in ledger.rows)
                expected = [each if isinstance(each, int) else plugin.mark_for(each) for each in one_by_one]
                assert plugin.mark(asked, np.arange(len(ledger.rows))).tolist() == expected


def test_added_affinity_confines_one_name_and_not_the_pods_like_it():
    terms = "[{matchExpressions: [{key: team, operator: In, values: [a]}]}]"
    world = configured(f"{{schedulerNames: [moorage, a], addedAffinity: {{a: {terms}}}}}").add(node("n"))
    assert "the scheduler's added affinity not matched" in world.submit(pod("p", 1, schedulerName="a")).message
    told = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    assert world.submit(pod("other", 1) | {"status": told}).node == "n"
    assert world.add(node("own", {"team": "a"}))["p"].node == "own"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("cpu: {strategy: RequestedToCapacityRatio}", "resources.cpu.shape must be given with"),
        (
            "cpu: {shape: [{utilization: 1, score: 11}]}",
            "cpu.shape[0].score is 11, but must be a whole number from 0 to 10",
        ),
        ("cpu: {shape: [{utilization: 1}]}", "cpu.shape[0] lacks the key score"),
        (
            "cpu: {shape: [{utilisation: 1, score: 1}]}",
            "shape[0].utilisation is not a known key (did you mean utilization?)",
        ),
        ("cpu: {strategy: Pack}", "cpu.strategy is 'Pack', but must be one of"),
        (
            "cpu: {strategy: RequestedToCapacityRatio,"
            " shape: [{utilization: 9, score: 1}, {utilization: 9, score: 2}]}",
            "shape must have its points in rising order",
        ),
    ],
)
def test_a_bad_setting_is_named(text, fault):
    with pytest.raises(ConfigError) as refusal:
        parse(f"strategies: {{resources: {{{text}}}}}".encode())
    assert fault in str(refusal.value)


@pytest.mark.parametrize(
    ("metadata", "waiver"),
    [
        ({"annotations": {"scheduling.koordinator.sh/usage-thresholds": "{}"}}, "usage-thresholds"),
        ({"labels": {"volcano.sh/revocable-zone": "night"}}, "revocable-zones"),
    ],
)
def test_a_node_with_a_rule_that_is_not_evaluated_takes_pods_only_with_its_waiver(world, metadata, waiver):
    ruled = node("n") | {"metadata": {"name": "n"} | metadata}
    assert world.add(ruled).submit(pod("p", 1)).node is None
    assert f"add {waiver} to waivers" in world.decisions_on("p")[-1].groups[0].examples[0].detail
    assert World(waivers=(waiver,)).add(ruled).submit(pod("p", 1)).node == "n"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("typo: [{matchExpressions: [{key: a, operator: Exists}]}]", "addedAffinity.typo is not among schedulerNames"),
        ("moorage: [{matchExpressions: [{key: a, operator: NotIn}]}]", "moorage[0] has no values for a NotIn"),
        ("moorage: [{matchExpressions: [{key: a, operator: Gt, values: [x]}]}]", "needs one whole number"),
        (
            "moorage: [{matchFields: [{key: spec.foo, operator: In, values: [x]}]}]",
            "only match the field metadata.name",
        ),
        ("moorage: [{}]", "moorage[0] is empty"),
    ],
)
def test_an_added_affinity_that_would_confine_nothing_or_everything_is_refused(text, fault):
    with pytest.raises(ConfigError) as refusal:
        parse(f"addedAffinity: {{{text}}}".encode())
    assert fault in str(refusal.value)
