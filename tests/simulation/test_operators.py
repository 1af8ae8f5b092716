"""The pods and PodGroups of operators' jobs, against what each operator's source makes of such a manifest."""

from collections import Counter

import pytest

from moorage._simulation import operators
from moorage._simulation.manifests import Manifest
from moorage._simulation.operators.making import Setup
from moorage.model._errors import MoorageError
from tests.support.manifests import node, pod
from tests.support.planning import machine, plan

GPU = "nvidia.com/gpu"
VOLCANO = "moorage", "volcano"
GROUP_NAME, GROUP_LABEL = "scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group"


def template(cpu=1, gpus=0, name="main", **spec):
    resources = {"requests": {"cpu": cpu}, "limits": {GPU: gpus} if gpus else {}}
    return {"spec": {"containers": [{"name": name, "image": "x", "resources": resources}], **spec}}


def job(api, kind, spec, **meta):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": "j", "namespace": "default", **meta}, "spec": spec}


def pytorch(workers=2, gpus=1, **more):
    roles = {"Master": {"template": template(2)}, "Worker": {"replicas": workers, "template": template(1, gpus)}}
    return job("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": roles, **more})


def mpi(**more):
    roles = {"Launcher": {"template": template(priorityClassName="high")}}
    roles |= {"Worker": {"replicas": 2, "template": template(4, schedulerName="other")}}
    return job("kubeflow.org/v2beta1", "MPIJob", {"mpiReplicaSpecs": roles}, **more)


def ray(**more):
    workers = {"groupName": "gpu", "replicas": 9, "minReplicas": 1, "maxReplicas": 2, "numOfHosts": 2}
    groups = [
        workers | {"template": template(1, 8)},
        {"groupName": "off", "replicas": 5, "suspend": True, "template": template()},
    ]
    return {"headGroupSpec": {"template": template(2)}, "workerGroupSpecs": groups, **more}


def spark(**more):
    executor = {
        "instances": 2,
        "cores": 4,
        "coreRequest": "3500m",
        "memory": "10g",
        "gpu": {"name": GPU, "quantity": 1},
    }
    spec = {"type": "Scala", "driver": {"memory": "512m"}, "executor": executor}
    return job("sparkoperator.k8s.io/v1beta2", "SparkApplication", spec | more)


def replicated(name, of, replicas=1, labels=None, **spec):
    return {
        "name": name,
        "replicas": replicas,
        "template": {"metadata": {"labels": labels or {}}, "spec": {"template": of, **spec}},
    }


def runtime(*jobs, **spec):
    spec |= {"template": {"spec": {"replicatedJobs": list(jobs)}}}
    return job("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", spec, name="r")


def train(**spec):
    return job("trainer.kubeflow.org/v1alpha1", "TrainJob", {"runtimeRef": {"name": "r"}, **spec})


def lws(annotations=None, **group):
    group = {"size": 3, "leaderTemplate": template(2), "workerTemplate": template(1, 8)} | group
    return job(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        {"replicas": 2, "leaderWorkerTemplate": group},
        annotations=annotations,
    )


TRAINER = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}


def made(body, names=("moorage",), beside=()):
    """The pods by name, and the specs of the PodGroups by API group and name."""
    body["metadata"]["uid"] = "u"
    found = list(operators.made_from(Manifest(body, "f"), Setup(names, [Manifest(each, "f") for each in beside])))
    groups = {(each.group.split(".")[1], each.name): each.body["spec"] for each in found if each.kind == "PodGroup"}
    return {each.name: each.body for each in found if each.kind == "Pod"}, groups


def of_each(pods, *path):
    for step in path:
        pods = {name: each[step] if isinstance(step, int) else each and each.get(step) for name, each in pods.items()}
    return list(pods.values())


def resources(pods):
    return of_each(pods, "spec", "containers", 0, "resources")


