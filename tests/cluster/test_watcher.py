import asyncio
import json
import sys

import msgspec
import pytest
from aiohttp import web

from moorage.events.facts import ListStarted, NodeSeen, PodSeen
from moorage.kube.watching import Collection
from moorage.runtime.tasks import cancel_all, first_to_end
from moorage.watcher._discovery import Discovery
from tests.support.cluster import PODS, said
from tests.support.manifests import lsr, pod
from tests.support.proxy import failure
from tests.support.waiting import eventually


def watches_pods(request):
    return request.path.endswith("/pods") and "watch" in request.query


async def collect(items):
    return [item async for item in items]


async def pod_lists(cluster):
    return (await cluster.logged(ListStarted)).count(ListStarted("pods"))


async def test_a_list_comes_in_pages(cluster):
    await cluster.create(*(pod(f"p{i}") for i in range(7)))
    assert [len(page) async for page in Collection(cluster.client, PODS, page_size=3).pages()] == [3, 3, 1]


async def test_one_request_serves_all_who_wait_for_an_api(cluster):
    asked = []

    class Counting:
        async def request(self, method, path):
            asked.append(path)
            return await cluster.client.request(method, path)

    discovery = Discovery(Counting(), poll_seconds=3600)
    missing = [asyncio.create_task(discovery.until_listed(f"{name}.example.com", ["v1"])) for name in "abc"]
    missing.append(asyncio.create_task(discovery.until_listed("apps", ["v7"])))
    await asyncio.create_task(discovery.until_listed("apps", ["v7", "v1"]))
    assert asked == ["/apis"]
    assert not any(each.done() for each in missing)
    await cancel_all(missing)


async def test_a_bookmark_moves_an_idle_watch_on(cluster):
    idle = Collection(cluster.client, "/api/v1/namespaces/kube-system/pods", watch_seconds=4)
    assert [page async for page in idle.pages()] == [[]]
    listed_at = idle.version

    async def change_something_else():
        for number in range(600):
            await cluster.create(pod(f"elsewhere-{number}"))
            await asyncio.sleep(0.1)

    async def first_notice():
        assert set(map(len, await eventually(lambda: collect(idle.changes())))) == {0}

    await first_to_end(change_something_else(), first_notice())
    assert int(idle.version) > int(listed_at)


async def test_after_410_it_lists_again_and_drops_what_was_deleted_meanwhile(cluster, proxy):
    server = cluster.plane.processes["kube-apiserver"]
    server.stop(grace_seconds=0)
    server.start()  # so that it has forgotten the first versions
    await cluster.plane.ready()
    await cluster.add_node()
    deleted = asyncio.Event()

    async def too_old(request):
        if watches_pods(request) and not deleted.is_set():
            await deleted.wait()
            return await proxy.forward(request, resourceVersion="1")
        return None

    proxy.meddle = too_old
    await cluster.create(lsr("a", 16))
    await cluster.create(lsr("b", 16))
    process = cluster.start("run", kubeconfig=proxy.kubeconfig())
    await cluster.bound("a")
    await cluster.delete("a")
    deleted.set()
    assert (await cluster.bound("b")).cpus == "0-15"
    await said(process, "too old resource version")


async def test_a_silent_watch_is_given_up_and_resumed_without_a_list(cluster, proxy):
    await cluster.add_node()

    async def go_silent_once(request):
        if watches_pods(request):
            proxy.meddle = None
            await web.StreamResponse().prepare(request)
            await asyncio.Event().wait()

    proxy.meddle = go_silent_once
    cluster.start("run", "--watch-timeout=1s", kubeconfig=proxy.kubeconfig())
    await eventually(lambda: proxy.meddle is None)
    assert (await cluster.submit(lsr("p", 2))).cpus == "0-1"
    assert await pod_lists(cluster) == 1


async def test_deletions_missed_while_it_was_down_free_their_cpus(cluster):
    await cluster.add_node()
    watcher, *_ = (cluster.start(name) for name in ("watcher", "planner", "binder"))
    await cluster.submit(lsr("a", 16))
    assert (await cluster.submit(lsr("b", 16))).refused
    watcher.stop(grace_seconds=0)
    await cluster.delete("a")
    watcher.start()
    assert (await cluster.bound("b")).cpus == "0-15"
    assert "default/a was deleted" in (await cluster.command("explain", "a", "--nats", cluster.nats.url))[1]


