"""What a real nats-server does on a full disk, and what Moorage makes of it."""

import asyncio

import pytest

from moorage.bus import writer
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.bus.writer import Writer
from moorage.events.control import EpochStarted
from moorage.lab.nats_server import nats_server
from moorage.runtime.tasks import cancel_all
from tests.support.disks import disk_fixture  # noqa: F401
from tests.support.waiting import eventually

LARGE = EpochStarted("x" * 10_000)


async def appended(bus):
    try:
        return await Writer(await bus.open_log(), "test").append(LARGE)
    except BusError:
        return None


async def test_a_server_whose_disk_was_full_is_restarted(nats_program, disk, monkeypatch, caplog, request):
    """The shipped server logs its failed write, so no look at the disk need have found it full. The oldest hangs."""
    monkeypatch.setattr(writer, "_ACK_SECONDS", 0.5)
    async with nats_server(nats_program, disk.path) as server, Bus(server.url, "test", lambda _: None) as bus:
        await eventually(lambda: appended(bus))
        log = await bus.open_log()
        disk.fill()
        if "oldest" in request.node.name:
            assert not server._disk.calls_for_restart()
        for change in (disk.free, disk.free):  # room alone does not mend it
            with pytest.raises(BusError, match="though it is connected; if the disk of its store is or was full"):
                await Writer(log, "test").append(LARGE)
            change()
        keeper = asyncio.create_task(server.keep_running())
        await eventually(lambda: appended(bus))
        await cancel_all([keeper])
        assert (await bus.open_log()).id == log.id
    assert caplog.text.count("restarting nats-server") == 1


async def test_a_server_that_started_on_a_full_disk_is_restarted_when_there_is_room(nats_program, disk, caplog):
    (spare := disk.path / "spare").write_bytes(bytes(2**20))
    disk.fill()
    spare.unlink()
    async with nats_server(nats_program, disk.path) as server, Bus(server.url, "test", lambda _: None) as bus:
        log, keeper = await bus.open_log(), asyncio.create_task(server.keep_running())
        with pytest.raises(BusError, match=r"NATS has no room \(insufficient resources\); if the disk"):
            await Writer(log, "test").append(*[LARGE] * 90)
        await eventually(lambda: f"the disk that holds the log in {disk.path} is too full" in caplog.text)
        assert "restarting" not in caplog.text
        disk.free()
        await eventually(lambda: appended(bus))
        await cancel_all([keeper])
    assert caplog.text.count("restarting nats-server") == 1
