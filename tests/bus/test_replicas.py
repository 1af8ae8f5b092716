import asyncio
from contextlib import aclosing
from unittest.mock import AsyncMock

import pytest
from nats.js.api import ClusterInfo

from loadtests.rig.nats_cluster import nats_cluster
from moorage.bus import desired
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError, attempting
from moorage.bus.log import STREAM
from moorage.bus.work import CONSUMER, decisions, ensure_consumer
from moorage.bus.writer import Writer
from moorage.events.facts import NodeDeleted
from tests.support.decisions import events_in, fences, take
from tests.support.waiting import eventually


@pytest.fixture
async def servers(nats_program, tmp_path):
    async with nats_cluster(nats_program, tmp_path) as cluster:
        yield cluster


async def persistently(attempt):
    """As a service would: any failure of the bus may pass."""

    async def probe():
        try:
            with attempting("try"):
                return await attempt()
        except BusError as error:
            print(error)

    return await eventually(probe)


async def copies(log):
    """The copies of the two streams that have caught up, and all copies of the binders' consumer.

    On nats-server 2.9, a new copy of an idle consumer can stay behind until the next delivery. A consumer that is
    gaining copies may tell nothing of its cluster.
    """
    streams = [await log.jetstream.stream_info(name) for name in (STREAM, desired.STREAM)]
    consumer = await log.jetstream.consumer_info(STREAM, CONSUMER)
    caught_up = [1 + sum(peer.current for peer in info.cluster.replicas or ()) for info in streams]
    return [*caught_up, consumer.cluster and 1 + len(consumer.cluster.replicas or ())]


async def open_everything(bus, replicas):
    async def attempt():
        log = await bus.open_log(replicas=replicas)
        await ensure_consumer(log)
        await desired.DesiredStates.open(log, 1, replicas)
        return log

    return await persistently(attempt)


async def until_three_copies(log):
    async def attempt():
        return await copies(log) == [3, 3, 3]

    await persistently(attempt)


@pytest.mark.long
async def test_services_that_start_together_share_a_log_that_outlasts_a_partition(servers):
    async def start(url):
        async with Bus(url, "test") as bus:
            await open_everything(bus, 3)

    await asyncio.gather(*map(start, servers.urls * 2))
    async with Bus(servers.url, "test", lambda error: None) as bus:
        log = await open_everything(bus, 3)
        await until_three_copies(log)
        await Writer(log, "watcher", 1).append(NodeDeleted("before"))
        for link in servers.links_of(servers.urls.index(log.client.connected_url.geturl())):
            link.cut()

        async def go_on():
            await bus.open_log()
            return await Writer(log, "watcher", 2).append(NodeDeleted("after"))

        await persistently(go_on)

        async def first_event():
            async with aclosing(log.follow()) as batches:
                return (await anext(batches))[0].event

        await persistently(first_event)
        # A third of the new consumers go to the lost server. Without asking again, hardly a reader would get through.
        outcomes = await asyncio.gather(*(first_event() for _ in range(30)), return_exceptions=True)
        assert outcomes.count(NodeDeleted("before")) >= 28
        assert (await bus.open_log()).id == log.id


async def test_the_count_is_raised_on_existing_streams_and_never_lowered(servers):
    async with Bus(servers.url, "test") as bus:
        log = await open_everything(bus, 1)
        await Writer(log, "watcher", 1).append(NodeDeleted("kept"))
        assert await copies(log) == [1, 1, 1]
        with pytest.raises(BusError, match=r"cannot keep 5 copies of the stream MOORAGE: .*lower --log-replicas"):
            await bus.open_log(replicas=5)

        assert (await open_everything(bus, 3)).id == log.id
        await until_three_copies(log)
        await open_everything(bus, 1)
        assert (await log.jetstream.stream_info(STREAM)).config.num_replicas == 3

        async def read():
            return [record.event async for record in log.read()]

        # On nats-server 2.9, a read just after the count was raised can come back empty.
        assert await persistently(read) == [NodeDeleted("kept")]


async def test_replicated_decisions_come_a_batch_at_a_time(servers):
    async with Bus(servers.url, "test") as bus:
        log = await open_everything(bus, 3)
        await until_three_copies(log)
        await Writer(log, "planner", 1).append(*fences(1280))
        async with decisions(log) as puller:
            batches = await take(puller, 1280)
    assert events_in(batches) == fences(1280)
    assert max(map(len, batches)) <= 64


async def test_a_copy_without_a_leader_is_not_believed(bus, log, monkeypatch):
    stale = await log.jetstream.stream_info(STREAM)
    stale.config.description, stale.cluster = "Moorage log deleted", ClusterInfo(name="lab")
    monkeypatch.setattr(log.jetstream, "stream_info", AsyncMock(return_value=stale))
    for ask in (bus.open_log, log.verify):
        with pytest.raises(BusError, match="has a copy of MOORAGE without a leader"):
            await ask()


async def test_a_lone_server_cannot_keep_three_copies(bus):
    for _ in ("missing", "existing"):
        with pytest.raises(BusError, match=r"cannot keep 3 copies .*lower --log-replicas"):
            await bus.open_log(replicas=3)
        await bus.open_log()
