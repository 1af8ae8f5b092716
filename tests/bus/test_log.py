import asyncio
import shutil
from contextlib import aclosing

import pytest

from moorage.bus.connection import Bus
from moorage.bus.errors import BusError, LogReplacedError
from moorage.bus.log import STREAM, Anchor
from moorage.bus.writer import Writer
from moorage.events.facts import NodeDeleted, NodeSeen, PodDeleted
from moorage.events.subjects import pattern
from moorage.model.nodes import Node
from moorage.model.pods import PodRef
from tests.support.waiting import eventually


def deletions(*names):
    return [NodeDeleted(str(name)) for name in names]


async def take(batches, count):
    records = []
    while len(records) < count:
        records += await anext(batches)
    return [record.event for record in records]


async def restart(nats, log, meanwhile=lambda: None):
    nats.process.stop()
    await eventually(lambda: not log.client.is_connected)
    meanwhile()
    nats.process.start()
    await eventually(lambda: log.client.is_connected)


async def test_services_that_start_together_agree_on_one_log(nats):
    async def open_one():
        async with Bus(nats.url, "test") as bus:
            return (await bus.open_log()).id

    assert len(set(await asyncio.gather(*(open_one() for _ in range(5))))) == 1


async def test_events_come_back_in_order_and_numbered(log):
    events = deletions(*range(1500))
    assert await Writer(log, "watcher", 4).append(*events) == (1500, 1500)
    records = [record async for record in log.read()]
    assert [record.event for record in records] == events
    assert [record.origin for record in records] == [(log.id, "watcher", 4, n) for n in range(1, 1501)]


async def test_more_bytes_than_one_pull_may_carry(log):
    events = [NodeSeen(Node(str(i), labels={"big": "x" * 200_000})) for i in range(100)]
    await Writer(log, "watcher", 1).append(*events)
    assert [record.event async for record in log.read()] == events


async def test_a_reader_can_pick_one_kind_one_node_or_one_pod(log):
    a, b = PodDeleted(PodRef("1", "ns", "a.b"), "x.y"), PodDeleted(PodRef("2", "ns", "*"), "x")
    await Writer(log, "watcher", 1).append(a, b, node := NodeDeleted("x.y"))

    async def matching(*kind, **parts):
        return [record.event async for record in log.read(pattern(*kind, **parts))]

    assert await matching(PodDeleted) == [a, b]
    assert await matching(node="x.y") == [a, node]
    assert await matching(namespace="ns", name="*") == [b]
    assert await matching(name="nobody") == []


async def test_a_reader_goes_on_where_it_was_after_the_server_restarts(nats, log):
    writer = Writer(log, "watcher", 1)
    async with aclosing(log.follow()) as batches:
        await writer.append(*deletions(1, 2))
        assert await take(batches, 2) == deletions(1, 2)
        await restart(nats, log)
        await writer.append(*deletions(3))
        assert await take(batches, 1) == deletions(3)


async def test_a_replaced_stream_stops_readers_and_writers(bus, log):
    writer = Writer(log, "watcher", 1)
    async with aclosing(log.follow()) as batches:
        await writer.append(*deletions(1))
        await take(batches, 1)
        await log.jetstream.delete_stream(STREAM)
        successor = await bus.open_log()
        await Writer(successor, "watcher", 2).append(*deletions(*range(100)))
        assert successor.id != log.id
        with pytest.raises(LogReplacedError):
            await anext(batches)
    with pytest.raises(LogReplacedError):
        await writer.guard()


async def test_a_log_that_was_rewound_and_has_grown_again_is_noticed(nats, log, tmp_path):
    store, backup = tmp_path / "nats/jetstream", tmp_path / "backup"
    writer = Writer(log, "watcher", 1)
    await writer.append(*deletions(1))
    await restart(nats, log, lambda: shutil.copytree(store, backup))
    await writer.append(*deletions(2, 3))
    async with aclosing(log.follow()) as batches:
        await take(batches, 3)
        await restart(nats, log, lambda: (shutil.rmtree(store), backup.rename(store)))
        await Writer(log, "binder").append(*deletions(*"abcdef"))
        with pytest.raises(LogReplacedError, match="rewound"):
            await anext(batches)
    with pytest.raises(LogReplacedError, match="rewound"):
        await writer.guard()


async def test_a_follower_that_starts_beyond_the_end_of_the_log_is_stopped(log):
    await Writer(log, "watcher", 1).append(*deletions(1, 2))
    with pytest.raises(LogReplacedError, match="rewound to before message 3"):
        await asyncio.wait_for(anext(log.follow(after=3)), 30)


async def test_a_reader_that_trimming_has_overtaken_is_stopped(log):
    await Writer(log, "watcher", 1).append(*deletions(*range(10)))
    await log.jetstream.purge_stream(STREAM, seq=6)
    with pytest.raises(LogReplacedError, match="trimmed"):
        await anext(log.follow(after=2))


async def test_trimming_in_the_midst_of_a_check_is_not_taken_for_a_rewind(log, monkeypatch):
    await Writer(log, "watcher", 1).append(*deletions(*range(10)))
    get_msg = log.jetstream.get_msg
    anchor = Anchor(2, (await get_msg(STREAM, 2)).data)

    async def trim_first(stream, sequence):
        await log.jetstream.purge_stream(STREAM, seq=6)
        return await get_msg(stream, sequence)

    monkeypatch.setattr(log.jetstream, "get_msg", trim_first)
    assert (await log.verify(anchor)).first_seq == 6
    with pytest.raises(LogReplacedError, match="rewound"):
        await log.verify(Anchor(11, anchor.data))


async def test_a_publish_that_is_not_acknowledged_fails(nats, log):
    nats.process.stop(grace_seconds=0)
    with pytest.raises(BusError, match="cannot append"):
        await Writer(log, "watcher", 1).append(*deletions(1, 2))


async def test_a_password_is_not_shown(nats):
    nats.process.stop()
    with pytest.raises(BusError, match=f"cannot reach NATS at {nats.url}: connection refused"):
        await Bus(nats.url.replace("//", "//user:hunter2@"), "test").open_log()
