import pytest

from moorage.bus.connection import Bus
from tests.support.auditing import Recorder
from tests.support.browser import browser


@pytest.fixture
async def recorder(world, nats):
    async with Bus(nats.url, "test") as bus:
        yield Recorder(world, await bus.open_log())


@pytest.fixture
async def tab(tmp_path):
    async with browser(tmp_path / "browser") as tab:
        yield tab
