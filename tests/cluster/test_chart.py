"""The chart on a real API server, with three NATS servers that run its configuration."""

import asyncio
import json
import re

import aiohttp
import pytest
import yaml

from deploy.k8s.render import CHART
from moorage.bus.access import Access
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.events.nodes import HardwareReported, PinningReported
from moorage.kube.errors import StatusError
from moorage.kube.manifests import CRDS
from moorage.lab import apis, hardware, programs, shaped
from moorage.lab.control_plane import ALL_OF_DRA, CONTROLLERS, ControlPlane
from moorage.lab.processes import LOOPBACK, Process, free_ports
from moorage.model.gangs import GroupApi
from tests.support import admission, logins, storage
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, given, in_gang, pod_group, with_claim
from tests.support.cluster import Cluster, collection_of
from tests.support.installation import APPS, NAMESPACE, Installation, Pods
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.telemetry import Probe
from tests.support.waiting import eventually

VALUES = {"config": {"pools": {"names": ["gpu"]}}}
SERVICES = ("watcher", "planner", "planner-gpu", "allocator", "binder", "registrar", "auditor", "enforcer")
GPU = {"moorage.io/pool": "gpu"}
SLOS = "/apis/slo.koordinator.sh/v1alpha1/nodeslos"
CRITICAL = ["system-cluster-critical", "system-node-critical"]
CRITICAL_PODS_NEED_A_QUOTA = yaml.safe_load(f"""
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{{scopeName: PriorityClass, operator: In, values: {CRITICAL}}}]
""")


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """On a control plane of its own, which has someone else's NodeSLO API and warns of pods that are not restricted.

    Like GKE's, it admits a critical pod only under a quota.
    """
    folder = tmp_path_factory.mktemp("chart")
    (limits := folder / "admission.json").write_text(json.dumps(CRITICAL_PODS_NEED_A_QUOTA))
    flags = *ALL_OF_DRA, f"--admission-control-config-file={limits}"
    installation = Installation(ControlPlane(programs.kubernetes(), folder), folder)

    async def install():
        await installation.plane.start((*CONTROLLERS, "resourcequota-controller"), flags)
        async with installation.plane.client() as client:
            await apis.install(client, "slo.koordinator.sh", "NodeSLO", "nodeslos", ("v1alpha1",))
            await apis.install_pod_groups(client, GroupApi.VOLCANO)
            metadata = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/warn": "restricted"}}
            await client.request("POST", "/api/v1/namespaces", {"metadata": metadata})
        installation.warnings = await installation.install(**VALUES)

    try:
        asyncio.run(install())
        yield installation
    finally:
        installation.plane.stop()


@pytest.fixture(scope="module")
def pods(installation, nats_program, tmp_path_factory):
    pods = Pods(installation, tmp_path_factory.mktemp("pods"))
    try:
        asyncio.run(pods.start_nats(nats_program))
        asyncio.run(pods.prepare(*SERVICES))
        yield pods
    finally:
        pods.stop()


@pytest.fixture
async def cluster(installation, pods, tmp_path):
    async with installation.plane.client() as client:
        yield (cluster := Cluster(installation.plane, client, pods, tmp_path))
        for process in cluster.processes:
            process.stop(grace_seconds=0)
            print(f"--- {process.name}\n{process.log.read_text()}")


async def test_only_the_enforcer_is_privileged_and_the_job_leaves_no_rights_and_no_installed_crd_changed(installation):
    [warning] = [line for line in installation.warnings.splitlines() if "PodSecurity" in line]
    assert "hostNetwork=true" in warning
    assert "Created the CRD noderesourcetopologies" in installation.job_output
    assert (await installation.get(f"{CRDS}/nodeslos.slo.koordinator.sh"))["metadata"]["generation"] == 1
    left = await installation.plane.kubectl("get", "serviceaccounts,rolebindings,clusterrolebindings", "-A", "-oname")
    assert ("moorage-binder" in left, "moorage-setup" in left) == (True, False)
    assert (await installation.secret("moorage-nats-enforcer")).keys() == {"password", "ca.crt"}


@pytest.mark.parametrize("priority", CRITICAL)
async def test_critical_pods_are_admitted_in_the_charts_namespace_and_in_no_other(installation, priority):
    manifest = pod("critical", priorityClassName=priority)
    del manifest["metadata"]["namespace"]
    async with installation.plane.client() as client:

        async def refusal(namespace):
            try:
                await client.request("POST", f"/api/v1/namespaces/{namespace}/pods", manifest, params={"dryRun": "All"})
            except StatusError as error:
                return str(error)
            return ""

        async def admitted():
            return not await refusal(NAMESPACE)

        assert "insufficient quota to match these scopes" in await refusal("default")
        await eventually(admitted)


