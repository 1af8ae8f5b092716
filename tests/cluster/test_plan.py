"""`moorage plan` against what the real API server, controllers and scheduler then do."""

import asyncio
import json

from moorage.events.facts import PodSeen
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, given, template, using
from tests.support.manifests import SNN, holding, pod
from tests.support.planning import priority_class, saved, workload
from tests.support.waiting import eventually

DUMPED = "nodes,pods,noderesourcetopologies,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"


def limited(name, cpu, **spec):
    """It is Guaranteed, and so pinned, only once the API server has filled in its requests."""
    main = {"name": "main", "image": "none", "resources": {"limits": {"cpu": cpu, "memory": "1Gi"}}}
    return pod(name, policy=SNN, containers=[main], **spec)


async def test_plan_predicts_the_live_scheduler_from_the_log_and_from_a_dump(cluster, tmp_path):
    await cluster.add_node("gpus", ONE_GPU_PER_ZONE)
    await cluster.add_node("plain")
    await cluster.create(device_class(), template("gpu"), holding("tenant", "0-5", 6, "plain", priority=0))
    cluster.start("run")
    await cluster.submit(limited("resident", 2))

    async def on_the_log():
        return any(each.pod.ref.name == "resident" and each.pod.node for each in await cluster.logged(PodSeen))

    await eventually(on_the_log)
    on_plain = {"nodeSelector": {"kubernetes.io/hostname": "plain"}}
    manifests = [
        priority_class("planned", 5, preemptionPolicy="Never"),
        workload("Deployment", limited("web", 3, **on_plain), replicas=3),
        workload(
            "Job", limited("train", 4, restartPolicy="Never", **using(templates=["gpu"])), "batch/v1", parallelism=2
        ),
        limited("wide", 9, priorityClassName="planned"),
    ]
    new, dump = saved(tmp_path / "new.yaml", manifests), tmp_path / "dump.yaml"
    dump.write_text(await cluster.plane.kubectl("get", DUMPED, "-A", "-o", "yaml"))
    live, offline = await asyncio.gather(
        cluster.command(
            "plan", "-f", new, "--json", "--nats", cluster.nats.url, "--kubeconfig", cluster.plane.kubeconfig
        ),
        cluster.command("plan", "-f", new, "--json", "--cluster", dump),
    )
    assert (live[0], offline) == (3, live)

    predicted = []
    for each in json.loads(live[1])["pods"]:
        placement = each.get("placement", {})
        devices = [device["device"].rpartition("/")[2] for device in placement.get("devices", ())]
        where = placement.get("node", ""), placement.get("allocation", {}).get("cpus", ""), devices
        predicted.append((each["origin"].split()[1], *where))

    async def settled():
        pods = [each for each in await cluster.pods() if each.name not in ("tenant", "resident")]
        return len(pods) == len(predicted) and all(each.node or each.refused for each in pods) and pods

    await cluster.plane.kubectl("apply", "-f", str(new))
    try:
        happened = []
        for each in await eventually(settled):
            devices = [device for name in each.claims for device in given(await cluster.claim(name))]
            happened.append((each.name.split("-")[0], each.node or "", each.cpus or "", devices))
    finally:
        await cluster.plane.kubectl("delete", "--wait=false", "deployment/web", "priorityclass/planned")
    assert sorted(happened) == sorted(predicted)
    assert [node for _, node, _, _ in predicted] == ["plain", "plain", "", "gpus", "gpus", ""]
