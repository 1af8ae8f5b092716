import pytest

from moorage.bus.checkpoints import current_view, highest_epoch, latest_view, write_checkpoint
from moorage.bus.log import STREAM
from moorage.bus.trimming import Retention, trim
from moorage.bus.writer import Writer
from moorage.events.checkpoints import ChunkWritten
from moorage.events.control import EpochStarted
from moorage.events.facts import COLLECTIONS, ListEnded, ListStarted, NodeDeleted, NodeSeen
from moorage.events.subjects import pattern
from moorage.history.errors import HistoryError
from moorage.history.exports import Export, write_export
from moorage.history.moments import END, Moment
from moorage.history.sources import BusSource
from moorage.history.state import state_at
from moorage.model.nodes import Node
from moorage.watcher.publisher import Publisher

NOTHING_OLD = Retention(seconds=0)


def nodes(*names):
    return [NodeSeen(Node(str(name), labels={"padding": "x" * 1000})) for name in names]


async def start_watcher(log, epoch, facts):
    writer = Writer(log, "watcher", epoch)
    await writer.append(EpochStarted("test"))
    publisher = Publisher(writer)
    await publisher.publish([*map(ListStarted, COLLECTIONS), *facts, *map(ListEnded, COLLECTIONS)])
    return publisher


@pytest.fixture
async def watcher(log):
    return await start_watcher(log, 1, nodes(*range(400)))


async def assert_whole(log, watcher):
    view = await current_view(log)
    assert view.complete
    assert sorted(view.facts, key=str) == sorted(watcher.facts, key=str)


async def test_a_reader_loads_the_checkpoint_and_reads_on(log, watcher):
    sequence = await watcher.checkpoint()
    await watcher.publish([NodeDeleted("7"), *nodes("new")])
    assert (await latest_view(log)).sequence == sequence
    await assert_whole(log, watcher)


async def test_a_checkpoint_with_a_missing_chunk_is_passed_over_and_never_trimmed_to(log, watcher):
    whole = await watcher.checkpoint()
    await watcher.publish(nodes("new"))
    await watcher.checkpoint()
    await log.jetstream.delete_msg(STREAM, (await log.last(pattern(ChunkWritten))).sequence)
    assert (await latest_view(log)).sequence == whole
    assert await trim(log, NOTHING_OLD) <= whole
    assert "missing" in (await current_view(log)).fault


async def test_the_checkpoint_of_a_replaced_watcher_is_void(log, watcher):
    successor = await start_watcher(log, 2, nodes("only"))
    await watcher.checkpoint()
    await assert_whole(log, successor)


async def test_young_history_stays(log, watcher):
    await watcher.checkpoint()
    assert await trim(log, Retention()) == 1


@pytest.mark.parametrize("retention", [NOTHING_OLD, Retention(bytes=1)], ids=["age", "size"])
async def test_trimming_keeps_the_live_facts_and_the_epoch(log, watcher, retention):
    await watcher.checkpoint()
    await watcher.publish(nodes("new"))
    sequence = await watcher.checkpoint()
    await trim(log, retention)
    assert ((await log.verify()).first_seq, await highest_epoch(log, "watcher")) == (sequence, 1)
    await assert_whole(log, watcher)


async def test_trimming_by_size_takes_no_more_than_it_must(log, watcher):
    first = await watcher.checkpoint()
    await watcher.checkpoint()
    assert await trim(log, Retention(bytes=(await log.verify()).bytes - 1)) == first


async def test_trimming_waits_for_the_planner(log, watcher):
    planner = Writer(log, "planner", 1)
    await planner.append(EpochStarted("test"))
    first = await watcher.checkpoint()
    assert await trim(log, NOTHING_OLD) == 1
    await write_checkpoint(planner, [b"{}"], first)
    await watcher.checkpoint()
    assert await trim(log, NOTHING_OLD) == first


async def test_the_bus_and_its_export_tell_the_same_past(log, watcher, tmp_path):
    first = await watcher.checkpoint()
    await watcher.publish([NodeDeleted(str(name)) for name in range(400)] + nodes(*range(1000, 1700)))
    await watcher.checkpoint()
    await log.jetstream.purge_stream(STREAM, seq=first)
    records = [record async for record in log.read()]
    deleted = [record for record in records if isinstance(record.event, NodeDeleted)]
    with (tmp_path / "export").open("wb") as file:
        await write_export(file, log.id, BusSource(log).messages())

    for source in (BusSource(log), Export(tmp_path / "export")):
        assert await source.span() == (first, records[-1].sequence, records[0].time_ms, records[-1].time_ms)
        assert [record async for record in source.read()] == records
        assert [r async for r in source.read(pattern(NodeDeleted), after=deleted[9].sequence)] == deleted[10:]
        for time_ms in (records[0].time_ms, deleted[200].time_ms, records[1050].time_ms, records[-1].time_ms + 1):
            assert await source.last_by(time_ms) == max(r.sequence for r in records if r.time_ms <= time_ms)
        for moment, count in [(Moment(first), 400), (Moment(deleted[99].sequence), 300), (END, 700)]:
            view = await state_at(source, moment)
            assert (len(view.facts), view.complete) == (count, True)
        for moment in (Moment(first - 1), Moment(time_ms=records[0].time_ms - 1)):
            with pytest.raises(HistoryError, match=f"does not reach back .* begins with message {first}"):
                await state_at(source, moment)
