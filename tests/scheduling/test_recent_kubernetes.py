"""Pod, node and CSI fields of Kubernetes 1.35 to 1.37, in objects that are written from the types of k8s.io/api."""

import pytest

from tests.support.manifests import container, node, pod
from tests.support.planning import plan
from tests.support.storage import DRIVER, claim_spec, mount, storage, storage_class, volume, volume_claim
from tests.support.world import fact_of

GI = 2**30
INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}
DEFERRED = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}


def running(status, cpu=None, **options):
    return pod("running", cpu, nodeName="n", **options) | {"status": status}


def pod_level(asked, allocated, actual, **status):
    status |= {"allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": actual}}}
    return running(status, resources={"requests": {"cpu": asked}})


@pytest.mark.parametrize(
    ("manifest", "held"),
    [
        (pod_level("2", "10", "10"), 10),
        (pod_level("2", "2", "10"), 10),
        (pod_level("2", "10", "2"), 10),
        (pod_level("10", "2", "2", **DEFERRED), 10),
        (pod_level("64", "4", "2", **INFEASIBLE), 4),
        (running({}, resources={"requests": {"cpu": "3"}}), 3),
        (running({"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "4"}}]} | INFEASIBLE, 64), 4),
    ],
)
def test_a_resized_pod_holds_the_largest_of_spec_and_status_unless_the_spec_is_infeasible(world, manifest, held):
    world.add(node("n"), manifest)
    assert world.submit(pod("too-large", 17 - held)).reason == "Unschedulable"
    assert world.submit(pod("fits", 16 - held)).node == "n"


def test_a_pod_level_shrink_frees_room_when_kubelet_has_carried_it_out(world):
    assert world.add(node("n"), pod_level("2", "2", "10")).submit(pod("p", 14)).node is None
    world.patch("running", resources={"requests": {"cpu": "2"}})
    assert world["p"].node == "n"


def test_pod_level_status_stands_only_for_cpu_memory_and_huge_pages():
    amounts = {"cpu": "4", "hugepages-2Mi": "1Gi", "ephemeral-storage": "9Gi"}
    status = {"allocatedResources": amounts, "resources": {}}
    options = {"more": {"ephemeral-storage": "1Gi"}, "resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "1"}}
    held = fact_of(running(status, **options)).pod.requests
    assert held == {"cpu": 5000, "hugepages-2Mi": GI, "ephemeral-storage": GI}


def claimed(*entries):
    return {"nodeAllocatableResourceClaimStatuses": [{"resourceClaimName": "c"} | each for each in entries]}


FOUR_CPUS = {"mapping": [{"name": "cpu", "quantity": "4"}]}
OVERHEAD = {"containers": ["a", "b"], "overhead": [{"name": "memory", "perPod": "1Gi", "perContainer": "2Gi"}]}


@pytest.mark.parametrize(
    ("manifest", "held"),
    [
        (running(claimed(FOUR_CPUS, FOUR_CPUS), 1), {"cpu": 9000}),
        (running(claimed(FOUR_CPUS | OVERHEAD), 1), {"cpu": 5000, "memory": 5 * GI}),
        (running(claimed({"overhead": [{"name": "cpu", "perContainer": "1"}]}), 1), {"cpu": 1000}),
        (running(claimed({"resources": {"cpu": "4"}}), 1), {"cpu": 5000}),  # as 1.36 writes it
        (running(claimed(FOUR_CPUS), 1, initContainers=[container("init", 3)]), {"cpu": 7000}),
        (running(claimed(FOUR_CPUS), 1, resources={"requests": {"cpu": "6"}}), {"cpu": 6000}),
    ],
)
def test_what_a_pod_has_through_claims_is_added_to_its_containers_requests(manifest, held):
    assert fact_of(manifest).pod.requests == held


def test_cpus_that_are_held_through_a_claim_are_not_given_away(world):
    world.add(node("n"), running(claimed(FOUR_CPUS), 1))
    assert (world.submit(pod("p", 12)).node, world.submit(pod("q", 11)).node) == (None, "n")


@pytest.mark.parametrize(
    ("operator", "own", "taint", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "1000", True),
        ("Gt", "900", "900", False),
        ("Gt", "900", "95", False),
        ("Lt", "900", "95", True),
        ("Lt", "900", "900", False),
        ("Lt", "0", "-1", True),
        ("Gt", "1", str(2**63 - 1), True),
        *(("Gt", "-1", text, False) for text in ("", "high", "007", "+7", "-0", "1_0", "1.5", str(2**63))),
        ("Lt", "many", "1", False),
    ],
)
def test_gt_and_lt_compare_the_taints_value_with_the_tolerations_as_integers(world, operator, own, taint, tolerated):
    world.add(node("n", taints=[{"key": "sla", "value": taint, "effect": "NoSchedule"}]))
    answer = world.submit(pod("p", tolerations=[{"key": "sla", "operator": operator, "value": own}]))
    assert (answer.node, answer.reason) == (("n", None) if tolerated else (None, "Unschedulable"))


def declaring(name, *features):
    manifest = node(name)
    manifest["status"]["declaredFeatures"] = list(features)
    return manifest


def restarting(action):
    rules = [{"action": action, "exitCodes": {"operator": "In", "values": [42]}}]
    return [container("c", restartPolicy="Never", restartPolicyRules=rules)]


def mounting(*options):
    return [container("c", volumeMounts=[{"name": "v", "mountPath": "/v", "bindMountOptions": list(options)}])]


RESTART_ALL = "RestartAllContainersOnContainerExits"


@pytest.mark.parametrize(
    ("spec", "feature"),
    [
        ({"containers": restarting("RestartAllContainers")}, RESTART_ALL),
        ({"initContainers": restarting("RestartAllContainers")}, RESTART_ALL),
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
        ({"containers": mounting("noexec")}, "VolumeBindMountOptions"),
        ({"initContainers": mounting("noexec")}, "VolumeBindMountOptions"),
        ({"ephemeralContainers": mounting("noexec")}, "VolumeBindMountOptions"),
    ],
)
def test_a_pod_waits_for_a_node_that_declares_the_feature_that_it_needs(world, spec, feature):
    answer = world.add(node("a"), declaring("b", "ExtendWebSocketsToKubelet")).submit(pod("p", **spec))
    assert answer.message == f"0/2 nodes fit. 2 nodes: missing declared feature (a: {feature})."
    assert world.add(declaring("b", feature))["p"].node == "b"


@pytest.mark.parametrize(
    "spec",
    [{"containers": restarting("Restart")}, {"hostNetwork": True}, {"hostUsers": False}, {"containers": mounting()}],
)
def test_other_pods_need_no_declared_feature(world, spec):
    assert world.add(node("n")).submit(pod("p", **spec)).node == "n"


def csi_driver(name=DRIVER, *, required=True):
    return storage("CSIDriver", name, spec={"preventPodSchedulingIfMissing": required})


def csi_node(name, *drivers):
    return storage("CSINode", name, spec={"drivers": [{"name": each, "nodeID": name} for each in drivers] or None})


BOUND_CLAIM = [
    volume("v", "fast", csi={"driver": DRIVER, "volumeHandle": "h"}),
    volume_claim("data", claim_spec("fast", volumeName="v"), {"pv.kubernetes.io/bind-completed": "yes"}),
]


def test_a_pod_waits_until_its_csi_driver_has_registered_on_a_node(world):
    world.add(node("a"), node("b"), csi_node("b", "other.example.com"), csi_driver(), *BOUND_CLAIM)
    answer = world.submit(pod("p", volumes=[mount("data")]))
    assert answer.message == f"0/2 nodes fit. 2 nodes: CSI driver not installed (a: {DRIVER})."
    assert world.submit(pod("without-volumes")).node == "a"
    assert world.add(csi_node("b", "other.example.com", DRIVER))["p"].node == "b"


def test_a_volume_is_provisioned_only_where_its_csi_driver_has_registered(world):
    world.add(node("a"), node("b"), csi_node("b", DRIVER), csi_driver(), storage_class("fast"))
    world.add(volume_claim("data", claim_spec("fast")), pod("p", volumes=[mount("data")]))
    annotations = world.objects["PersistentVolumeClaim", "data"]["metadata"]["annotations"]
    assert annotations["volume.kubernetes.io/selected-node"] == "b"


@pytest.mark.parametrize(
    ("driver", "source"),
    [(DRIVER, mount("data")), ("ebs.csi.aws.com", {"name": "v", "awsElasticBlockStore": {"volumeID": "vol-1"}})],
)
def test_a_pod_goes_on_when_its_csi_driver_no_longer_prevents_scheduling(world, driver, source):
    assert world.add(node("n"), csi_driver(driver), *BOUND_CLAIM).submit(pod("p", volumes=[source])).node is None
    assert world.add(csi_driver(driver, required=False))["p"].node == "n"


def test_plan_reads_these_fields_from_files(tmp_path):
    tainted = node("tainted", taints=[{"key": "sla", "value": "950", "effect": "NoSchedule"}])
    cluster = [node("n"), pod_level("2", "10", "10"), declaring("new", RESTART_ALL), tainted, csi_driver()]
    cluster += [csi_node("new", DRIVER), *BOUND_CLAIM]
    tolerant = {"tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}]}
    pods = [
        pod("restarts", containers=restarting("RestartAllContainers")),
        pod("mounts", volumes=[mount("data")]),
        pod("tolerates", nodeSelector={"kubernetes.io/hostname": "tainted"}, **tolerant),
        pod("too-large", 7, nodeSelector={"kubernetes.io/hostname": "n"}),
    ]
    nodes = plan(tmp_path, cluster, pods, "--json").nodes
    assert nodes == {"restarts": "new", "mounts": "new", "tolerates": "tainted", "too-large": None}