def test_a_pytorch_job_is_one_gang_of_all_its_replicas():
    pods, groups = made(pytorch())
    assert (list(pods), groups) == (["j-master-0", "j-worker-0", "j-worker-1"], {("x-k8s", "j"): {"minMember": 3}})
    assert (
        of_each(pods, "metadata", "labels", GROUP_LABEL) + of_each(pods, "spec", "schedulerName")
        == ["j"] * 3 + ["moorage"] * 3
    )

    policy = {"schedulingPolicy": {"minAvailable": 2, "queue": "q", "priorityClass": "high"}}
    pods, groups = made(pytorch(runPolicy=policy), VOLCANO)
    least = {"minMember": 2, "minResources": {"cpu": "3", GPU: "1"}}
    assert groups == {("volcano", "j"): least | {"queue": "q", "priorityClassName": "high"}}
    assert of_each(pods, "metadata", "annotations", "volcano.sh/task-spec") == ["master", "worker", "worker"]
    assert made(pytorch(runPolicy={"suspend": True})) == ({}, {})


def test_the_mpi_operator_counts_the_launcher_and_overwrites_the_scheduler():
    pods, groups = made(mpi(annotations={"scheduling.volcano.sh/queue-name": "q"}), VOLCANO)
    assert groups == {
        ("volcano", "j"): {"minMember": 3, "minResources": {"cpu": "9"}, "queue": "q", "priorityClassName": "high"}
    }
    assert (list(pods), of_each(pods, "spec", "schedulerName")) == (
        ["j-launcher-0", "j-worker-0", "j-worker-1"],
        ["volcano"] * 3,
    )


def test_a_ray_cluster_has_its_replicas_within_their_bounds_for_each_host():
    cluster = job(
        "ray.io/v1", "RayCluster", ray(), labels={"volcano.sh/queue-name": "q", "ray.io/gang-scheduling-enabled": ""}
    )
    pods, groups = made(cluster, VOLCANO)
    assert list(pods) == ["j-head", *(f"j-gpu-worker-{n}" for n in range(4))]
    assert groups == {("volcano", "ray-j-pg"): {"minMember": 5, "minResources": {"cpu": "6", GPU: "32"}, "queue": "q"}}
    assert made(cluster, ["scheduler-plugins-scheduler"])[1] == {("x-k8s", "j"): {"minMember": 5}}
    pods, groups = made(cluster)
    assert (groups, of_each(pods, "spec", "schedulerName")) == ({}, [None] * 5)


def test_a_ray_job_adds_its_submitter_to_the_resources_and_not_to_the_minimum():
    pods, groups = made(job("ray.io/v1", "RayJob", {"rayClusterSpec": ray(enableInTreeAutoscaling=True)}), VOLCANO)
    least = {"minMember": 3, "minResources": {"cpu": "4500m", "memory": "200Mi", GPU: "16"}}
    assert (groups, len(pods)) == ({("volcano", "ray-j-pg"): least | {"queue": "default"}}, 6)
    assert pods["j-submitter"]["metadata"]["annotations"][GROUP_NAME] == "ray-j-pg"
    assert [each["name"] for each in pods["j-head"]["spec"]["containers"]] == ["main", "autoscaler"]
    pods, _ = made(job("ray.io/v1", "RayJob", {"rayClusterSpec": ray(), "submissionMode": "SidecarMode"}))
    assert (len(pods), len(pods["j-head"]["spec"]["containers"])) == (5, 2)


def test_spark_pods_have_their_memory_overhead():
    pods, groups = made(spark(batchScheduler="volcano", batchSchedulerOptions={"queue": "q"}))
    executor = {"requests": {"cpu": "3500m", "memory": "11264Mi"}, "limits": {"memory": "11264Mi", GPU: 1}}
    driver = {"requests": {"cpu": 1, "memory": "896Mi"}, "limits": {"memory": "896Mi"}}
    assert (list(pods), resources(pods)) == (["j-driver", "j-exec-1", "j-exec-2"], [driver, executor, executor])
    assert [(key, each["minMember"], each["queue"]) for key, each in groups.items()] == [
        (("volcano", "spark-j-pg"), 1, "q")
    ]

    dynamic = {"enabled": True, "minExecutors": 3}
    pods, groups = made(
        spark(type="Python", sparkConf={"spark.executor.pyspark.memory": "100"}, dynamicAllocation=dynamic)
    )
    assert ([each["limits"]["memory"] for each in resources(pods)], groups) == (["896Mi", *["14436Mi"] * 3], {})


