import pytest

from moorage.bus.connection import Bus
from tests.support.auditing import Recorder


@pytest.fixture
async def recorder(world, nats):
    async with Bus(nats.url, "test") as bus:
        yield Recorder(world, await bus.open_log())
