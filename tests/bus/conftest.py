import pytest

from moorage.bus.connection import Bus
from tests.support.nats_servers import each_nats_program  # noqa: F401


@pytest.fixture
async def bus(nats):
    async with Bus(nats.url, "test", lambda error: None) as bus:
        yield bus


@pytest.fixture
async def log(bus):
    return await bus.open_log()
