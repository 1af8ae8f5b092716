import asyncio
from contextlib import AsyncExitStack

import pytest

from moorage.bus.connection import Bus
from moorage.kube.errors import StatusError
from moorage.kube.manifests import CRDS
from moorage.lab import hardware, programs, shaped
from moorage.lab.control_plane import CONTROLLERS, ControlPlane
from moorage.lab.wiring import wiring
from tests.support.cluster import Cluster
from tests.support.confined import confined, install
from tests.support.manifests import node
from tests.support.needs import need_root
from tests.support.proxy import proxy_to
from tests.support.site import Site
from tests.support.waiting import eventually


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    plane = ControlPlane(programs.kubernetes(), tmp_path_factory.mktemp("control-plane"))

    async def start():
        await plane.start(CONTROLLERS)
        async with plane.client() as client:
            await hardware.install_topology_api(client)

    try:
        asyncio.run(start())
        yield plane
    finally:
        plane.stop()


@pytest.fixture(scope="package")
def installed(plane, pytestconfig, tmp_path_factory):
    """The chart, if --installed is given."""
    return asyncio.run(install(plane, tmp_path_factory.mktemp("chart"))) if pytestconfig.option.installed else None


@pytest.fixture
async def cluster(plane, installed, nats, nats_program, tmp_path):
    async with plane.client() as client, AsyncExitStack() as stack:
        if installed:
            cluster = await stack.enter_async_context(confined(installed, client, nats_program, tmp_path))
        else:
            cluster = Cluster(plane, client, nats, tmp_path)
        yield cluster
        for process in cluster.processes:
            process.stop(grace_seconds=0)
        logs = {process.log.name: process.log.read_text() for process in cluster.processes}
        print(*(f"--- {name}\n{text}" for name, text in logs.items()), sep="\n")
        await cluster.clear()
        assert [name for name, text in logs.items() if "Traceback" in text] == []


@pytest.fixture
async def slo_cluster(cluster):
    """It leaves neither the ConfigMap nor the NodeSLO API to the tests that follow."""
    yield cluster
    for process in cluster.processes:
        process.stop(grace_seconds=0)

    async def gone():
        try:
            await cluster.client.request("DELETE", f"{CRDS}/nodeslos.slo.koordinator.sh")
        except StatusError as error:
            return error.code == 404

    await cluster.client.request("DELETE", shaped.CONFIG_MAPS)
    await eventually(gone)


@pytest.fixture
async def site(slo_cluster):
    need_root("ip", "tc", "nft")
    slo_cluster.start("run")
    await slo_cluster.create(node(shaped.NODE))
    with wiring() as wired:
        async with wired.node.namespace.relay(slo_cluster.nats.url), Bus(slo_cluster.nats.url, "test") as bus:
            yield Site(slo_cluster, wired, await bus.open_log())


@pytest.fixture
async def proxy(plane, tmp_path):
    async with proxy_to(plane, tmp_path) as proxy:
        yield proxy
