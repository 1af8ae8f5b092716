"""Moorage among other schedulers' objects, on the real API server: Reservations, podless groups and names in use."""

import pytest

from moorage.kube.manifests import CRDS
from moorage.lab import apis
from moorage.model import _reservations
from moorage.model.gangs import GroupApi, OwnerApi
from tests.support.claims import pod_group
from tests.support.cluster import PATHS, said
from tests.support.manifests import node, pod
from tests.support.reservations import OWNER, reservation, used_by
from tests.support.waiting import eventually

GROUPS = "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups"
JOBS = "/apis/batch.volcano.sh/v1alpha1/namespaces/default/jobs"


@pytest.fixture
async def with_apis(cluster):
    group, version, jobs = _reservations.GROUP, _reservations.VERSION, OwnerApi.VOLCANO
    await apis.install(cluster.client, group, "Reservation", "reservations", (version,), status=True)
    await apis.install(cluster.client, jobs, jobs.kind, jobs.resource, (jobs.version,), namespaced=True)
    await apis.install_pod_groups(cluster.client, GroupApi.VOLCANO)
    yield cluster
    for process in cluster.processes:
        process.stop(grace_seconds=0)
    for name in (f"reservations.{group}", f"{jobs.resource}.{jobs}", f"podgroups.{GroupApi.VOLCANO}"):
        await cluster.client.request("DELETE", f"{CRDS}/{name}")

    async def are_gone():
        return not any(each["metadata"].get("deletionTimestamp") for each in (await cluster.get(CRDS))["items"])

    await eventually(are_gone)


async def phase_becomes(cluster, path, phase):
    async def probe():
        status = (await cluster.get(path)).get("status", {})
        return status.get("phase") == phase and status

    return await eventually(probe)


async def test_reservations_are_placed_used_and_expired_and_only_own_groups_are_admitted(with_apis):
    cluster, reservations = with_apis, PATHS["Reservation"]
    job = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "ours"}}
    await cluster.client.request("POST", JOBS, job | {"spec": {"schedulerName": "moorage"}})
    own, uid = pod_group("ours", 1), (await cluster.get(f"{JOBS}/ours"))["metadata"]["uid"]
    own["metadata"]["ownerReferences"] = [{"apiVersion": job["apiVersion"], "kind": "Job", "name": "ours", "uid": uid}]
    await cluster.create(node("n"), reservation("r", 12), own, pod_group("volcanos", 1))
    cluster.start("run")

    assert (await phase_becomes(cluster, f"{reservations}/r", "Available"))["nodeName"] == "n"
    assert "held by a Reservation" in (await cluster.submit(pod("stranger", 8))).message
    assert used_by(await cluster.submit(pod("owner", 4, labels=OWNER))) == "r"
    assert (await phase_becomes(cluster, f"{reservations}/r", "Succeeded"))["allocated"] == {"cpu": "4"}
    await cluster.bound("stranger")
    await cluster.create(reservation("brief", 1, ttl="3s"))
    assert (await phase_becomes(cluster, f"{reservations}/brief", "Failed"))["conditions"][-1]["reason"] == "Expired"

    await phase_becomes(cluster, f"{GROUPS}/ours", "Inqueue")
    assert "status" not in await cluster.get(f"{GROUPS}/volcanos")


async def test_the_name_volcano_is_not_taken_while_its_scheduler_runs_without_a_lease(cluster):
    (file := cluster.folder / "config.yaml").write_text("schedulerLeases: {volcano: [default/volcano]}")
    await cluster.create(node("n"), pod("volcano-scheduler", labels={"app": "volcano-scheduler"}, nodeName="n"))
    await cluster.create(pod("p", schedulerName="volcano"))
    await said(
        cluster.start("run", f"--config={file}", "--scheduler-name=volcano"), "default/volcano-scheduler is running"
    )
    assert (await cluster.pod("p")).node is None
    await cluster.delete("volcano-scheduler")
    await cluster.bound("p")


async def test_shadow_mode_keeps_off_the_log_of_an_installation(cluster):
    await cluster.create(node("n"))
    cluster.start("run")
    await cluster.submit(pod("before"))
    shadow = cluster.start("run", "--shadow", "--dashboard=off")
    await eventually(lambda: not shadow.running)
    assert "shadow mode needs a log of its own" in shadow.log.read_text()
    assert (await cluster.submit(pod("after"))).node == "n"
