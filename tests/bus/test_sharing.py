"""The services of one process share one consumer, and each still gets every message once and in order."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from moorage.bus._sharing import SharedReader
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.bus.log import STREAM
from moorage.bus.writer import Writer
from moorage.events.facts import NodeDeleted
from moorage.runtime.tasks import cancel_all
from tests.support.waiting import eventually


class Service:
    def __init__(self, log, after):
        self.names, self.task = [], asyncio.create_task(self._follow(log, after))

    async def _follow(self, log, after):
        async with aclosing(log.follow(after=after)) as batches:
            async for batch in batches:
                self.names += [record.event.node for record in batch if isinstance(record.event, NodeDeleted)]


class Process:
    def __init__(self, nats, log, stack):
        self.written, self.services = [], []
        self._url, self._stack, self._shared, self._writer = nats.url, stack, SharedReader(), Writer(log, "watcher", 1)

    async def start(self, after=0):
        bus = await self._stack.enter_async_context(Bus(self._url, "test", lambda error: None, self._shared))
        self.services.append(Service(await bus.open_log(), after))
        return self.services[-1]

    async def write(self):
        self.written.append(str(len(self.written)))
        await self._writer.append(NodeDeleted(self.written[-1]))

    async def until_one_consumer(self):
        async def probe():
            await self.write()
            await self.until_all_have_read()
            return (await self._writer.log.verify()).consumer_count == 1

        await eventually(probe)

    async def until_all_have_read(self):
        running = [each for each in self.services if not each.task.done()]
        await eventually(lambda: all(each.names[-1:] == self.written[-1:] for each in running))


@pytest.fixture
async def process(nats, log):
    async with AsyncExitStack() as stack:
        yield (process := Process(nats, log, stack))
        await cancel_all([each.task for each in process.services])


async def test_services_that_come_and_go_share_one_consumer_and_miss_nothing(process):
    for _ in range(3):
        await process.start()
        await process.until_one_consumer()
    for leaving in process.services[:3]:  # one of them has the consumer
        await process.start()
        await cancel_all([leaving.task])
        await process.write()
        await process.until_one_consumer()
        assert leaving.names == process.written[: len(leaving.names)]
    assert [each.names for each in process.services[3:]] == [process.written] * 3


async def test_each_starts_where_it_asked(process):
    for _ in range(3):
        await process.write()
    early, late = await process.start(), await process.start(after=2)
    await process.until_one_consumer()
    assert (early.names, late.names) == (process.written, process.written[2:])


async def test_all_learn_that_the_log_is_gone(process, log, bus):
    services = [await process.start() for _ in range(3)]
    await process.until_one_consumer()
    await log.jetstream.delete_stream(STREAM)
    await bus.open_log()
    errors = await asyncio.gather(*(each.task for each in services), return_exceptions=True)
    assert all(isinstance(each, BusError) for each in errors)
