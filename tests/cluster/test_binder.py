import asyncio

import pytest

from moorage.events.decisions import PodPlaced, PodRefused
from moorage.events.outcomes import BindFailed, BindVoided, PodBound
from tests.support.answers import STATUS
from tests.support.manifests import lsr
from tests.support.proxy import failure
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def services(cluster, proxy):
    await cluster.add_node()
    cluster.start("watcher")
    cluster.start("planner", "--reissue-after=1m")
    cluster.start("binder", "--api-timeout=1s", kubeconfig=proxy.kubeconfig())


def binds(request, name=""):
    return request.path.endswith(f"{name}/binding")


async def test_one_binding_carries_the_uid_the_version_and_the_status(cluster, proxy):
    bodies = []

    async def keep(request):
        if "/pods/" in request.path:
            bodies.append(await request.json())

    proxy.meddle = keep
    answer = await cluster.submit(lsr("p", 2))
    [binding], [decision] = bodies, await cluster.logged(PodPlaced)
    sent = binding["metadata"]
    assert (sent["uid"], sent["resourceVersion"]) == (answer.manifest["metadata"]["uid"], decision.version)
    assert sent["annotations"][STATUS] == answer.annotations[STATUS]


async def test_throttling_and_server_errors_are_waited_out(cluster, proxy):
    failures = [failure(429, "slow down", **{"Retry-After": "1"}), failure(500, "etcd is tired")]

    async def fail_at_first(request):
        return failures.pop() if binds(request) and failures else None

    proxy.meddle = fail_at_first
    assert (await cluster.submit(lsr("p", 2))).cpus == "0-1"
    assert (failures, await cluster.logged(BindFailed)) == ([], [])


async def test_a_binding_that_landed_without_an_answer_is_found_to_have_landed(cluster, proxy):
    async def swallow_the_answer(request):
        if binds(request):
            proxy.meddle = None
            async with proxy.send(request, await request.read()):
                await asyncio.Event().wait()

    proxy.meddle = swallow_the_answer
    await cluster.submit(lsr("p", 2))
    await eventually(lambda: cluster.logged(PodBound))
    await eventually(lambda: cluster.events("p", "Scheduled"))
    assert await cluster.logged(BindFailed | BindVoided) == []


async def test_a_binding_that_arrives_after_it_was_given_up_is_void(cluster, proxy):
    delayed = []

    async def delay(request):
        if binds(request, "late"):
            delayed.append((request, await request.read()))
            await asyncio.Event().wait()

    proxy.meddle = delay
    await cluster.create(lsr("late", 16))
    await eventually(lambda: delayed)
    assert (await cluster.submit(lsr("next", 16))).refused
    assert (await cluster.bound("next")).cpus == "0-15"
    async with proxy.send(*delayed[0]) as answer:
        assert answer.status == 409
    assert (await cluster.pod("late")).node is None


async def test_a_refused_binding_frees_what_it_held_and_says_why(cluster, proxy):
    async def deny(request):
        return failure(403, "a webhook said no") if binds(request, "denied") else None

    proxy.meddle = deny
    answer = await cluster.submit(lsr("denied", 16))
    assert (answer.reason, "a webhook said no" in answer.message) == ("SchedulerError", True)
    await cluster.create(lsr("next", 16))
    assert (await cluster.bound("next")).cpus == "0-15"
    proxy.meddle = None
    await cluster.delete("next")
    assert (await cluster.bound("denied")).cpus == "0-15"


async def test_a_new_pod_of_the_same_name_does_not_get_the_old_pods_placement(cluster, proxy):
    async def replace_the_pod(request):
        if binds(request):
            proxy.meddle = None
            await cluster.delete("p")
            await cluster.create(lsr("p", 4))

    proxy.meddle = replace_the_pod
    await cluster.create(lsr("p", 2))
    await eventually(lambda: cluster.logged(BindVoided))
    assert (await cluster.bound("p")).cpus == "0-3"


async def test_a_binding_overtakes_the_conditions_of_pods_that_do_not_fit(cluster, proxy):
    bound, misfits = asyncio.Event(), 300

    async def hold_conditions(request):
        if binds(request):
            bound.set()
        elif request.path.endswith("/status"):
            await bound.wait()

    async def all_are_refused():
        return len({each.pod for each in await cluster.logged(PodRefused)}) == misfits

    async def all_are_told():
        return sum(each.reason == "Unschedulable" for each in await cluster.pods()) == misfits

    proxy.meddle = hold_conditions
    cluster.processes[-1].stop()
    cluster.start("binder", "--api-timeout=10m", kubeconfig=proxy.kubeconfig())
    await cluster.create(*(lsr(f"large-{i}", 99) for i in range(misfits)))
    await eventually(all_are_refused)
    assert (await cluster.submit(lsr("p", 2))).cpus == "0-1"
    await eventually(all_are_told)
