import os
import warnings

import pytest
from hypothesis import HealthCheck, settings

from moorage.runtime._gc import raise_gc_thresholds

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # or a stand-in driver's threads abort the programs that tests start
raise_gc_thresholds()
pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--installed", action="store_true", help="run tests/cluster with the chart's tokens and logins")


@pytest.fixture
def world():
    from tests.support.world import World

    return World()


@pytest.fixture(scope="session")
def nats_program():
    from moorage.lab import programs

    program = programs.nats_server()
    if programs.nats_version(program) < programs.minor(programs.NATS_VERSION):
        problem = f"{program} is older than nats-server {programs.NATS_VERSION}, which Moorage ships"
        if os.environ.get("CI"):
            pytest.fail(problem)
        warnings.warn(problem, stacklevel=1)
    return program


@pytest.fixture
async def nats(nats_program, tmp_path):
    from moorage.lab.nats_server import nats_server

    async with nats_server(nats_program, tmp_path / "nats") as server:
        yield server
