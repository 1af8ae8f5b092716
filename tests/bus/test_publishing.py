import asyncio

import pytest

from moorage.bus.errors import BusError, attempting
from tests.support.nats_servers import log_on_server_with, skip_before

SUBJECT = "moorage.v1.control.x._._._"


async def publish(log, *messages):
    with attempting("publish"):
        async with log.outbox.batch() as batch:
            for subject, data, headers in messages:
                await batch.add(subject, data, headers)
                await asyncio.sleep(0)
            return await batch.stored()


async def test_batches_side_by_side_each_learn_their_own_sequences(log):
    batches = [[f"{batch}.{index}".encode() for index in range(12)] for batch in range(12)]
    stored = await asyncio.gather(*(publish(log, *((SUBJECT, data, None) for data in each)) for each in batches))
    assert [[(await log.jetstream.get_msg("MOORAGE", seq)).data for seq in each] for each in stored] == batches


@pytest.mark.parametrize(
    ("subject", "headers", "cause"),
    [(SUBJECT, {"Nats-Expected-Stream": "OTHER"}, "expected stream"), ("nowhere", None, "the stream is gone")],
)
async def test_one_refusal_fails_the_batch(log, subject, headers, cause):
    with pytest.raises(BusError, match=cause):
        await publish(log, (SUBJECT, b"1", None), (subject, b"2", headers), (SUBJECT, b"3", None))


async def test_a_message_that_the_server_drops_for_its_ingest_limit_fails_the_batch(nats_program, tmp_path):
    skip_before("2.11", nats_program)
    async with log_on_server_with(nats_program, tmp_path, {"max_buffered_size": 1000}) as log:
        with pytest.raises(BusError, match="too many requests"):
            await publish(log, (SUBJECT, b"x" * 2000, None))


async def test_a_subscriber_that_answers_is_not_taken_for_jetstream(log):
    await log.client.subscribe("elsewhere", cb=answer_politely)
    with pytest.raises(BusError, match="not JetStream's"):
        await publish(log, ("elsewhere", b"1", None))


async def answer_politely(message):
    await message.respond(b"thank you")
