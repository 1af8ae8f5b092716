"""Usage, what-ifs and the reasons of waiting PodGroups, against what the real API server then shows."""

import asyncio
import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import aclosing
from datetime import datetime
from pathlib import Path

import pytest

from moorage.events._usage import UsageSummarized
from moorage.events.facts import PodSeen
from moorage.events.outcomes import PodBound
from moorage.kube.watching import Collection
from moorage.lab import apis, devices
from moorage.model.gangs import GroupApi
from tests.support import claims
from tests.support.cluster import PODS
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.planning import saved, workload
from tests.support.queues import GPU, gpu_node
from tests.support.waiting import eventually


async def asked(cluster, *arguments):
    return json.loads((await cluster.command(*arguments, "--json", f"--nats={cluster.nats.url}"))[1])


async def follow_pods(collection, ended):
    """Notes each deleted pod as the API server's watch shows it: its team, GPUs, CPUs, and the seconds that it ran."""
    while True:
        async with aclosing(collection.changes()) as batches:
            async for changes in batches:
                for gone in (json.loads(bytes(each.object)) for each in changes if each.deleted):
                    asks = gone["spec"]["containers"][0]["resources"]["requests"]
                    bound = datetime.fromisoformat(gone["status"]["conditions"][0]["lastTransitionTime"]).timestamp()
                    ended.append(
                        (gone["metadata"]["labels"]["team"], int(asks[GPU]), int(asks["cpu"]), time.time() - bound)
                    )


async def test_usage_equals_a_sum_over_the_api_servers_history_after_a_restart_and_a_trim(cluster):
    await cluster.create(gpu_node("n"))
    flags = "--checkpoint-interval=500ms", "--retention=2s"
    watcher, _, _ = cluster.start("watcher", *flags), cluster.start("planner"), cluster.start("binder")
    collection, ended = Collection(cluster.client, PODS), []
    assert [page async for page in collection.pages()] == [[]]
    following = asyncio.create_task(follow_pods(collection, ended))
    await cluster.submit(pod("waits", 999, labels={"team": "none"}))
    await eventually(lambda: cluster.logged(UsageSummarized))
    await cluster.submit(pod("throughout", 5, more={GPU: 3}, labels={"team": "a"}))
    for n in range(6):
        await cluster.submit(pod(f"p{n}", n + 1, more={GPU: n % 3 + 1}, labels={"team": "ab"[n % 2]}))
        if n == 3:
            watcher.stop()
            watcher.start()
            await cluster.submit(pod("after-the-restart", 1, more={GPU: 1}, labels={"team": "b"}))
        await asyncio.sleep(0.3)  # it is the run time that is being measured
        await cluster.delete(f"p{n}")
    await asyncio.gather(cluster.delete("throughout"), cluster.delete("after-the-restart"))

    async def is_trimmed():
        return not await cluster.logged(PodSeen)

    await eventually(is_trimmed)
    following.cancel()
    usage = await asked(cluster, "usage", "--by=label:team")
    assert (len(ended), usage["partial"], sorted(row["name"] for row in usage["rows"])) == (8, [], ["a", "b"])
    for row in usage["rows"]:
        own = [each[1:] for each in ended if each[0] == row["name"]]
        for at, figure in enumerate(("gpu_hours", "cpu_hours")):
            # The two watches hear of a deletion at slightly different times.
            expected = pytest.approx(sum(each[at] * each[2] for each in own), abs=0.3 * sum(each[at] for each in own))
            assert row[figure] * 3600 == expected
        assert row["pods_started"] == len(own)


def planned(pods):
    return Counter((each["placement"]["node"], each["placement"].get("allocation", {}).get("cpus")) for each in pods)


