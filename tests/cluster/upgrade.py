"""Upgrades a running release 0.1.0, goes back as docs/migration.md says, and then back to kube-scheduler.

`make upgrade-test` runs it. It installs that release from git, with its own dependencies.
"""

import subprocess
import sys

import pytest

from moorage.lab import devices
from tests.support import claims
from tests.support.cluster import said
from tests.support.manifests import SNN, lsr, pod

RELEASE = "93fb4f4"
SERVICES = ("watcher", "planner", "allocator", "binder", "registrar")
TODAY = (sys.executable, "-m", "moorage.cli")


@pytest.fixture(scope="module")
def old(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("release")
    for command in (
        ["git", "-C", pytestconfig.rootpath, "archive", f"--output={folder / 'source.tar'}", RELEASE],
        ["tar", "-xf", "source.tar"],
        ["sh", "scripts/make-venv.sh", sys.executable, "venv"],
        ["venv/bin/python", "-m", "pip", "install", "--quiet", "--constraint=constraints.txt", ".[lab]"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    assert subprocess.check_output([folder / "venv/bin/moorage", "--version"], text=True) == "moorage 0.1.0\n"
    return (str(folder / "venv/bin/moorage"),)


class Installed:
    """Moorage as `moorage run` with its own NATS, or as one process for each service, as the chart has it."""

    def __init__(self, cluster, nats_program, *, as_one):
        self._cluster, self._nats_program, self._as_one, self._running = cluster, nats_program, as_one, {}
        self.data = cluster.folder / "data"

    def _start(self, service, program):
        program = ("env", f"MOORAGE_NATS_SERVER={self._nats_program}", *program)
        flags = (f"--data-dir={self.data}", "--dashboard=off") if self._as_one else ()
        return self._cluster.start(service, *flags, own_nats=self._as_one, program=program)

    def stop(self):
        while self._running:
            self._running.popitem()[1].stop()

    async def roll_out(self, program):
        """A new process of each service starts before the old one stops, and the watcher is the first."""
        if self._as_one:
            self.stop()
        for service in ("run",) if self._as_one else SERVICES:
            before, self._running[service] = self._running.get(service), self._start(service, program)
            if before and service != "binder":
                await said(self._running[service], "standing by")
            if before:
                before.stop()


async def placements(cluster):
    given = {each["metadata"]["name"]: claims.given(each) for each in await cluster.claims()}
    return {each.name: (each.node, each.cpus, given.get(each.name)) for each in await cluster.pods() if each.node}


async def replace_one(cluster, leaving, waiting):
    """The waiting pod gets what the other leaves, and nothing else changes."""
    before = await placements(cluster)
    assert waiting not in before
    await cluster.delete(leaving)
    await cluster.bound(waiting)
    before[waiting] = before.pop(leaving)
    assert await placements(cluster) == before


@pytest.mark.parametrize("as_one", [True, False], ids=["moorage run", "a process each"])
async def test_an_upgrade_and_the_way_back_lose_no_pod_and_give_nothing_twice(cluster, old, nats_program, as_one):
    installed = Installed(cluster, nats_program, as_one=as_one)
    await cluster.add_node("n", claims.ONE_GPU_PER_ZONE)
    await cluster.create(devices.device_class(devices.GPUS))
    await installed.roll_out(old)
    for n in range(6):
        await cluster.submit(*claims.with_claim(lsr(f"p{n}", 8, SNN)))
    assert sorted(await placements(cluster)) == ["p0", "p1"]

    await installed.roll_out(TODAY)
    await replace_one(cluster, "p0", "p2")
    status, story = await cluster.command("explain", "default/p0", *[f"--nats={cluster.nats.url}"] * (not as_one))
    assert (status, "0-7" in story) == (0, True), story

    installed.stop()
    if as_one:
        (installed.data / "jetstream/MOORAGE").rename(installed.data / "jetstream/$G")
    await installed.roll_out(old)
    await replace_one(cluster, "p1", "p3")

    installed.stop()
    bound = await placements(cluster)
    flags = f"--kubeconfig={cluster.plane.kubeconfig}", "--secure-port=0", "--leader-elect=false"
    scheduler = cluster.plane.run("kube-scheduler", *flags)
    try:
        await cluster.delete("p4")
        await cluster.create(pod("p4", 8, schedulerName="default-scheduler", **claims.using("p4")))
        await cluster.when("p4", lambda answer: answer.reason)
        await cluster.delete("p2")
        await cluster.bound("p4")
        assert (await placements(cluster))["p3"] == bound["p3"]
        claims.assert_no_device_shared(await cluster.claims())
    finally:
        cluster.plane.processes.pop("kube-scheduler")
        scheduler.stop(grace_seconds=0)