async def test_the_api_server_takes_the_plain_manifests(installation):
    applied = await installation.plane.kubectl("apply", "--dry-run=server", "-f", str(CHART.parent / "moorage.yaml"))
    assert "job.batch/moorage-setup created" in applied


async def test_cleaning_up_spares_what_helm_did_not_install_and_fails_while_a_node_is_not_clean(installation, tmp_path):
    """No DaemonSet controller runs here, so no node ever is."""
    plane, path = installation.plane, "/apis/apps/v1/namespaces/default/daemonsets"
    flags = "clean-up-nodes", "--namespace=default", "--timeout=1s", f"--kubeconfig={plane.kubeconfig}"
    spec = (await installation.get(f"{APPS}/daemonsets/moorage-enforcer"))["spec"]

    async def outcome(*more):
        status, output = await Cluster(plane, None, None, tmp_path).command(*flags, *more)
        found = (await installation.get(path))["items"]
        return (
            status,
            output.split(".")[0],
            [each["spec"]["template"]["spec"]["containers"][0]["args"] for each in found],
        )

    missing = "moorage: there is no DaemonSet default/moorage-enforcer; check --namespace and --release\n"
    assert await outcome() == (1, missing, [])
    async with plane.client() as client:
        await client.request("POST", path, {"metadata": {"name": "moorage-enforcer"}, "spec": spec})
    spared = "Did nothing: Helm has installed no DaemonSet default/moorage-enforcer\n"
    assert await outcome("--helm-hook") == (0, spared, [["enforcer"]])
    assert await outcome() == (1, "moorage: not every node is clean after 1 s", [["clean-up", "--stay"]])


@pytest.mark.parametrize(
    ("verb", "resource", "allowed"),
    [
        ("create", "pods/binding", {"binder"}),
        ("delete", "pods", {"binder"}),
        ("patch", "resourceclaims/status", {"allocator"}),
        ("list", "pods", {"watcher"}),
        ("get", "secrets", set()),
        ("create", "pods", set()),
    ],
)
async def test_each_right_is_one_services(installation, verb, resource, allowed):
    plural, _, subresource = resource.partition("/")
    group = "resource.k8s.io" if "claims" in plural else ""
    asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource, "namespace": NAMESPACE}
    async with installation.plane.client() as client:

        async def may(role):
            spec = {"user": f"system:serviceaccount:{NAMESPACE}:moorage-{role}", "resourceAttributes": asked}
            review = await client.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
            return json.loads(review)["status"]["allowed"]

        assert {role for role in (*SERVICES, "nats") if await may(role)} == allowed


async def test_every_service_works_with_only_its_own_token_and_login(cluster, pods):
    probes, [port] = {each: Probe() for each in SERVICES}, free_ports(1)
    for name, probe in probes.items():
        more = {"MOORAGE_METRICS": f"{LOOPBACK}:{probe.port}", "MOORAGE_DASHBOARD": f"{LOOPBACK}:{port}"}
        flags = (*shaped.apart(cluster.folder), "--node=bare", "--interface=none") if name == "enforcer" else ()
        cluster.processes.append(Process(name, [*pods.command(name, **more), *flags], cluster.folder / f"{name}.log"))
    await cluster.add_node("plain", hardware.TWO_ZONES)
    await cluster.add_node("n", ONE_GPU_PER_ZONE, GPU)
    await cluster.create(device_class(), node("bare", unschedulable=True))

    await cluster.create(*with_claim(lsr("aligned", 4, SNN, nodeSelector=GPU)))
    assert [given(each) for each in await cluster.claims_of("aligned")] == [["gpu-0"]]
    assert (await cluster.pod("aligned")).cpus == "0-3"
    await cluster.create(group := pod_group("pair", 2, "volcano"), *(lsr(n, 8, SNN, **in_gang("pair")) for n in "ab"))
    assert {(await cluster.bound(name)).cpus for name in "ab"} == {"0-7", "8-15"}
    await eventually(lambda: has_status(cluster, group))
    await place_with_a_volume(cluster)
    await preempt(cluster)
    await keep_a_nodes_records(cluster)

    for probe in probes.values():
        await eventually(lambda probe=probe: probe.answers("/readyz", 200))
    token = pods.env("auditor")["MOORAGE_DASHBOARD_TOKEN"]
    async with aiohttp.ClientSession(f"http://{LOOPBACK}:{port}") as http:
        assert (await http.get("/api/nodes")).status == 401
        assert '"plain"' in await (await http.get("/api/nodes", headers={"Authorization": f"Bearer {token}"})).text()
    login = [f"--{key[8:].lower().replace('_', '-')}={it}" for key, it in pods.env("auditor").items() if "NATS" in key]
    status, output = await cluster.command("explain", "aligned", *login)
    assert (status, "gpu-0" in output, "eof_received" in output) == (0, True, False)

    assert_alerts_name_what_is_served([each for probe in probes.values() for each in await probe.families()])
    assert pods.violations() == []
    assert [each.name for each in cluster.processes if re.search("answered 403|Traceback", each.log.read_text())] == []