async def test_a_what_if_gives_the_placements_of_really_doing_it(cluster):
    async def placed(but=()):
        return {
            each.name: (each.node, each.cpus or None)
            for each in await cluster.pods()
            if each.node and each.name not in but
        }

    async def newly_placed(count, before):
        async def probe():
            return len(now := await placed(before)) == count and Counter(now.values())

        return await eventually(probe)

    await cluster.create(devices.device_class(devices.GPUS), claims.template("gpu"))
    for name in "abc":
        await cluster.add_node(name, claims.ONE_GPU_PER_ZONE)
    cluster.start("run")
    replica = lsr("web", 4, SNN, labels={"app": "web"}, **claims.using(templates=["gpu"]))
    await cluster.create(workload("ReplicaSet", replica, replicas=3, selector={"matchLabels": {"app": "web"}}))
    await newly_placed(3, ())

    forecast, before = await asked(cluster, "plan", "--drain=a"), await placed()
    await cluster.patch("Node", "a", {"spec": {"unschedulable": True}})
    await cluster.submit(pod("sees-the-cordon", nodeSelector={"kubernetes.io/hostname": "a"}))
    await asyncio.gather(*(cluster.delete(name) for name, (where, _) in before.items() if where == "a"))
    assert planned(forecast["pods"]) == await newly_placed(len(forecast["pods"]), before) != {}

    file = saved(cluster.folder / "pod.yaml", [lsr("copy", 4, SNN)])
    count, before = (
        (await asked(cluster, "plan", "--how-many", f"--filename={file}"))["copies"]["count"],
        await placed(),
    )
    answers = [await cluster.submit(lsr(f"copy-{n}", 4, SNN)) for n in range(count + 2)]
    assert [bool(each.node) for each in answers] == [True] * count + [False] * 2

    forecast, before = await asked(cluster, "plan", "--add-nodes=1", "--like=b"), await placed()
    await cluster.add_node("b-new-1", claims.ONE_GPU_PER_ZONE)
    assert planned(forecast["started"]) == await newly_placed(2, before)


async def test_a_waiting_pod_group_has_a_condition_and_an_event_until_it_starts(cluster):
    path = "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups/g"

    async def conditions():
        return (await cluster.get(path)).get("status", {}).get("conditions")

    async def has_started():
        return (await cluster.get(path))["status"]["phase"] == "Running"

    await apis.install_pod_groups(cluster.client, GroupApi.VOLCANO)
    await cluster.create(
        node("a"), claims.pod_group("g", 2), *(pod(f"g-{n}", 16, **claims.in_gang("g")) for n in range(2))
    )
    process = cluster.start("run")
    try:
        [condition] = await eventually(conditions)
        assert (condition["type"], condition["status"]) == ("Unschedulable", "True")
        events = await eventually(lambda: cluster.events("g", "Unschedulable"))
        assert events[0]["involvedObject"]["uid"] == (await cluster.get(path))["metadata"]["uid"]
        assert "The gang default/g needs 2 pods" in events[0]["message"]
        await cluster.create(node("b"))
        await eventually(has_started)
        assert await conditions() is None
    finally:
        process.stop(grace_seconds=0)
        await cluster.client.request("DELETE", path)


async def test_n_and_o_work_as_with_kubectl_and_top_counts_a_device_plugins_gpus(cluster):
    await cluster.create(gpu_node("n"))
    cluster.start("run", "--dashboard=off")
    await cluster.submit(pod("trainer", more={GPU: "8"}))
    await eventually(lambda: cluster.logged(PodBound))
    nats = f"--nats={cluster.nats.url}"
    explained = json.loads((await cluster.command("explain", "trainer", "-n", "default", "-o", "json", nats))[1])
    assert explained["pod"]["node"] == "n"
    assert "in the namespace 'other'" in (await cluster.command("explain", "trainer", "-n", "other", nats))[1]
    assert "PodPlaced" not in (await cluster.command("events", "--pod=trainer", "-n", "other", nats))[1]
    assert "it must be json" in (await cluster.command("top", "-o", "yaml", nats))[1]
    assert "Devices 8/8" in (await cluster.command("top", nats))[1]


async def test_kubectl_runs_moorage_as_a_plugin(plane, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    said = await asyncio.to_thread(subprocess.check_output, [plane.programs / "kubectl", "moorage", "--version"])
    assert said.startswith(b"moorage 0.")