def test_a_train_job_sizes_and_patches_its_runtime():
    torch = runtime(
        replicated("node", template(name="node"), labels=TRAINER), podGroupPolicy={"volcano": {}}, mlPolicy={}
    )
    patch = {"template": {"spec": {"replicatedJobs": [replicated("node", {"spec": {"nodeSelector": {"a": "b"}}})]}}}
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {GPU: 8}}}
    pods, groups = made(train(trainer=trainer, runtimePatches=[{"trainingRuntimeSpec": patch}]), beside=[torch])
    assert groups == {("volcano", "j"): {"minMember": 3, "minResources": {"cpu": "3", GPU: "24"}, "queue": "default"}}
    assert (list(pods), of_each(pods, "spec", "nodeSelector")) == (
        [f"j-node-0-{n}" for n in range(3)],
        [{"a": "b"}] * 3,
    )

    jobs = replicated("launcher", template(name="node"), labels=TRAINER), replicated("node", template(name="node"))
    pods, groups = made(train(trainer=trainer), beside=[runtime(*jobs, mlPolicy={"mpi": {"runLauncherAsNode": True}})])
    assert (list(pods), groups) == (["j-launcher-0-0", "j-node-0-0", "j-node-0-1"], {})
    assert [each["limits"] for each in resources(pods)] == [{GPU: 8}] * 3


def test_a_leader_worker_set_has_a_gang_for_each_replica():
    pods, groups = made(lws(subGroupPolicy={"subGroupSize": 2}))
    group = {"minMember": 3, "minResources": {"cpu": "4", GPU: "16"}, "queue": "default"}
    assert (list(pods), groups) == (
        ["j-0", "j-0-1", "j-0-2", "j-1", "j-1-1", "j-1-2"],
        {("volcano", f"j-{n}"): group for n in range(2)},
    )
    assert of_each(pods, "metadata", "annotations", GROUP_NAME) == ["j-0"] * 3 + ["j-1"] * 3
    assert of_each(pods, "metadata", "labels", "leaderworkerset.sigs.k8s.io/subgroup-index") == ["0"] * 6


def racks(count):
    return [node(f"n{r}-{n}", {"rack": f"r{r}"}, allocatable={GPU: "8"}) for r in range(count) for n in range(3)]


