"""`moorage config import`."""

import json

import pytest
import yaml

from moorage.model._scoring import PACKING, SPREADING, ResourceScoring
from moorage.planner.configuration.parsing import parse
from tests.support.planning import moorage

TERMS = [{"matchExpressions": [{"key": "team", "operator": "In", "values": ["a"]}]}]
SHAPE = [{"utilization": 0, "score": 0}, {"utilization": 80, "score": 10}]


def kube(*profiles, **more):
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return head | {"profiles": list(profiles)} | more


def arguments(plugin, **args):
    return {"pluginConfig": [{"name": plugin, "args": args}]}


def volcano(*plugins, actions="enqueue, allocate, backfill"):
    return {"actions": actions, "tiers": [{"plugins": [{"name": "gang"}]}, {"plugins": list(plugins)}]}


def imported(document, *flags):
    return moorage("config", "import", "-", *flags, stdin=yaml.safe_dump(document))


def config_of(document):
    outcome = imported(document)
    assert outcome.status == 0, outcome.output
    return parse(outcome.output.encode()).planner_config()


def left_out(document, *flags):
    return {
        each["field"]: each["is_hard_rule"]
        for each in json.loads(imported(document, "--json", *flags).output)["left_out"]
    }


def test_kube_schedulers_defaults():
    config = config_of(kube())
    assert (config.scheduler_names, config.balanced_resources) == (("default-scheduler",), ("cpu", "memory"))
    assert (config.weights, config.preemption, left_out(kube())) == ({}, True, {})


def test_a_profiles_scores_affinity_preemption_and_lease():
    scoring = {
        "type": "RequestedToCapacityRatio",
        "resources": [{"name": "nvidia.com/gpu", "weight": 7}, {"name": "cpu"}],
        "requestedToCapacityRatio": {"shape": SHAPE},
    }
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": TERMS}}
    profile = {
        "schedulerName": "packer",
        "plugins": {
            "score": {"disabled": [{"name": "ImageLocality"}], "enabled": [{"name": "NodeResourcesFit", "weight": 9}]},
            "postFilter": {"disabled": [{"name": "*"}]},
        },
        "pluginConfig": [
            {"name": "NodeResourcesFit", "args": {"scoringStrategy": scoring}},
            {"name": "NodeAffinity", "args": {"addedAffinity": affinity}},
        ],
    }
    document = kube(profile, leaderElection={"resourceName": "packer"})
    config, line = config_of(document), ((0, 0), (80, 10))
    assert config.resource_scoring == {
        "cpu": ResourceScoring(1, line),
        "memory": ResourceScoring(0),
        "nvidia.com/gpu": ResourceScoring(7, line),
        "pods": ResourceScoring(0),
    }
    assert (config.weights, config.preemption) == ({"image-locality": 0, "resources": 9}, False)
    assert [str(each) for each in config.added_affinity["packer"]] == ["team=a"]
    assert yaml.safe_load(imported(document).output)["schedulerLeases"] == {"packer": ["kube-system/packer"]}


