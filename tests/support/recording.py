"""A run with NUMA, claims, a gang, preemption and a crash. `make recording` keeps its log as this version's fixture."""

import asyncio
import tempfile
from importlib.metadata import version
from itertools import count
from pathlib import Path

from moorage.events.checkpoints import CheckpointWritten
from moorage.lab import hardware, programs, shaped
from moorage.lab.control_plane import control_plane
from moorage.lab.kubelets import Kubelets
from moorage.lab.nats_server import nats_server
from moorage.runtime.tasks import first_to_end
from tests.support.claims import ONE_GPU_PER_ZONE, device_class, with_claim
from tests.support.cluster import Cluster
from tests.support.manifests import SNN, container, ls, lsr, pod
from tests.support.site import USUAL
from tests.support.waiting import eventually

RECORDINGS = Path(__file__).parent.parent / "recordings"
SECRET = "hunter2-must-not-leak"
BOUND = {"database", "worker-0", "worker-1", "secretive", "urgent", "latecomer"}
"""The pods that are bound at the end."""

_GANG = {"gang.scheduling.koordinator.sh/name": "job", "gang.scheduling.koordinator.sh/min-available": "2"}


async def record_run(cluster):
    await first_to_end(_run(cluster), Kubelets(cluster.client).run())


async def _run(cluster):
    moorage = cluster.start("run", "--checkpoint-interval=200ms", "--lease-duration=2s")
    await cluster.add_node("plain")
    await cluster.add_node("gpus", ONE_GPU_PER_ZONE)
    await cluster.create(device_class())
    await shaped.set_config(cluster.client, USUAL)
    on_plain = {"nodeSelector": {"kubernetes.io/hostname": "plain"}}
    await cluster.submit(lsr("database", 4, SNN))
    await cluster.submit(_secretive())
    await _checkpointed(cluster)

    for name in ("worker-0", "worker-1"):
        await cluster.create(*with_claim(lsr(name, 2, SNN, annotations=_GANG)))
    await cluster.bound("worker-0"), await cluster.bound("worker-1")
    await cluster.submit(lsr("too-wide", 10, SNN))
    await cluster.submit(ls("batch", 10, **on_plain))
    await cluster.create(ls("urgent", 8, priorityClassName="system-cluster-critical", **on_plain))
    await cluster.bound("urgent")

    moorage.stop(grace_seconds=0)
    moorage.start()
    await cluster.create(lsr("latecomer", 2, SNN))
    await cluster.bound("latecomer")


def _secretive():
    hidden = {"env": [{"name": "KEY", "value": SECRET}], "command": [SECRET], "args": [f"--token={SECRET}"]}
    annotations = {"example.com/token": SECRET, "kubernetes.io/egress-bandwidth": "20M"}
    annotations["kubectl.kubernetes.io/last-applied-configuration"] = f'{{"env": "{SECRET}"}}'
    containers = {"containers": [container(cpu=1, **hidden)], "initContainers": [container("first", **hidden)]}
    return pod("secretive", annotations=annotations, **containers)


async def _checkpointed(cluster):
    """Changes a label until the log has grown enough for the watcher, and then the planner, to write a checkpoint."""
    turns = count()

    async def probe():
        await cluster.patch("Node", "plain", {"metadata": {"labels": {"turn": str(next(turns))}}})
        writers = [r.origin.writer for r in (await cluster.records())[1] if isinstance(r.event, CheckpointWritten)]
        return "watcher" in writers and writers[-1] == "planner"

    await eventually(probe)


async def _keep(folder, path):
    async with (
        control_plane(programs.kubernetes(), folder) as plane,
        nats_server(programs.nats_server(), folder / "log") as nats,
        plane.client() as client,
    ):
        await hardware.install_topology_api(client)
        cluster = Cluster(plane, client, nats, folder)
        try:
            await record_run(cluster)
        finally:
            for process in cluster.processes:
                process.stop()
        for command in (("events", "--nats", nats.url, "--export", path), ("replay", "--verify", path)):
            status, output = await cluster.command(*command)
            print(output, end="")
            assert status == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        RECORDINGS.mkdir(exist_ok=True)
        asyncio.run(_keep(Path(scratch), RECORDINGS / f"{version('moorage')}.jsonl"))
