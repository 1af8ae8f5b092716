"""Full batches, and the status messages with which nats-server ends a pull request."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from nats.aio.msg import Msg

from moorage.bus.log import STREAM
from moorage.bus.pulling import ConsumerLostError, Puller
from moorage.bus.work import CONSUMER, decisions, ensure_consumer
from moorage.bus.writer import Writer
from moorage.events.facts import NodeSeen
from moorage.model.nodes import Node
from tests.support.decisions import events_in, fences, take
from tests.support.nats_servers import log_on_server_with, skip_before
from tests.support.waiting import eventually


async def until_a_request_waits(log):
    async def one_waits():
        return (await log.jetstream.consumer_info(STREAM, CONSUMER)).num_waiting

    await eventually(one_waits)


async def test_full_batches_of_decisions_come_once_and_in_order(log):
    await ensure_consumer(log)
    await Writer(log, "planner", 1).append(*fences(640))
    async with decisions(log) as puller:
        batches = await take(puller, 640)
        assert puller.behind == 0
    assert events_in(batches) == fences(640)
    assert [delivery.number for batch in batches for delivery in batch] == list(range(1, 641))


async def test_a_reader_keeps_its_consumer_through_full_batches(log):
    await Writer(log, "planner", 1).append(*fences(5000))
    numbers = [delivery.number async for batch in log.deliveries(None, 0, follow=False) for delivery in batch]
    assert numbers == list(range(1, 5001))  # a new consumer would count from 1 again


async def test_a_consumer_that_is_deleted_under_a_request_is_reported(log):
    await ensure_consumer(log)
    async with decisions(log) as puller:
        taking = asyncio.create_task(take(puller, 1))
        await until_a_request_waits(log)
        await log.jetstream.delete_consumer(STREAM, CONSUMER)
        with pytest.raises(ConsumerLostError):
            await taking


async def test_a_message_above_the_usual_bytes_of_a_request_is_read(nats_program, tmp_path):
    event = NodeSeen(Node("n", labels={"big": "x" * 9 * 2**20}))
    async with log_on_server_with(nats_program, tmp_path, max_payload=10 * 2**20) as log, asyncio.timeout(30):
        await Writer(log, "watcher", 1).append(event)
        assert [record.event async for record in log.read()] == [event]


async def test_the_reply_subject_with_a_domain_and_an_account(nats_program, tmp_path):
    skip_before("2.14", nats_program)
    async with log_on_server_with(nats_program, tmp_path, feature_flags={"js_ack_fc_v2": True}) as log:
        await Writer(log, "planner", 1).append(*fences(2))
        await ensure_consumer(log)
        await Writer(log, "planner", 2).append(*fences(5))
        async with decisions(log) as puller:
            [first] = await puller.pull(1)
            assert len(first.message.reply.split(".")) >= 11
            assert (first.number, first.record.sequence, puller.behind) == (1, 3, 4)


class ScriptedServer:
    """Answers each pull request with the next list: a number is a delivery, and a text is a status line."""

    def __init__(self, *answers):
        self.client = SimpleNamespace(new_inbox=lambda: "inbox", max_payload=2**20, publish=AsyncMock())
        self.client.publish.side_effect = self._answer
        self.puller = Puller(self.client, STREAM, CONSUMER)
        self._answers = list(answers)

    async def send(self, *items, reply=""):
        for item in items:
            if isinstance(item, int):
                message = Msg(self.client, "subject", f"$JS.ACK.{STREAM}.{CONSUMER}.1.{item}.{item}.0.0", b"{}")
            else:
                status, _, description = item.partition(" ")
                message = Msg(self.client, reply, headers={"Status": status, "Description": description})
            await self.puller.receive(message)

    async def pull(self, limit):
        return [delivery.number for delivery in await self.puller.pull(limit)]

    async def _answer(self, subject, request, reply):
        await self.send(*self._answers.pop(0), reply=reply)


@pytest.mark.parametrize(
    "notice",
    [
        "404 No Messages",
        "408 Request Timeout",
        "408 Requests Pending",
        "409 Message Size Exceeds MaxBytes",
        "409 Leadership Change",
    ],
)
async def test_after_a_harmless_notice_it_asks_again(notice):
    server = ScriptedServer([1, 2, notice], [3])
    assert [await server.pull(5), await server.pull(5)] == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("notice", "cause"),
    [
        ("409 Consumer Deleted", "Consumer Deleted"),
        ("409 Server Shutdown", "Server Shutdown"),
        ("409 Exceeded MaxWaiting", "Exceeded MaxWaiting"),
        ("503", "no server answers for the consumer"),
        ("499 Not Invented Yet", "Not Invented Yet"),
    ],
)
async def test_any_other_notice_is_raised_after_the_deliveries_that_came_with_it(notice, cause):
    server = ScriptedServer([1, notice, 2])
    assert await server.pull(5) == [1, 2]
    await server.send(3)
    assert await server.pull(5) == [3]
    with pytest.raises(ConsumerLostError, match=cause):
        await server.pull(5)


async def test_batch_completed_may_overtake_its_batch():
    server = ScriptedServer([1, "409 Batch Completed"], [3, 4])
    assert await server.pull(2) == [1]
    asyncio.get_running_loop().call_soon(asyncio.ensure_future, server.send(2))
    assert [await server.pull(2), await server.pull(2)] == [[2], [3, 4]]