def test_what_has_no_counterpart_is_listed_in_the_file():
    second = {"schedulerName": "b", "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "Mine"}]}}}
    document = kube({}, second, percentageOfNodesToScore=5, extenders=[{"prioritizeVerb": "rank"}])
    fields = ["percentageOfNodesToScore", "extenders[0]", "profiles[1].plugins.score.enabled", "profiles[1]"]
    assert left_out(document) == dict.fromkeys(fields, False)
    assert all(f"#   {field}: " in imported(document).output for field in fields)


@pytest.mark.parametrize(
    ("document", "field"),
    [
        (kube(extenders=[{"filterVerb": "filter"}]), "extenders[0]"),
        (
            kube({"plugins": {"filter": {"enabled": [{"name": "LoadAwareScheduling"}]}}}),
            "profiles[0].plugins.filter.enabled",
        ),
        (kube({"plugins": {"multiPoint": {"enabled": [{"name": "Mine"}]}}}), "profiles[0].plugins.multiPoint.enabled"),
        (
            kube(arguments("PodTopologySpread", defaultConstraints=[{"whenUnsatisfiable": "DoNotSchedule"}])),
            "profiles[0].pluginConfig[0].args.defaultConstraints",
        ),
        (volcano({"name": "usage"}), "tiers[1].plugins[0]"),
        (volcano({"name": "tdm"}), "tiers[1].plugins[0]"),
        (volcano({"name": "nodegroup"}), "tiers[1].plugins[0]"),
        (
            volcano({"name": "predicates", "arguments": {"predicate.ProportionalEnable": True}}),
            "tiers[1].plugins[0].arguments.predicate.ProportionalEnable",
        ),
    ],
)
def test_a_hard_rule_is_dropped_only_when_asked(document, field):
    outcome = imported(document)
    assert (outcome.status, f"cannot be carried over: {field} (" in outcome.output) == (1, True)
    assert left_out(document, "--drop-hard-rules") == {field: True}


def test_volcanos_binpack_in_its_config_map():
    given = {"binpack.weight": 10, "binpack.cpu": 2, "binpack.resources": "nvidia.com/gpu, a.io/b"}
    binpack = {"name": "binpack", "arguments": given | {"binpack.resources.nvidia.com/gpu": "8"}}
    nodeorder = {"name": "nodeorder", "arguments": {"nodeaffinity.weight": 5}}
    text = yaml.safe_dump(volcano(binpack, nodeorder, {"name": "capacity"}, actions="allocate, preempt, reclaim"))
    config = config_of({"kind": "ConfigMap", "data": {"volcano-scheduler.conf": text, "other": "{"}})
    assert (config.scheduler_names, config.reclaim, config.preemption) == (("volcano",), "deserved", True)
    assert config.weights == {"node-affinity": 5, "resources": 10}
    weights = {name: each.weight for name, each in config.resource_scoring.items() if each.shape == PACKING}
    assert weights == {"cpu": 2, "memory": 1, "nvidia.com/gpu": 8, "a.io/b": 1}


def test_volcanos_strategies_by_resource_and_no_evictions_without_their_actions():
    resources = {"nvidia.com/gpu": {"type": "MostAllocated", "weight": 2}, "cpu": {"type": "LeastAllocated"}}
    config = config_of(volcano({"name": "resource-strategy-fit", "arguments": {"resources": resources}}))
    assert [config.resource_scoring[name].shape for name in resources] == [PACKING, SPREADING]
    assert (config.preemption, config.reclaim) == (False, "never")


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        (
            kube(arguments("NodeResourcesFit", scoringStrategy={"type": "Most"})),
            "pluginConfig[0].args.scoringStrategy.type",
        ),
        (
            kube({"plugins": {"score": {"enabled": [{"name": "NodeAffinity", "weight": 500}]}}}),
            "score.enabled[0].weight",
        ),
        (kube({"schedulername": "a"}), "profiles[0]: Object contains unknown field `schedulername`"),
        (kube({"schedulerName": "Not A Name"}), "schedulerNames[0] is 'Not A Name'"),
        (volcano({"name": "binpack", "arguments": {"binpack.cpu": "x"}}), "tiers[1].plugins[0].arguments.binpack.cpu"),
        (volcano({"nam": "gang"}), "tiers[1].plugins[0]: Object missing required field `name`"),
        ({"kind": "Pod"}, "it holds no KubeSchedulerConfiguration"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_with_its_field(document, fault):
    outcome = imported(document)
    assert (outcome.status, fault in outcome.output) == (1, True), outcome.output


def test_the_plugins_of_koordinator_and_scheduler_plugins_that_replace_default_ones():
    plugins = {
        "multiPoint": {"enabled": [{"name": "CapacityScheduling"}], "disabled": [{"name": "DefaultPreemption"}]},
        "score": {
            "disabled": [{"name": "NodeResourcesFit"}],
            "enabled": [{"name": "NodeResourcesFitPlus", "weight": 2}],
        },
    }
    numa = arguments("NodeNUMAResource", numaScoringStrategy={"type": "LeastAllocated"})
    config = config_of(kube({"plugins": plugins} | numa))
    assert (config.weights, config.preemption, config.numa_strategy) == ({"resources": 2}, True, "LeastAllocated")
