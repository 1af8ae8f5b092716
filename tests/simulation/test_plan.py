"""`moorage plan` offline: from files, through Kubernetes' part and the real planner, to what is printed."""

import pytest

from moorage.lab.devices import GPUS
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, in_gang, pod_group, template, using
from tests.support.manifests import SNN, container, holding, lsr, node, pod
from tests.support.planning import machine, plan, priority_class, workload
from tests.support.storage import NO_PROVISIONER, claim_spec, ephemeral, local_volume, storage_class

HOSTNAME = "kubernetes.io/hostname"


@pytest.fixture
def planned(tmp_path):
    return lambda cluster, *manifests, flags=(): plan(tmp_path, cluster, manifests, "--json", *flags)


def limited(name, **limits):
    return pod(name, policy=SNN, containers=[{"name": "main", "resources": {"limits": limits}}])


def test_replicas_take_room_from_each_other_and_the_rest_is_told_what_would_fit(tmp_path):
    manifests = [workload("Deployment", limited("web", cpu=5, memory=2e9), replicas=3)]
    outcome = plan(tmp_path, machine(), manifests, "--json")
    cpus = [each.get("placement", {}).get("allocation", {}).get("cpus") for each in outcome.pods.values()]
    assert (outcome.status, outcome.forecast["fits"], cpus) == (3, False, ["0-4", "8-12", None])
    assert outcome.pods["web-2"]["remedies"][0]["changes"] == ["request 3 cpu instead of 5"]
    shown = " ".join(plan(tmp_path, machine(), manifests).output.split())
    assert "default/web-1 n zone 1, CPUs 8-12 default/web-2 would stay Pending" in shown
    assert shown.endswith("3 pods: 2 would be placed, 1 would stay Pending")


def test_a_gang_with_claim_templates_gets_all_its_devices_or_none(planned):
    cluster = [*machine("n", ONE_GPU_PER_ZONE), device_class()]

    def job(size):
        member = lsr("job", 2, SNN, **in_gang("g"), **using(templates=["gpu"]))
        return (
            workload("Job", member, "batch/v1", parallelism=9, completions=size),
            template("gpu"),
            pod_group("g", size),
        )

    given = [each["placement"]["devices"][0]["device"] for each in planned(cluster, *job(2)).pods.values()]
    assert sorted(given) == [f"{GPUS}/n/gpu-0", f"{GPUS}/n/gpu-1"]
    too_many = planned(cluster, *job(3))
    assert set(too_many.nodes.values()) == {None}
    assert too_many.pods["job-0"]["remedies"][0]["changes"] == ["lower the gang's minimum from 3 to 2"]


def test_a_volcano_job_is_a_gang(planned):
    def job(workers):
        tasks = [{"name": "w", "replicas": workers, "template": {"spec": {"containers": [container(cpu=6)]}}}]
        spec = {"schedulerName": "moorage", "tasks": tasks}
        return {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}

    assert planned(machine(), job(2)).nodes == {"j-w-0": "n", "j-w-1": "n"}
    assert set(planned(machine(), job(3)).nodes.values()) == {None}