async def test_changes_that_scheduling_does_not_read_stay_off_the_log(cluster):
    await cluster.add_node()
    await cluster.create(pod("p", nodeName="n"))
    await said(cluster.start("watcher"), "listed 1 pods")
    await cluster.patch("Pod", "p", {"metadata": {"annotations": {"noise": "1"}}})
    await cluster.patch("Pod", "p", {"metadata": {"labels": {"signal": "1"}}})
    await cluster.patch("Node", "n", {"metadata": {"annotations": {"noise": "1"}}})
    await cluster.patch("Node", "n", {"spec": {"unschedulable": True}})

    async def both_signals():
        pods, nodes = await cluster.logged(PodSeen), await cluster.logged(NodeSeen)
        return pods[-1].pod.labels and nodes[-1].node.cordoned and (len(pods), len(nodes))

    assert await eventually(both_signals) == (2, 2)


@pytest.mark.parametrize("way", ["tokenFile", "exec"])
async def test_rotated_credentials_are_picked_up(cluster, proxy, tmp_path, way):
    token = tmp_path / "token"
    token.write_text("first\n")
    api = "client.authentication.k8s.io/v1"
    head = json.dumps({"apiVersion": api, "kind": "ExecCredential"})
    script = f"import json; print(json.dumps({head} | {{'status': {{'token': open({str(token)!r}).read().strip()}}}}))"
    user = {"tokenFile": str(token), "exec": {"apiVersion": api, "command": sys.executable, "args": ["-c", script]}}

    async def only_the_current_token(request):
        current = request.headers.get("Authorization") == f"Bearer {token.read_text().strip()}"
        return None if current else failure(401, "Unauthorized")

    proxy.meddle = only_the_current_token
    await cluster.add_node()
    cluster.start("run", "--watch-timeout=1s", kubeconfig=proxy.kubeconfig({way: user[way]}))
    assert (await cluster.submit(lsr("a", 2))).cpus == "0-1"
    token.write_text("second\n")
    await eventually(lambda: any(watches_pods(r) and "second" in r.headers["Authorization"] for r in proxy.requests))
    assert (await cluster.submit(lsr("b", 2))).cpus == "2-3"
    assert await pod_lists(cluster) == 1


async def test_a_pod_nested_too_deeply_for_python_is_scheduled_like_any_other(cluster):
    await cluster.add_node()
    for name in ("listed", "watched"):
        await cluster.create(lsr(name, 2, schedulingGates=[{"name": "hold"}]))
        entry = {"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": 0}
        patch = json.dumps({"metadata": {"managedFields": [entry]}, "spec": {"schedulingGates": None}})
        await cluster.patch("Pod", name, msgspec.Raw(patch.replace(": 0", ":" + '{"f:a":' * 1200 + "{}" + "}" * 1200)))
        assert (await cluster.client.request("GET", f"{PODS}/{name}")).count(b'"f:a"') == 1200
        if name == "listed":
            cluster.start("run")
        await eventually(lambda name=name: cluster.events(name, "Scheduled"))
    for name in ("listed", "watched"):
        await cluster.delete(name)


async def test_an_answer_that_is_not_json_is_one_line(cluster, proxy):
    async def portal(request):
        return web.Response(text="<html>Please log in</html>")

    proxy.meddle = portal
    await said(cluster.start("run", kubeconfig=proxy.kubeconfig()), "answer cannot be understood")


async def test_a_group_without_the_collection_counts_as_not_installed(cluster, proxy):
    async def other_resources(request):
        if request.path.startswith("/apis/topology.node.k8s.io/"):
            return web.json_response({"resources": [{"name": "others"}]})
        return None

    proxy.meddle = other_resources
    await cluster.add_node()
    cluster.start("run", kubeconfig=proxy.kubeconfig())
    assert (await cluster.submit(pod("p", 1))).node == "n"
