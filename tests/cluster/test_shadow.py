"""Shadow mode beside the real kube-scheduler, under the chart's read-only account."""

import asyncio
import json
import random

import pytest

from deploy.k8s.render import objects, rendered
from moorage.lab import devices, hardware, programs
from moorage.lab.control_plane import ALL_OF_DRA, control_plane
from moorage.lab.nats_server import nats_server
from tests.support import claims
from tests.support.cluster import Cluster, said
from tests.support.manifests import SNN, node, pod
from tests.support.queues import GPU, gpu_node
from tests.support.waiting import eventually

ACCOUNT = "system:serviceaccount:default:moorage-shadow"
PLAIN_PODS = 60


def theirs(name, *amounts, on, **options):
    return pod(name, *amounts, schedulerName="default-scheduler", nodeSelector={"part": on}, **options)


async def read_only_kubeconfig(cluster):
    made = objects(rendered("--set=shadow.enabled=true"))
    account, role, binding = (
        made[kind, "moorage-shadow"] for kind in ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
    )
    account["metadata"]["namespace"] = binding["subjects"][0]["namespace"] = "default"
    await cluster.create(account, role, binding)
    path = "/api/v1/namespaces/default/serviceaccounts/moorage-shadow/token"
    token = json.loads(await cluster.client.request("POST", path, {"spec": {}}))["status"]["token"]
    return cluster.plane.write_kubeconfig(cluster.folder / "read-only", {"token": token})


async def play(cluster):
    """The workload. Returns how many pods kube-scheduler has bound or refused."""
    rng = random.Random(1)
    plain = [theirs(f"plain-{n}", rng.randint(1, 6), f"{rng.randint(1, 9)}Gi", on="plain") for n in range(PLAIN_PODS)]
    await cluster.create(*plain)
    # kube-scheduler takes a node's devices in order, and the zones have four each.
    await cluster.create(claims.template("three", gpu=claims.option(3)), claims.template("two", gpu=claims.option(2)))
    await cluster.submit(theirs("three", 1, on="dra", **claims.using(templates=["three"])))
    await cluster.submit(theirs("two", 2, "1Gi", SNN, on="dra", **claims.using(templates=["two"])))
    await cluster.create(theirs("no-devices-left", 1, on="dra", **claims.using(templates=["three", "two"])))
    # The GPU node is the emptier, and the pod takes nearly all its CPUs.
    await cluster.submit(theirs("busy", 1, "30Gi", on="mixed", nodeName="cpus"))
    await cluster.submit(theirs("hog", 14, "1Gi", on="mixed"))
    await cluster.submit(theirs("starved", 4, on="mixed", more={GPU: 1}))
    hinted = {"scheduling.koordinator.sh/device-allocate-hint": "{}"}
    await cluster.submit(theirs("hinted", on="mixed", annotations=hinted))
    return PLAIN_PODS + 6


@pytest.fixture(scope="module")
def outcome(nats_program, tmp_path_factory):
    """The report as JSON and as text, the pods, shadow mode's log, and the API server's record of its requests."""
    folder = tmp_path_factory.mktemp("shadow")
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata", "users": [ACCOUNT]}]}
    (folder / "policy.json").write_text(json.dumps(policy))
    flags = *ALL_OF_DRA, f"--audit-policy-file={folder / 'policy.json'}", f"--audit-log-path={folder / 'audit.log'}"

    async def run(cluster):
        await hardware.install_topology_api(cluster.client)
        await cluster.create(devices.device_class(devices.GPUS), *(node(name, {"part": "plain"}) for name in "abcd"))
        await cluster.add_node("dra", claims.EIGHT_GPUS, {"part": "dra"})
        await cluster.create(gpu_node("gpus", labels={"part": "mixed"}, cpu="16"), node("cpus", {"part": "mixed"}))
        flags = f"--kubeconfig={cluster.plane.kubeconfig}", "--secure-port=0", "--leader-elect=false"
        cluster.plane.run("kube-scheduler", *flags)
        process = cluster.start("run", "--shadow", "--dashboard=off", kubeconfig=await read_only_kubeconfig(cluster))
        await said(process, "following")
        count = await play(cluster)

        async def whole_report():
            status, output = await cluster.command("shadow", "--json")
            return status == 0 and json.loads(output)["pods"] == count and json.loads(output)

        await eventually(whole_report)
        return await whole_report(), (await cluster.command("shadow"))[1], await cluster.pods(), process.log.read_text()

    async def within_a_cluster():
        async with (
            control_plane(programs.kubernetes(), folder / "plane", ["resourceclaim-controller"], flags) as plane,
            nats_server(nats_program, folder / "nats") as nats,
            plane.client() as client,
        ):
            cluster = Cluster(plane, client, nats, folder)
            try:
                return await run(cluster)
            finally:
                for process in cluster.processes:
                    process.stop(grace_seconds=0)
                    print(process.log.read_text())

    found = dict(zip(("report", "text", "pods", "log"), asyncio.run(within_a_cluster()), strict=True))
    return found | {"requests": list(map(json.loads, (folder / "audit.log").read_text().splitlines()))}


def listed(outcome, kind):
    return {each["pod"].removeprefix("default/"): each for each in outcome["report"][kind]["items"]}


def test_the_audit_log_shows_no_write_and_nothing_forbidden(outcome):
    assert {each["verb"] for each in outcome["requests"]} == {"get", "list", "watch"}
    assert [
        each["requestURI"] for each in outcome["requests"] if each.get("responseStatus", {}).get("code") == 403
    ] == []


def test_it_logs_no_error(outcome):
    assert [line for line in outcome["log"].splitlines() if "INFO" not in line.upper()] == []


def test_it_agrees_with_kube_scheduler_about_which_pods_fit(outcome):
    bound = sum(bool(each.node) for each in outcome["pods"] if each.name.startswith("plain"))
    assert 10 < bound < PLAIN_PODS - 10
    assert (listed(outcome, "would_start"), list(listed(outcome, "would_wait"))) == ({}, ["hinted"])
    assert outcome["report"]["agreed"] == outcome["report"]["pods"] - 1


def test_it_finds_the_pod_whose_devices_straddle_zones(outcome):
    [(name, found)] = listed(outcome, "straddling").items()
    assert (name, found["actual"]["device_zones"]) == ("two", [0, 1])
    assert found["moorage"]["device_zones"] == found["moorage"]["cpu_zones"] == [1]


def test_it_finds_the_stranded_gpus(outcome):
    found = listed(outcome, "stranding")["hog"]
    assert (found["actual"]["node"], found["moorage"]["node"]) == ("gpus", "cpus")
    assert outcome["report"]["stranded_gpus"] == {"actual": 6, "moorage": 0}


def test_the_text_has_the_findings_and_the_rule(outcome):
    print(outcome["text"])
    for words in (
        "on gpus; strands 6 GPUs",
        "devices in zones 0, 1",
        "add device-hints to waivers",
        "pod default/hinted",
    ):
        assert words in outcome["text"]
