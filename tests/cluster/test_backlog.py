"""A backlog of several full batches, on the shipped nats-server and on the oldest."""

import asyncio

from loadtests.rig.running import warnings_in
from tests.support.manifests import node, pod
from tests.support.nats_servers import each_nats_program  # noqa: F401

NODES, PODS = 4, 200  # a binder pulls 64 decisions at a time


async def test_a_backlog_is_bound_without_a_warning(cluster):
    await asyncio.gather(*(cluster.create(node(f"n{i}")) for i in range(NODES)))
    await cluster.create(*(pod(f"p{i}", "100m") for i in range(PODS)))
    moorage = cluster.start("run", "--lease-duration=60s", "--reissue-after=60s")  # a slow machine causes no warning
    await cluster.all_bound(PODS)
    assert warnings_in(moorage.log) == []
