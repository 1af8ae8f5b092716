"""Events that are larger than NATS's default `max_payload`."""

import random

import pytest

from moorage.bus.checkpoints import current_view, latest_view
from moorage.bus.errors import BusError
from moorage.bus.log import STREAM
from moorage.bus.work import decisions, ensure_consumer
from moorage.bus.writer import Writer
from moorage.events.control import PartWritten
from moorage.events.decisions import ProblemFound, Step
from moorage.events.facts import NodeDeleted, NodeSeen
from moorage.events.records import Origin, encode
from moorage.events.subjects import pattern
from moorage.history.exports import Export, write_export
from moorage.history.sources import BusSource
from moorage.history.state import state_at
from moorage.model.nodes import Node
from tests.bus.test_checkpoints import start_watcher

NOISE = random.Random(0).randbytes(1_200_000).hex()
LARGE = NodeSeen(Node("large", labels={"noise": NOISE}))


async def test_a_large_fact_is_read_whole_in_its_place_and_under_its_subject(log):
    await start_watcher(log, 1, [NodeDeleted("before"), LARGE, NodeSeen(Node("after"))])
    view = await current_view(log)
    assert (view.complete, list(view.facts)) == (True, [LARGE, NodeSeen(Node("after"))])
    assert [each.event async for each in log.read(pattern(node="large"))] == [LARGE]
    assert (await log.last(pattern(node="large"))).event == LARGE
    assert len([each async for each in log.read(pattern(PartWritten))]) == 10


async def test_a_fact_that_fits_is_one_plain_message(log):
    fact = NodeSeen(Node("n", labels={"noise": NOISE[:1_000_000]}))
    assert await Writer(log, "watcher", 1).append(fact) == (1, 1)
    assert (await log.jetstream.get_msg(STREAM, 1)).data == encode(Origin(log.id, "watcher", 1, 1), fact)


async def test_a_large_fact_outlasts_trimming_in_a_checkpoint_and_an_export(log, tmp_path):
    sequence = await (await start_watcher(log, 1, [LARGE])).checkpoint()
    await log.jetstream.purge_stream(STREAM, seq=sequence)
    assert list((await latest_view(log)).facts) == [LARGE]
    with (tmp_path / "export").open("wb") as file:
        await write_export(file, log.id, BusSource(log).messages())
    assert list((await state_at(Export(tmp_path / "export"))).facts) == [LARGE]


async def test_a_lost_part_makes_the_view_faulty(log):
    await start_watcher(log, 1, [LARGE])
    await log.jetstream.delete_msg(STREAM, (await log.last(pattern(PartWritten))).sequence)
    assert (await log.last(pattern(node="large"))).event.error == "a part of it is missing or altered"
    assert not (await current_view(log)).complete


async def test_a_large_decision_is_one_delivery_to_one_binder(log):
    await ensure_consumer(log)
    await Writer(log, "planner", 1).append(decision := ProblemFound(Step(1, 1, 0), NOISE, "n"))
    async with decisions(log) as puller:
        [delivery] = await log.with_whole_events(await puller.pull(64))
        await delivery.message.ack_sync()
    assert delivery.record.event == decision


async def test_other_writers_keep_to_one_message(log):
    with pytest.raises(BusError, match="maximum payload"):
        await Writer(log, "enforcer").append(LARGE)