async def has_status(cluster, group):
    return (await cluster.get(f"{collection_of(group)}/pair")).get("status")


async def place_with_a_volume(cluster):
    for manifest in (
        storage.storage_class("local", storage.NO_PROVISIONER),
        storage.local_volume("disk", "local", "n"),
        storage.volume_claim("data", storage.claim_spec("local")),
        pod("stored", 1, nodeSelector=GPU, volumes=[storage.mount("data")]),
    ):
        await cluster.client.request("POST", storage.collection_of(manifest), manifest)
    assert (await cluster.bound("stored")).node == "n"


async def preempt(cluster):
    await cluster.plane.kubectl("create", "priorityclass", "urgent", "--value=1000")
    await cluster.create(lsr("urgent", 16, nodeSelector=GPU, priorityClassName="urgent"))
    for name in ("aligned", "stored"):
        await cluster.when(name, lambda answer: answer.terminating)
        await cluster.delete(name)
    assert (await cluster.bound("urgent")).cpus == "0-15"
    await eventually(lambda: cluster.events("aligned", "Preempted"))


async def keep_a_nodes_records(cluster):
    async def has_slo():
        return any(each["metadata"]["name"] == "bare" for each in (await cluster.get(SLOS))["items"])

    async def has_none():
        return not await has_slo()

    await shaped.set_config(cluster.client, shaped.config_data("1G", None, None))
    await eventually(has_slo)
    for kind in (HardwareReported, PinningReported):
        await eventually(lambda kind=kind: cluster.logged(kind))
    await eventually(lambda: cluster.events("bare", "HardwareUnknown"))
    await cluster.delete("bare", "Node")
    await eventually(has_none)


def assert_alerts_name_what_is_served(families):
    """This cluster has no queues, so `test_dashboards.py` checks their metrics."""
    samples = [sample for family in families for sample in family.samples]
    for rule in yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]:
        for name, matchers in re.findall(r"(moorage_(?!queue_)\w+)(?:{(.*?)})?", rule["expr"]):
            served = [each.labels for each in samples if each.name == name]
            grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", rule["expr"])))
            assert any(labels.keys() >= set(grouped) for labels in served), (rule["alert"], name)
            for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
                assert set(values.split("|")) <= {labels.get(label) for labels in served}, (rule["alert"], name)


async def test_each_login_is_refused_what_is_not_its_own(pods):
    assert await logins.permitted(pods) == logins.EXPECTED


async def test_no_reply_or_consumer_lets_an_enforcer_or_an_auditor_write(pods):
    await logins.assert_side_doors_are_shut(pods)


async def test_nats_takes_no_wrong_password_and_a_client_trusts_no_other_server(pods, nats, tmp_path):
    (wrong := tmp_path / "password").write_text("hunter2\n")
    right = Access.parse(pods.url_of("auditor"))
    for access, cause in (
        (right._replace(password_file=str(wrong)), "Authorization Violation"),
        (right._replace(user="", password_file=""), "Authorization Violation"),
        (right._replace(ca=""), "certificate verify failed"),
        (right._replace(ca=str(wrong)), "it holds no certificate"),
        (right._replace(servers=nats.url), "secure connection"),
    ):
        with pytest.raises(BusError, match=cause):
            await Bus(access.url, "test").connected()


async def test_the_policy_warns_then_denies_and_an_upgrade_keeps_the_passwords(installation, tmp_path):
    user = await admission.ordinary_user(installation.plane, tmp_path)
    await admission.assert_warns(user)

    before = await installation.secret("moorage-nats-binder")
    await installation.plane.kubectl("delete", "secret", "-n", NAMESPACE, "moorage-nats-tls")
    await installation.install(**VALUES, admission={"mode": "Deny"})
    after, servers = await installation.secret("moorage-nats-binder"), await installation.secret("moorage-nats-tls")
    assert after == {"password": before["password"], "ca.crt": servers["ca.crt"]} != before

    await admission.assert_denies(user, installation.plane)
