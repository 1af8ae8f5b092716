from moorage.events.decisions import FenceRequested, PodPlaced
from moorage.events.facts import NodeSeen
from tests.support.cluster import said
from tests.support.manifests import lsr, pod
from tests.support.waiting import eventually

GPU = {"moorage.io/pool": "gpu"}


async def test_pools_are_switched_on_while_running_a_node_moves_and_all_can_be_paused(cluster):
    await cluster.add_node("a")
    await cluster.add_node("b", labels=GPU)
    (shared := cluster.folder / "shared.yaml").write_text("")
    (own := cluster.folder / "own.yaml").write_text("pools: {names: [gpu]}")
    for service in ("watcher", "binder"):
        cluster.start(service)
    first = cluster.start("planner", f"--config={shared}", "--pool=default")
    assert (await cluster.submit(lsr("before", 16, nodeSelector=GPU))).node == "b"

    second = cluster.start("planner", f"--config={own}", "--pool=gpu")
    await said(second, "deciding")
    assert (await cluster.submit(lsr("waiting", 8, nodeSelector=GPU))).refused
    await cluster.create(lsr("plain", 8))
    shared.write_text(own.read_text())
    assert (await cluster.bound("plain")).node == "a"

    await cluster.patch("Node", "a", {"metadata": {"labels": GPU}})
    assert {(await cluster.bound(name)).cpus for name in ("waiting", "plain")} == {"0-7", "8-15"}
    placed = [record for record in (await cluster.records())[1] if isinstance(record.event, PodPlaced)]
    writers = {record.event.pod.name: record.origin.writer for record in placed}
    assert writers == {"before": "planner", "plain": "planner", "waiting": "planner-gpu"}

    await cluster.delete("before")
    await cluster.plane.kubectl("label", "namespace", "kube-system", "scheduling.moorage.io/paused=true")
    try:
        await said(first, "not deciding: paused by the label")
        await cluster.create(pod("paused", nodeSelector=GPU))
    finally:
        await cluster.plane.kubectl("label", "namespace", "kube-system", "scheduling.moorage.io/paused-")
    await cluster.bound("paused")
    status, verdict = await cluster.command("replay", "--verify", "--nats", cluster.nats.url)
    assert status == 0, verdict


async def test_a_clean_stop_spares_the_fences_unless_a_node_joins_the_pool_meanwhile(cluster):
    await cluster.add_node("a")
    await cluster.add_node("b", labels=GPU)
    (config := cluster.folder / "pools.yaml").write_text("pools: {names: [gpu]}")
    for service in ("watcher", "binder"):
        cluster.start(service)

    async def fences_of_a_term(name):
        before = len((await cluster.records())[1])
        planner = cluster.start("planner", f"--config={config}", "--pool=gpu")
        assert (await cluster.submit(lsr(name, 2, nodeSelector=GPU))).node
        planner.stop()
        fences = (record.event for record in (await cluster.records())[1][before:])
        return {each.pod.name for each in fences if isinstance(each, FenceRequested)} - {name}

    async def has_joined():
        seen = (record.event for record in (await cluster.records())[1] if isinstance(record.event, NodeSeen))
        return any(each.node.name == "a" and GPU.items() <= each.node.labels.items() for each in seen)

    await cluster.create(pod("elsewhere"))
    assert await fences_of_a_term("first") == {"elsewhere"}
    assert await fences_of_a_term("second") == set()
    await cluster.patch("Node", "a", {"metadata": {"labels": GPU}})
    await eventually(has_joined)
    assert await fences_of_a_term("third") == {"elsewhere"}
    status, verdict = await cluster.command("replay", "--verify", "--nats", cluster.nats.url)
    assert status == 0, verdict