def test_a_stateful_set_follows_its_volumes_and_leaves_the_pods_that_exist(planned):
    cluster = [*map(node, "abc"), pod("db-0", nodeName="a"), storage_class("local", NO_PROVISIONER)]
    cluster.append(local_volume("disk", "local", "c"))
    claims = [{"metadata": {"name": "data"}, "spec": claim_spec("local")}]
    outcome = planned(cluster, workload("StatefulSet", pod("db"), replicas=3, volumeClaimTemplates=claims))
    assert [each["fate"] for each in outcome.pods.values()] == ["exists", "placed", "pending"]
    assert outcome.pods["db-1"]["placement"]["volumes"] == [{"claim": "default/data-db-1", "volume": "disk"}]
    assert outcome.pods["db-2"]["refusals"][0]["reason"] == "no volume is available"


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
def test_a_volume_of_the_default_class_is_provisioned(planned, mode):
    default = storage_class("standard", mode=mode)
    default["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    scratch = pod("p", volumes=[ephemeral("scratch", claim_spec(None))])
    assert planned([node("n"), default], scratch).nodes == {"p": "n"}
    without = planned([node("n")], scratch)
    assert "no default is known" in without.forecast["notes"][0]
    assert without.pods["p"]["condition"]["reason"] == "WaitingForClaim"


def test_a_priority_class_preempts_unless_the_configuration_forbids_it(planned, tmp_path):
    cluster = [*machine(), holding("a", "0-4", 5), holding("b", "8-12", 5, priority=99)]
    manifests = lsr("p", 4, SNN, priorityClassName="high"), priority_class("high", 10)
    outcome = planned(cluster, *manifests)
    assert (outcome.status, outcome.nodes) == (0, {"p": "n"})
    assert outcome.forecast["evictions"] == [{"pod": "default/a", "node": "n", "preemptor": "default/p"}]
    (config := tmp_path / "config.yaml").write_text("preemption: false")
    assert planned(cluster, *manifests, flags=["--config", config]).status == 3


def test_match_label_keys_keep_one_revision_apart_but_not_two(planned):
    term = {"topologyKey": HOSTNAME, "labelSelector": {}, "matchLabelKeys": ["pod-template-hash"]}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    new = workload("Deployment", pod("web", affinity=apart), replicas=2)
    old = pod("old", nodeName="n", labels={"pod-template-hash": "earlier"})
    assert planned([node("n"), old], new).nodes == {"web-0": "n", "web-1": None}


def test_admission_adds_what_the_pod_does_not_say(planned):
    limits = {"limits": [{"type": "Container", "default": {"cpu": 2}, "defaultRequest": {"memory": "1Gi"}}]}
    limit_range = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": limits}
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}}
    runtime |= {"overhead": {"podFixed": {"cpu": 0.25}}, "scheduling": {"nodeSelector": {HOSTNAME: "b"}}}
    outcome = planned([node("a"), node("b")], pod("p", runtimeClassName="vm"), limit_range, runtime)
    assert (outcome.nodes, outcome.pods["p"]["requests"]) == ({"p": "b"}, {"cpu": 2250, "memory": 2**30})


def test_a_pod_on_the_host_s_network_takes_its_container_ports(planned):
    server = pod("s", hostNetwork=True, containers=[container(ports=[{"containerPort": 80}])])
    assert planned([node("n")], workload("ReplicaSet", server, replicas=2)).nodes == {"s-0": "n", "s-1": None}


def test_a_daemon_set_covers_the_nodes_that_it_tolerates_and_new_ones(planned):
    cluster = [node("a", unschedulable=True), node("b", taints=[{"key": "gpu", "effect": "NoSchedule"}])]
    assert planned(cluster, workload("DaemonSet", pod("d")), node("c")).nodes == {"d-a": "a", "d-c": "c"}


def test_waiting_pods_go_first(planned):
    assert planned([node("n"), pod("earlier", 10)], pod("p", 10)).nodes == {"p": None}


def test_pods_of_another_scheduler_are_planned_only_when_asked(planned):
    foreign = pod("p", schedulerName="default-scheduler")
    assert planned([node("n")], foreign) == (
        1,
        "moorage: no pod has the schedulerName moorage; --any-scheduler plans them as if they had\n",
    )
    assert planned([node("n")], foreign, pod("q")).pods["p"]["fate"] == "other-scheduler"
    assert planned([node("n")], foreign, flags=["--any-scheduler"]).nodes == {"p": "n"}


def test_what_users_wrote_stays_text(tmp_path):
    hostile = "[/bold]\x1b[2J"
    manifests = [pod("p", nodeSelector={hostile: hostile}), pod("q"), pod("r", more={hostile: 1})]
    output = plan(tmp_path, [node(hostile)], manifests).output
    assert "\x1b" not in output
    assert output.count(r"[/bold]\x1b[2J") >= 6


def test_all_of_a_gang_is_placed_whose_bindings_go_out_in_batches(tmp_path):
    members = [pod(f"m{number}", "1m", **in_gang("g")) for number in range(400)]
    outcome = plan(tmp_path, [node("n", allocatable={"pods": "400"})], [pod_group("g", 400), *members], "--json")
    assert (outcome.status, sum("placement" in each for each in outcome.pods.values())) == (0, 400)
