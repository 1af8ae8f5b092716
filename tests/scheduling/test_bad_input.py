import pytest

from moorage.events.decisions import ProblemFound
from moorage.events.records import encode_event
from moorage.kube._facts.sources import LARGEST_FACT
from moorage.kube.wire import koordinator as keys
from moorage.kube.wire import topologies
from moorage.lab.hardware import TWO_ZONES
from moorage.model.placements import Refusal
from moorage.scheduling.plugins.devices import Devices
from moorage.scheduling.plugins.taints import Taints
from tests.support.manifests import SNN, container, holding, ls, lsr, node, pod
from tests.support.world import World


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (lsr("p", 2, "Strict"), [keys.NUMA_SPEC, "'Strict'", "BestEffort, Restricted, SingleNUMANode"]),
        (lsr("p", 2, SNN, exclusive=True), [keys.NUMA_SPEC, "singleNUMANodeExclusive", "True", "Required, Preferred"]),
        (lsr("p", 2, strategy=["x"]), ["numaAllocateStrategy", "['x']"]),
        (lsr("p", 2, annotations={keys.NUMA_SPEC: "{oops"}), [keys.NUMA_SPEC, "'{oops'"]),
        (lsr("p", 2, annotations={keys.NUMA_SPEC: "SingleNUMANode"}), [keys.NUMA_SPEC, "'SingleNUMANode'"]),
        (lsr("p", 2, annotations={keys.RESOURCE_SPEC: "[]"}), [keys.RESOURCE_SPEC, "'[]'"]),
        (lsr("p", 2, annotations={keys.RESOURCE_SPEC: '{"a":' + "[" * 50_000}), [keys.RESOURCE_SPEC]),
        (
            lsr("p", 2, annotations={keys.VOLCANO_POLICY: "single"}),
            [keys.VOLCANO_POLICY, "'single'", "single-numa-node"],
        ),
        (
            lsr("p", 2, resource_spec={"requiredCPUBindPolicy": "Full"}),
            ["requiredCPUBindPolicy", "'Full'", "FullPCPUs"],
        ),
        (lsr("p", 2, qos="GOLD"), [keys.QOS_CLASS, "'GOLD'", "LSR"]),
        (lsr("p", 2, labels={keys.PRIORITY_CLASS: "prod"}), [keys.PRIORITY_CLASS, "'prod'", "koord-prod"]),
        (lsr("p", "1500m"), [keys.QOS_CLASS, "1500m"]),
        (lsr("p", 2, annotations={keys.NUMA_SPEC: '{"a":' + "[" * 500 + "]" * 500 + "}"}), ["more than 200 levels"]),
        (pod("p", 1, annotations={"full": "x" * 262_000}), ["must stay free", keys.RESOURCE_STATUS]),
        (pod("p", 1, priority="high"), ["$.spec.priority"]),
        (pod("p", "two"), ["cpu", "'two'"]),
        (pod("p", 1, nodeSelector={"key": "v" * LARGEST_FACT}), ["more than 15 MiB"]),
    ],
)
def test_a_bad_pod_is_told_what_is_wrong_and_harms_no_other(world, manifest, words):
    world.add_node().add(manifest, lsr("good", 2))
    answer = world["p"]
    assert (answer.node, answer.reason, world["good"].cpus) == (None, "InvalidSpec", "0-1")
    assert [word for word in words if word not in answer.message] == []


def test_a_corrected_pod_is_placed(world):
    manifest = world.add_node().submit(lsr("p", 2, "Strict")).manifest
    manifest["metadata"]["annotations"] = lsr("p", 2, SNN)["metadata"]["annotations"]
    assert world.submit(manifest).cpus == "0-1"


def annotated(key, value):
    return lambda report: report["metadata"]["annotations"].update({key: value})


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (annotated(topologies.CPU_TOPOLOGY, "{"), [topologies.CPU_TOPOLOGY, "'{'"]),
        (annotated(topologies.CPU_TOPOLOGY, '{"detail":[{"id":-1}]}'), [topologies.CPU_TOPOLOGY, "$.detail[0].id"]),
        (annotated(topologies.RESERVATION, '{"reservedCPUs":"3-1"}'), [topologies.RESERVATION, "'3-1'"]),
        (annotated(topologies.SYSTEM_QOS, '{"cpuset":"0-4000000000"}'), [topologies.SYSTEM_QOS, "'0-4000000000'"]),
        (lambda report: report["zones"][1].update(name="node-0"), ["'node-0'"]),
        (lambda report: report["zones"][1].update(name="numa1"), ["'numa1'"]),
        (lambda report: report["zones"][1]["resources"][1].update(allocatable="lots"), ["node-1", "memory", "'lots'"]),
        (lambda report: report["zones"][1]["resources"][1].update(name="hugepages-2048kB"), ["node-1", "'2048kB'"]),
        (lambda report: report.update(zones="none"), ["$.zones"]),
        (lambda report: report.update(topologyPolicies=["Tight"]), ["topologyPolicies", "'Tight'"]),
    ],
)
def test_a_bad_topology_harms_only_its_node(world, spoil, words):
    spoil(report := TWO_ZONES.topology("bad"))
    world.add(node("bad"), report).add_node("good")
    on_bad = {"kubernetes.io/hostname": "bad"}
    [problem] = world.events(ProblemFound)
    for message in (problem.message, world.submit(lsr("p", 2, nodeSelector=on_bad)).message):
        assert [word for word in words if word not in message] == []
    assert world.submit(ls("plain", 1, nodeSelector=on_bad)).node == "bad"
    assert world.submit(lsr("other", 2)).node == "good"


