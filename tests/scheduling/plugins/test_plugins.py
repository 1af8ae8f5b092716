import pytest

from tests.support.manifests import container, node, pod
from tests.support.world import World

REQUIRED, PREFERRED = (
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)


def term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def port(number, **fields):
    return [container(ports=[{"containerPort": 80, "hostPort": number, **fields}])]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pod("p", 17), "too little cpu (n: 16 of 16 free; the pod needs 17)"),
        (pod("p", 1, "33Gi"), "too little memory (n: 32Gi of 32Gi free; the pod needs 33Gi)"),
        (pod("p", 16, overhead={"cpu": "250m"}), "the pod needs 16250m"),
        (pod("p", 1, resources={"requests": {"cpu": "20"}}), "the pod needs 20"),
        (pod("p", more={"example.com/fpga": 1}), "too little example.com/fpga"),
        (pod("p", 1, more={"hugepages-2Mi": "4Mi"}), "too little hugepages-2Mi"),
        (pod("p", 1, "1e30"), "too little memory"),
    ],
)
def test_requests_must_fit(world, manifest, message):
    assert message in world.add(node("n")).submit(manifest).message


def test_pods_of_every_scheduler_count_until_they_finish(world):
    world.add(node("n", allocatable={"pods": "1"}), pod("theirs", nodeName="n", schedulerName="default-scheduler"))
    assert "too many pods" in world.submit(pod("p")).message
    world.add(world["theirs"].manifest | {"status": {"phase": "Succeeded"}})
    assert world["p"].node == "n"


def test_usage_survives_a_missing_node(world):
    world.add(node("n"), pod("a", 16))
    world.delete("n", "Node")
    assert world.submit(pod("p", 1)).message == "The cluster has no nodes."
    assert world.add(node("n"))["p"].node is None


def test_pods_of_other_schedulers_are_left_alone(world):
    answer = world.add(node("n")).submit(pod("p", 1, schedulerName="default-scheduler"))
    assert (answer.node, answer.reason) == (None, None)


@pytest.mark.parametrize(
    ("terms", "chosen"),
    [
        ([term("disk", "In", "ssd", "nvme")], "b"),
        ([term("disk", "NotIn", "hdd", "ssd")], "c"),
        ([term("cores", "Exists")], "b"),
        ([term("disk", "DoesNotExist")], "c"),
        ([term("cores", "Gt", "8")], "c"),
        ([term("cores", "Lt", "9")], "b"),
        ([term("disk", "Gt", "1")], None),
        ([term("disk", "In", "tape"), term("disk", "In", "ssd")], "b"),
        ([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["c"]}]}], "c"),
        ([{}], None),
    ],
)
def test_required_node_affinity(world, terms, chosen):
    world.add(node("a", {"disk": "hdd"}), node("b", {"disk": "ssd", "cores": "8"}), node("c", {"cores": "64"}))
    assert world.submit(pod("p", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})).node == chosen


def test_a_node_selector_waits_for_its_label(world):
    assert "it lacks the label disk=ssd" in world.add(node("n")).submit(pod("p", nodeSelector={"disk": "ssd"})).message
    assert world.add(node("n", {"disk": "ssd"}))["p"].node == "n"


def test_even_a_light_preference_outweighs_emptiness(world):
    world.add(node("a"), node("b", {"disk": "ssd"}), pod("load", 14, nodeName="b"))
    preferences = [
        {"weight": 1, "preference": term("disk", "In", "ssd")},
        {"weight": 100, "preference": term("x", "Exists")},
    ]
    assert world.submit(pod("p", 1, affinity={"nodeAffinity": {PREFERRED: preferences}})).node == "b"


@pytest.mark.parametrize(
    ("toleration", "placed"),
    [
        ({"key": "gpu", "value": "yes"}, True),
        ({"key": "gpu", "value": "no"}, False),
        ({"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}, True),
        ({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"operator": "Exists"}, True),
    ],
)
def test_taints(world, toleration, placed):
    world.add(node("n", taints=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]))
    answer = world.submit(pod("p", tolerations=[toleration]))
    assert (answer.node == "n", "untolerated taint (n: gpu=yes:NoSchedule)" in answer.message) == (placed, not placed)


def test_prefer_no_schedule_is_a_last_resort(world):
    world.add(node("a", taints=[{"key": "spot", "effect": "PreferNoSchedule"}]), node("b"))
    assert [world.submit(pod(f"p{i}", 8)).node for i in range(3)] == ["b", "b", "a"]


def test_cordon(world):
    world.add(node("n", unschedulable=True))
    assert "cordoned" in world.submit(pod("p")).message
    assert world.submit(
        pod("agent", tolerations=[{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}])
    ).node
    assert world.add(node("n"))["p"].node == "n"


@pytest.mark.parametrize(
    ("first", "second", "placed"),
    [
        (port(80), port(80), False),
        (port(80), port(81), True),
        (port(80), port(80, protocol="UDP"), True),
        (port(80), port(80, hostIP="192.0.2.1"), False),
        (port(80, hostIP="192.0.2.2"), port(80, hostIP="192.0.2.1"), True),
    ],
)
def test_host_ports(world, first, second, placed):
    world.add(node("n"), pod("a", containers=first))
    assert (world.submit(pod("b", containers=second)).node == "n") == placed


def test_a_gated_pod_is_not_touched_until_its_gates_are_lifted(world):
    answer = world.add(node("n")).submit(pod("p", schedulingGates=[{"name": "example.com/wait"}]))
    assert (answer.node, answer.reason) == (None, None)
    answer.manifest["spec"]["schedulingGates"] = []
    assert world.submit(answer.manifest).node == "n"


@pytest.mark.parametrize(("strategy", "nodes"), [("LeastAllocated", "abab"), ("MostAllocated", "aaaa")])
@pytest.mark.parametrize("cpu", [1, None])
def test_plain_pods_spread_or_pack(strategy, nodes, cpu):
    world = World(node_strategy=strategy).add(node("b"), node("a"))
    assert "".join(world.submit(pod(f"p{i}", cpu)).node for i in range(4)) == nodes


def test_the_anti_affinity_of_a_running_pod_is_honoured(world):
    rule = {
        "podAntiAffinity": {REQUIRED: [{"topologyKey": "rack", "labelSelector": {"matchLabels": {"app": "noisy"}}}]}
    }
    world.add(node("a", {"rack": "1"}), node("b", {"rack": "1"}), pod("quiet", 16, nodeName="a", affinity=rule))
    on_b = {"kubernetes.io/hostname": "b"}
    assert (
        "keeps pods with app=noisy out of its rack"
        in world.submit(pod("p", labels={"app": "noisy"}, nodeSelector=on_b)).message
    )
    assert world.submit(pod("elsewhere", labels={"app": "noisy"}, namespace="other")).node
    world.delete("quiet")
    assert world["p"].node == "b"
