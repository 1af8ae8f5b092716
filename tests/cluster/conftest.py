import asyncio

import pytest

from moorage.lab import hardware, programs
from moorage.lab.control_plane import CONTROLLERS, ControlPlane
from tests.support.cluster import Cluster
from tests.support.proxy import proxy_to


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


@pytest.fixture
async def cluster(plane, nats, tmp_path):
    async with plane.client() as client:
        cluster = Cluster(plane, client, nats, tmp_path)
        yield cluster
        for process in cluster.processes:
            process.stop(grace_seconds=0)
        logs = {process.log.name: process.log.read_text() for process in cluster.processes}
        print(*(f"--- {name}\n{text}" for name, text in logs.items()), sep="\n")
        await cluster.clear()
        assert [name for name, text in logs.items() if "Traceback" in text] == []


@pytest.fixture
async def proxy(plane, tmp_path):
    async with proxy_to(plane, tmp_path) as proxy:
        yield proxy
