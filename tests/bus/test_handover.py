"""What a pool's planner may take over from a predecessor that has stopped cleanly, without fencing every pod."""

from types import SimpleNamespace

import pytest

from moorage.bus.log import STREAM
from moorage.bus.writer import Writer
from moorage.events.control import PlannerStarted, PlannerStopped
from moorage.events.facts import NAMESPACES, NODES, QUEUES, ListEnded, NodeDeleted, NodeSeen
from moorage.events.objects import ObjectDeleted
from moorage.model.config import PlannerConfig
from moorage.model.nodes import Node
from moorage.model.pools import Pools
from moorage.planner.succession import handover

POOLS = Pools("pool", ("gpu",))
CONFIG = PlannerConfig(pools=POOLS, pool="gpu")
OURS, THEIRS = NodeSeen(Node("a", labels={"pool": "gpu"})), NodeSeen(Node("b"))


async def after_stop(log, *, unread=(), pools=POOLS, previous_epoch=1, trim=False, dropped=()):
    """`unread` came after all that the predecessor had read, and before its last message."""
    seen = (await Writer(log, "watcher").append(OURS)).sequence
    for event in unread:
        await Writer(log, "planner" if isinstance(event, PlannerStarted) else "watcher").append(event)
    stop = await Writer(log, "planner-gpu", 1).append(PlannerStopped(("held",), pools, seen, ("gone",)))
    if trim:
        await log.jetstream.purge_stream(STREAM, seq=stop.sequence)
    term = SimpleNamespace(log=log, writer=Writer(log, "planner-gpu", 3), previous_epoch=previous_epoch)
    return await handover(term, CONFIG, dropped)


async def test_changes_elsewhere_leave_the_handover_and_deleted_nodes_join_it(log):
    unread = THEIRS, NodeDeleted("b"), PlannerStarted("", PlannerConfig(pools=POOLS)), ObjectDeleted(NAMESPACES, "x")
    assert await after_stop(log, unread=unread) == (("held",), ("b", "gone"), 6)


@pytest.mark.parametrize(
    "case",
    [
        {"unread": [OURS]},
        {"unread": [OURS, NodeSeen(Node("a"))]},
        {"unread": [ObjectDeleted(next(iter(QUEUES.values())), "team")]},
        {"unread": [ListEnded(NODES)]},
        {"unread": [PlannerStarted("", PlannerConfig())]},
        {"unread": [THEIRS], "trim": True},
        {"pools": None},
        {"pools": Pools("pool", ("gpu", "other"))},
        {"previous_epoch": 2},
        {"dropped": ("old",)},
    ],
)
async def test_any_doubt_means_fencing_all(log, case):
    assert await after_stop(log, **case) is None