def test_a_node_with_a_bad_label_takes_no_pods(world):
    world.add_node(labels={keys.NODE_POLICY: "single"})
    assert f"label {keys.NODE_POLICY} is 'single'" in world.submit(pod("p", 1)).message
    assert world.add_node()["p"].node == "n"


def test_a_bound_pod_with_a_bad_status_still_counts_and_is_reported(world):
    world.add_node().add(holding("theirs", "zero", 16))
    [problem] = world.events(ProblemFound)
    assert (problem.pod.name, keys.RESOURCE_STATUS in problem.message, "'zero'" in problem.message) == (
        "theirs",
        True,
        True,
    )
    assert world.submit(pod("p", 1)).refused


@pytest.mark.parametrize("options", [{"labels": {"key": "v" * LARGEST_FACT}}, {"annotations": {keys.NUMA_SPEC: "{"}}])
def test_a_bound_pod_keeps_its_cpus_whatever_else_is_wrong_with_it(world, options):
    world.add_node().add(holding("theirs", "0-3", 4, **options))
    assert world.submit(lsr("p", 4)).cpus == "4-7"


@pytest.mark.parametrize("resources", [None, {"memory": "lots"}, 7])
def test_a_bound_pod_keeps_its_cpus_whatever_its_charges_say(world, resources):
    status = {"cpuset": "0-3", "numaNodeResources": [{"node": 0, "resources": resources}]}
    world.add_node().add(lsr("theirs", 4, status=status, nodeName="n"))
    assert world.submit(lsr("p", 4)).cpus == "4-7"
    assert len(world.events(ProblemFound)) == (resources is not None)


def test_a_plugin_that_fails_on_one_node_costs_only_that_node(world, monkeypatch):
    monkeypatch.setattr(Taints, "score", lambda self, pod, node: 1 // (node.name != "bad"))
    answer = world.add_node("bad").submit(pod("p", 1))
    assert (answer.reason, "bad: ZeroDivisionError" in answer.message) == ("SchedulerError", True)
    world.add_node("good").wait(1)
    assert world["p"].node == "good"


def test_a_plugin_that_fails_on_one_pod_leaves_no_trace_and_tells_that_pod(world, monkeypatch):
    def on_allocate(self, pod, node, placement):
        return placement if pod.ref.name != "cursed" else 1 / 0

    monkeypatch.setattr(Devices, "on_allocate", on_allocate)
    world.add_node().add(lsr("cursed", 4), lsr("good", 4))
    assert (world["cursed"].reason, world["good"].cpus) == ("SchedulerError", "0-3")
    assert "ZeroDivisionError" in world["cursed"].message
    monkeypatch.undo()
    world.wait(1)
    assert world["cursed"].cpus == "4-7"


def test_secrets_stay_off_the_log(world):
    main = container(cpu=1, env=[{"name": "KEY", "value": "hunter2"}], args=["hunter2"], command=["hunter2"])
    world.add_node().add(pod("p", containers=[main], annotations={"note": "hunter2"}, labels={"app": "shown"}))
    log = b"".join(encode_event(record.event) for record in world.records)
    assert (b"shown" in log, b"hunter2" in log) == (True, False)


@pytest.mark.parametrize("hook", ["awaits", "queueing_hint", "after_first_attempt", "before_attempt"])
def test_a_defect_in_any_other_hook_does_not_stop_the_planner(monkeypatch, hook):
    monkeypatch.setattr(Taints, hook, lambda *_: 1 / 0)
    world = World().add(node("a", taints=[{"key": "t", "effect": "NoSchedule"}]), pod("p", 1)).add(node("a"))
    assert (world["p"].node or world["p"].reason) == ("SchedulerError" if hook == "before_attempt" else "a")


@pytest.mark.parametrize(
    ("hook", "returned", "words"),
    [
        ("pre_filter", Refusal("no"), "pre_filter of taints returned a Refusal, not an Unplaced"),
        ("filter", True, "filter returned True"),
        ("filter", Refusal(None), "must return None or a Refusal of texts"),
        ("score", -5, "score returned -5, which is below zero"),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(monkeypatch, hook, returned, words):
    monkeypatch.setattr(Taints, hook, lambda *_: returned)
    answer = World().submit(node("a"), pod("p", 1))
    assert (answer.reason, words in answer.message) == ("SchedulerError", True)
