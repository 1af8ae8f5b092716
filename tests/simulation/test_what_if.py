"""`moorage plan` with --drain, --add-nodes and --how-many."""

import pytest

from tests.support import claims
from tests.support.manifests import node, owned_by, pod
from tests.support.planning import machine, moorage, plan, saved
from tests.support.queues import GPU, gang, gpu_node, queue


def what_if(tmp_path, cluster, *flags):
    return moorage("plan", "--cluster", saved(tmp_path / "cluster.yaml", cluster), *flags)


def on(name, where, cpu, kind="ReplicaSet", **options):
    manifest = pod(name, cpu, nodeName=where, **options)
    return owned_by(kind, manifest) if kind else manifest


def test_a_drain_moves_what_has_a_controller_and_room_and_names_the_rest(tmp_path):
    pods = on("moves", "a", 6), on("too-large", "a", 9), on("bare", "a", 0, None), on("daemon", "a", 1, "DaemonSet")
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b", "namespace": "default"},
    }
    cluster = [node("a"), node("b"), *pods, on("busy", "b", 8), budget | {"spec": {"selector": {}}}]
    outcome = what_if(tmp_path, cluster, "--drain=a", "--json")
    assert {name: each["fate"] for name, each in outcome.pods.items()} == {
        "bare": "gone",
        "moves": "placed",
        "too-large": "pending",
    }
    assert (outcome.status, outcome.nodes["moves"], outcome.forecast["limit"]) == (
        3,
        "b",
        "too little cpu, on 1 of 2 nodes",
    )
    text = " ".join(what_if(tmp_path, cluster, "--drain=a").output.split())
    assert "default/bare would be evicted, and no controller would make another" in text
    assert "The PodDisruptionBudget default/b allows 0 of the 3 evictions now" in text


def test_a_drained_pod_keeps_its_node_selector_and_may_preempt(tmp_path):
    cluster = [node("a", {"k": "v"}), node("b"), node("c", {"k": "v"}), on("low", "c", 16)]
    outcome = what_if(tmp_path, [*cluster, on("p", "a", 8, priority=9, nodeSelector={"k": "v"})], "--drain=a", "--json")
    assert (outcome.nodes, [each["pod"] for each in outcome.forecast["evictions"]]) == ({"p": "c"}, ["default/low"])


def test_added_nodes_have_the_zones_devices_and_daemons_of_their_model(tmp_path):
    waiting = [each for n in range(4) for each in claims.with_claim(pod(f"p{n}", 15), gpu=claims.option(8))]
    cluster = [
        claims.device_class(),
        *machine("n", claims.EIGHT_GPUS),
        on("daemon", "n", 1, "DaemonSet"),
        *waiting,
        pod("whole", 16),
    ]
    forecast = what_if(tmp_path, cluster, "--add-nodes=2", "--like=n", "--json").forecast
    assert {each["pod"]: each["placement"]["node"] for each in forecast["started"]} == {
        "default/p1": "n-new-1",
        "default/p2": "n-new-2",
    }
    assert (forecast["still_waiting"], forecast["limit"]) == (2, "too little cpu, on 3 of 3 nodes")


def test_how_many_names_the_resource_that_runs_out(tmp_path):
    cluster = [gpu_node("a"), gpu_node("b"), *map(node, "cde")]
    outcome = plan(tmp_path, cluster, [pod("p", 1, more={GPU: 3})], "--how-many", "--json")
    assert outcome.forecast["copies"] == {"count": 4, "without_evictions": 4, "is_all": True}
    assert outcome.forecast["limit"] == "too little nvidia.com/gpu, on 5 of 5 nodes"


def test_how_many_counts_whole_gangs_up_to_a_queues_limit(tmp_path):
    outcome = plan(
        tmp_path, [*map(gpu_node, "abcd"), queue("a", limit=20)], gang("g", "a", 2, gpus=4), "--how-many", "--json"
    )
    assert (outcome.forecast["copies"]["count"], "limit of 20" in outcome.forecast["limit"]) == (2, True)


def test_how_many_gives_each_copy_its_own_claims_and_tells_evictions_apart(tmp_path):
    cluster = [claims.device_class(), node("n"), claims.pool("n", claims.gpus(3)), on("low", "n", 8, priority=-1)]
    forecast = plan(tmp_path, cluster, claims.with_claim(pod("p", 4)), "--how-many", "--json").forecast
    assert (forecast["copies"]["count"], forecast["copies"]["without_evictions"], len(forecast["evictions"])) == (
        3,
        2,
        1,
    )


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--drain=nope"], "the cluster has no node 'nope'"),
        (["--add-nodes=2", "--like=nope"], "the cluster has no node 'nope'"),
        (["--add-nodes=2"], "go together"),
        (["--how-many"], "give manifests with -f"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(tmp_path, flags, fault):
    outcome = what_if(tmp_path, [node("n")], *flags)
    assert (outcome.status in (1, 2), fault in outcome.output) == (True, True)


def test_the_limit_is_that_of_the_nodes_which_could_hold_the_pod(tmp_path):
    cluster = [*map(gpu_node, "ab"), *map(node, "cde")]
    job = saved(tmp_path / "job.yaml", [pod("job", memory="12Gi", more={GPU: "1"})])
    assert "too little memory" in what_if(tmp_path, cluster, "--how-many", "-f", job, "--json").forecast["limit"]
    running = [*cluster, pod("job", memory="12Gi", more={GPU: "1"}, nodeName="a")]
    assert "nothing to count" in what_if(tmp_path, running, "--how-many", "-f", job).output


def test_a_drained_member_of_a_gang_keeps_the_tolerations_that_the_dump_has(tmp_path):
    taints, tolerations = [{"key": "gpu", "effect": "NoSchedule"}], [{"key": "gpu", "operator": "Exists"}]
    member = on("m", "a", 4, "Job", tolerations=tolerations, **claims.in_gang("g"))
    cluster = [node("a", taints=taints), node("b", taints=taints), claims.pod_group("g", 1), member]
    assert what_if(tmp_path, cluster, "--drain=a", "--json").nodes == {"m": "b"}