def job_set(**meta):
    jobs = [replicated("w", template(1, 4), 2, parallelism=5, completions=3)]
    return job("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs}, **meta)


@pytest.mark.parametrize(
    "exclusive",
    [
        job_set(annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}),
        lws({"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}, workerTemplate=template(1, 4)),
    ],
)
def test_exclusive_placement_gives_each_job_or_group_a_rack_of_its_own(tmp_path, exclusive):
    def per_rack(count):
        nodes = plan(tmp_path, racks(count), [exclusive], "--json", "--any-scheduler").nodes.values()
        return sorted(Counter(each and each[:2] for each in nodes).items(), key=str)

    assert (per_rack(2), per_rack(1)) == ([("n0", 3), ("n1", 3)], [("n0", 3), (None, 3)])


def test_a_volcano_cron_job_is_planned_as_one_run(tmp_path):
    spec = {"schedulerName": "moorage", "tasks": [{"name": "w", "replicas": 4, "template": template(1, 8)}]}
    cron = job("batch.volcano.sh/v1alpha1", "CronJob", {"schedule": "@daily", "jobTemplate": {"spec": spec}})
    assert plan(tmp_path, racks(1), [cron], "--json").nodes == {f"j-w-{n}": None for n in range(4)}
    assert plan(tmp_path, racks(2), [cron]).status == 0


def test_a_pytorch_job_of_800_gpus_does_not_fit_and_is_told_in_a_few_lines(tmp_path):
    outcome = plan(tmp_path, racks(1), [pytorch(100, 8)])
    assert (outcome.status, outcome.output.count("\n") < 30) == (3, True)
    assert "101 pods: 101 would stay Pending" in outcome.output
    assert plan(tmp_path, racks(1), [pytorch(3, 8)]).status == 0


def test_equal_pods_of_different_objects_are_reported_once(tmp_path):
    output = plan(tmp_path, racks(1), [pod(f"p{n}", 1000) for n in range(50)] + [pod("other", 2000)]).output
    assert "default/p0, default/p1, default/p2 and 47 more would stay Pending" in output
    assert (output.count("would stay Pending"), output.count("\n") < 40) == (3, True)


def test_a_kind_that_may_make_pods_keeps_the_plan_from_fitting(tmp_path):
    harmless = [
        job("v1", "Service", {}),
        job("networking.k8s.io/v1", "Ingress", {}),
        job("monitoring.coreos.com/v1", "PodMonitor", {}),
    ]
    assert plan(tmp_path, racks(1), [pod("p"), *harmless]).status == 0
    manifests = [pod("p"), job("kubeflow.org/v1", "TFJob", {}), job("monitoring.coreos.com/v1", "Prometheus", {})]
    outcome = plan(tmp_path, racks(1), manifests, "--json")
    assert (outcome.status, outcome.forecast["fits"], outcome.forecast["unplanned"]) == (
        3,
        False,
        ["TFJob j", "Prometheus j"],
    )
    assert "TFJob j, Prometheus j may make pods" in plan(tmp_path, racks(1), manifests).output
    assert plan(tmp_path, racks(1), manifests, "--skip=TFJob", "--skip=Prometheus").status == 0


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (pytorch("two"), "pytorchReplicaSpecs[...].replicas"),
        (pytorch(10**9), "pytorchReplicaSpecs[...].replicas"),
        (job("ray.io/v1", "RayJob", {}), "spec.rayClusterSpec"),
        (spark(driver={"memory": "1Gi"}), "spec.driver.memory"),
        (spark(memoryOverheadFactor="a lot"), "spec.memoryOverheadFactor"),
        (spark(sparkConf={"spark.executor.instances": "99"}), "spark.executor.instances"),
        (train(), "spec.runtimeRef names the ClusterTrainingRuntime r"),
        (train(podTemplateOverrides=[{}]), "spec.podTemplateOverrides"),
        (lws(size=0), "leaderWorkerTemplate.size"),
    ],
)
def test_a_job_that_cannot_be_expanded_is_refused_with_the_fields_name(body, named):
    with pytest.raises(MoorageError) as refusal:
        made(body)
    assert named in str(refusal.value)


@pytest.mark.parametrize("kind", ["JobSet", "LeaderWorkerSet"])
def test_the_volume_claims_that_an_operator_makes_are_planned(tmp_path, kind):
    spec = {
        "storageClassName": "missing",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Ti"}},
    }
    claims, mounting = [{"metadata": {"name": "data"}, "spec": spec}], template(schedulerName="moorage")
    mounting["spec"]["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    if kind == "JobSet":
        jobs = [{"name": "w", "template": {"spec": {"template": mounting}}}]
        made = job(
            "jobset.x-k8s.io/v1alpha2", kind, {"replicatedJobs": jobs, "volumeClaimPolicies": [{"templates": claims}]}
        )
    else:
        group = {"workerTemplate": mounting, "volumeClaimTemplates": claims}
        made = job("leaderworkerset.x-k8s.io/v1", kind, {"leaderWorkerTemplate": group})
    outcome = plan(tmp_path, machine(), [made])
    assert (outcome.status, "data-j" in outcome.output) == (3, True)
