"""The oldest supported nats-server beside the shipped one, and servers with settings of a test's own."""

import json
from contextlib import asynccontextmanager

import pytest

from moorage.bus.connection import Bus
from moorage.lab import programs
from moorage.lab.errors import LabError
from moorage.lab.processes import LOOPBACK, Process, free_ports
from tests.support.needs import need
from tests.support.waiting import eventually


def oldest_nats_program():
    try:
        return programs.oldest_nats_server()
    except LabError as error:
        need(False, f"nats-server {programs.OLDEST_NATS_VERSION}: {error}")


@pytest.fixture(name="nats_program", params=["current", "oldest"])
def each_nats_program(request, nats_program):
    """The tests of a module or conftest.py that imports this run on both servers."""
    return nats_program if request.param == "current" else oldest_nats_program()


def skip_before(version, program):
    if programs.nats_version(program) < programs.minor(version):
        pytest.skip(f"nats-server has this from {version} on")


@asynccontextmanager
async def log_on_server_with(program, folder, jetstream=None, **settings):
    """The log on a server with these settings in its configuration file."""
    [port] = free_ports(1)
    config = {"listen": f"{LOOPBACK}:{port}", "jetstream": {"store_dir": str(folder)} | (jetstream or {})} | settings
    (path := folder / "nats.conf").write_text(json.dumps(config, indent=2))
    server = Process("nats-server", [program, "--config", path], folder / "nats.log")
    try:
        await eventually(lambda: "Server is ready" in server.log.read_text() or not server.running)
        assert server.running, server.log.read_text()
        async with Bus(f"nats://{LOOPBACK}:{port}", "test") as bus:
            yield await bus.open_log()
    finally:
        server.stop(grace_seconds=0)
