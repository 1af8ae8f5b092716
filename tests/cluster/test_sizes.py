"""Large objects and large gangs, against the real API server and NATS with its default `max_payload`."""

import asyncio

from moorage.events.checkpoints import ChunkWritten
from moorage.events.control import PartWritten
from moorage.events.decisions import ClaimAssigned, PodRefused
from moorage.events.records import encode_event
from moorage.scheduling._queueing.reporter import MOST_IN_FLIGHT
from tests.support import claims, large_objects
from tests.support.manifests import node, pod
from tests.support.waiting import eventually


def member(number, size, **options):
    gang = {"name": "gang", "min-available": str(size)}
    annotations = {f"gang.scheduling.koordinator.sh/{key}": value for key, value in gang.items()}
    return pod(f"member-{number}", annotations=annotations, **options)


async def test_the_largest_objects_are_usable(cluster):
    cluster.start("run")
    large, last = large_objects.slice_with_long_attributes()
    await cluster.create(claims.device_class(), large, large_objects.node_with_many_labels("n"), node("other"))
    await cluster.create(*claims.with_claim(pod("p"), gpu=last))
    assert [claims.given(each) for each in await cluster.claims_of("p")] == [["gpu-127"]]
    await cluster.create(large_objects.claim_with_long_selectors("c"), pod("q", **claims.using("c")))
    await cluster.create(large_objects.pod_with_a_long_selector("r"))
    assert [(await cluster.bound(name)).node for name in "qr"] == ["n", "n"]
    assert await cluster.logged(PartWritten)


async def test_a_gang_that_is_being_reserved_is_saved_in_pieces_and_then_bound(cluster):
    size = 80
    names = [f"n{number}" for number in range(size // 8)]
    await cluster.create(claims.device_class(), *map(node, names))
    await cluster.create(*(claims.pool(name, claims.gpus(8), node=name) for name in names))
    await cluster.create(*(each for n in range(size) for each in claims.with_claim(member(n, size))))
    cluster.start("watcher", "--checkpoint-interval=1s", "--retention=4s")
    cluster.start("planner")
    cluster.start("binder")

    async def saved_plan():
        chunks = await cluster.logged(ChunkWritten)
        return [each for each in chunks if any(b'"type":"Continued"' in bytes(item) for item in each.items)]

    assert max(map(len, map(encode_event, await eventually(saved_plan)))) < 256 * 1024
    assert await cluster.logged(ClaimAssigned)
    cluster.start("allocator")
    await cluster.all_bound(size)


async def test_small_pods_are_bound_while_no_report_about_a_waiting_gang_is_answered(cluster, proxy):
    size, answer = MOST_IN_FLIGHT + 20, asyncio.Event()

    async def hold_reports(request):
        if request.path.endswith(("/status", "/events")):
            await answer.wait()

    async def refused():
        return [each.pod.name for each in await cluster.logged(PodRefused)]

    async def window_is_full():
        return len(await refused()) >= MOST_IN_FLIGHT

    async def all_are_told():
        return sum(each.reason == "Unschedulable" for each in await cluster.pods()) == size

    proxy.meddle = hold_reports
    await cluster.create(node("n"), *(member(number, size, cpu=1) for number in range(size)))
    cluster.start("watcher")
    cluster.start("planner", "--reissue-after=10m")
    cluster.start("binder", "--api-timeout=10m", kubeconfig=proxy.kubeconfig())
    await eventually(window_is_full)
    for number in range(10):
        assert (await cluster.submit(pod(f"small-{number}", 1))).node == "n"
        await cluster.delete(f"small-{number}")
    assert len(names := await refused()) == len(set(names)) == MOST_IN_FLIGHT
    answer.set()
    await eventually(all_are_told)
