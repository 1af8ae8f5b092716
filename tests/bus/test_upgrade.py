"""What Moorage 0.1.0 stored on the oldest nats-server opens on the current one."""

import json
from pathlib import Path

import nats as nats_py
import pytest

from moorage.bus.checkpoints import latest_view
from moorage.bus.connection import Bus
from moorage.bus.desired import DesiredStates
from moorage.bus.work import decisions, ensure_consumer
from moorage.bus.writer import Writer
from moorage.lab.nats_server import nats_server
from moorage.model.desired import DesiredState
from tests.support.decisions import fences, take
from tests.support.nats_servers import oldest_nats_program

HEADER, *RECORDED, _ = map(json.loads, (Path(__file__).parents[1] / "recordings/0.1.0.jsonl").read_text().splitlines())
DECISIONS = [line["sequence"] for line in RECORDED if ".decision." in line["subject"]]
DONE = 5

# The requests of 0.1.0, without the fields that it left at the server's defaults.
LOG = {"name": "MOORAGE", "description": f"Moorage log {HEADER['log']}", "subjects": ["moorage.v1.*.*.*.*.*"]}
NODES = {"name": "MOORAGE_NODES", "subjects": ["moorage.v1.desired.*"], "max_msgs_per_subject": 1, "allow_direct": True}
BINDERS = {
    "durable_name": "binders",
    "deliver_policy": "new",
    "filter_subject": "moorage.v1.decision.*.*.*.*",
    "ack_policy": "explicit",
    "ack_wait": 10,
    "max_ack_pending": 8192,
}


async def store_as_0_1_0(url):
    """The binders have done the first decisions. Each node has had two desired states."""
    async with await nats_py.connect(url) as client:
        jetstream = client.jetstream()
        await jetstream.add_stream(**LOG)
        await jetstream.add_stream(**NODES)
        await jetstream.add_consumer("MOORAGE", **BINDERS)
        for line in RECORDED:
            await jetstream.publish(line["subject"], json.dumps(line["message"], separators=(",", ":")).encode())
        for number, (node, total) in enumerate([("a", 1), ("b", 2), ("a", 3), ("b", 4)], 1):
            event = {"kind": "DesiredStateSet", "desired": {"node": node, "total": total}}
            origin = {"log": HEADER["log"], "writer": "registrar", "epoch": 1, "number": number}
            message = origin | {"affects_ledger": False, "event": event}
            await jetstream.publish(f"moorage.v1.desired.{node}", json.dumps(message).encode())
        binder = await jetstream.pull_subscribe_bind("binders", "MOORAGE")
        for decision in await binder.fetch(DONE, timeout=30):
            await decision.ack_sync(30)


@pytest.mark.parametrize("nats_program", ["current"], indirect=True)
async def test_a_data_directory_of_0_1_0_opens_whole(nats_program, tmp_path):
    async with nats_server(oldest_nats_program(), tmp_path) as old:
        await store_as_0_1_0(old.url)
        async with Bus(old.url, "test") as bus:
            log = await bus.open_log(create=False)
            before = [record async for record in log.read()]
            checkpointed = (await latest_view(log)).sequence
    assert len(before) == len(RECORDED)

    async with nats_server(nats_program, tmp_path) as new, Bus(new.url, "test") as bus:
        log = await bus.open_log(create=False)
        assert log.id == HEADER["log"]
        assert [record async for record in log.read()] == before
        assert (await latest_view(log)).sequence == checkpointed > 0

        states = await DesiredStates.open(log, 2)
        assert await states.load() == [DesiredState("a", total=3), DesiredState("b", total=4)]
        await states.publish([DesiredState("a", total=5)])
        await states.verify()

        await ensure_consumer(log)
        appended = await Writer(log, "planner", 9).append(*fences(1))
        assert appended.sequence == len(RECORDED) + 1
        due = [*DECISIONS[DONE:], appended.sequence]
        async with decisions(log) as puller:
            assert [each.record.sequence for batch in await take(puller, len(due)) for each in batch] == due
