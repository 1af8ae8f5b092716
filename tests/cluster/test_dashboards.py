"""The dashboard beside real services that stop, and Grafana's queries against a real Prometheus."""

import json
import re
import signal

import aiohttp
import pytest

from moorage.kube.manifests import CRDS
from moorage.lab import apis, programs
from moorage.lab.processes import LOOPBACK, Process, free_ports
from moorage.model._queues import QueueApi
from tests.support.browser import browser
from tests.support.manifests import node
from tests.support.queues import GPU, gpu_node, queue, queued
from tests.support.telemetry import Probe
from tests.support.waiting import eventually


async def test_the_page_says_that_it_is_stale_wherever_it_is_scrolled(cluster, tmp_path):
    await cluster.create(*(node(f"n-{n}") for n in range(24)))
    [port] = free_ports(1)
    watcher = cluster.start("watcher", "--lease-duration=2s")
    auditor = cluster.start("auditor", f"--dashboard={LOOPBACK}:{port}")
    await eventually(lambda: "the dashboard is at" in auditor.log.read_text())
    async with browser(tmp_path / "browser") as tab:
        await tab.open(f"http://{LOOPBACK}:{port}/", height=400)
        await tab.shows(".node", "n-23")
        assert await tab.evaluate("scrollTo(0, 10000), scrollY") > 500
        api_server = cluster.plane.processes["kube-apiserver"]
        for frozen, words in ((auditor, "the auditor is slow"), (api_server, "cannot reach the API server")):
            await eventually(tab.is_fresh)
            frozen.send(signal.SIGSTOP)
            try:
                await tab.warns(words)
            finally:
                frozen.send(signal.SIGCONT)
        await eventually(tab.is_fresh)
        watcher.stop()
        await tab.warns("the watcher has stopped")
        auditor.stop()
        await tab.warns("the auditor does not answer")


@pytest.fixture
async def with_queues(cluster):
    await apis.install_queues(cluster.client, api := QueueApi.VOLCANO)
    yield
    await cluster.client.request("DELETE", f"{CRDS}/{api.resource}.{api}")


@pytest.mark.usefixtures("with_queues")
async def test_every_query_of_the_grafana_dashboard_has_an_answer(cluster, tmp_path, pytestconfig):
    board = json.loads((pytestconfig.rootpath / "deploy/k8s/chart/files/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
    queries += re.findall(
        r"moorage_queue_\w+(?:{.*?})?", (pytestconfig.rootpath / "deploy/k8s/alerts.yaml").read_text()
    )
    probe, [port] = Probe(), free_ports(1)
    scraping = {"job_name": "moorage", "static_configs": [{"targets": [f"{LOOPBACK}:{probe.port}"]}]}
    config = {"global": {"scrape_interval": "250ms"}, "scrape_configs": [scraping]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    flags = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"
    command = [programs.prometheus(), *flags, f"--web.listen-address={LOOPBACK}:{port}"]
    cluster.processes.append(Process("prometheus", command, tmp_path / "prometheus.log"))
    await cluster.create(gpu_node("n"), queue("a", deserved=0), queue("b", deserved=8))
    cluster.start("run", probe.flag, "--dashboard=off")

    async with aiohttp.ClientSession(f"http://{LOOPBACK}:{port}") as session:

        async def values(query):
            query = query.replace("$__rate_interval", "1m").replace("$resource", GPU)
            try:
                response = await session.get("/api/v1/query", params={"query": query})
            except aiohttp.ClientConnectionError:
                return []
            assert response.status in (200, 503), await response.text()
            results = (await response.json())["data"]["result"] if response.ok else []
            return [float(each["value"][1]) for each in results if each["value"][1] != "NaN"]

        await cluster.submit(queued("borrower", "a", 6, terminationGracePeriodSeconds=0))
        await eventually(lambda: values("moorage_pod_wait_seconds_count"))
        await cluster.create(queued("owner", "b", 6))
        await cluster.bound("owner")
        await cluster.submit(queued("small", "a", 1))
        await cluster.submit(queued("waiting", "a", 3))
        for query in queries:
            await eventually(lambda query=query: values(query), 15)

        async def gpus():
            return [await values(f'moorage_gpus{{state="{each}"}}') for each in ("held", "free", "wanted")] == [
                [7],
                [1],
                [3],
            ]

        await eventually(gpus)
