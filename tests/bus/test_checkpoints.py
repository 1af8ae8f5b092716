import pytest

from moorage.bus.checkpoints import current_view, highest_epoch, latest_view, write_checkpoint
from moorage.bus.log import STREAM
from moorage.bus.trimming import Retention, trim
from moorage.bus.writer import Writer
from moorage.events.checkpoints import ChunkWritten
from moorage.events.control import EpochStarted
from moorage.events.facts import COLLECTIONS, ListEnded, ListStarted, NodeDeleted, NodeSeen
from moorage.events.subjects import pattern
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
