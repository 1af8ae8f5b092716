"""For `pytest --installed`: each service that a test starts has only the token and login that the chart gives it."""

import asyncio
import math
from contextlib import asynccontextmanager

import pytest

from moorage.cli.commands._handlers.setup.apis import make_crds
from moorage.lab.processes import Process
from moorage.lab.shaped import CONFIG_MAPS
from moorage.runtime.tasks import cancel_all
from tests.support.cluster import QUICK, Cluster
from tests.support.installation import Installation, Pods
from tests.support.waiting import eventually

SERVICES = ("watcher", "planner", "allocator", "binder", "registrar")


async def install(plane, folder):
    installation = Installation(plane, folder)
    await installation.install(leaseNamespace="default", nats={"replicas": 1}, setup={"crds": False})
    return installation


@asynccontextmanager
async def confined(installation, client, nats_program, folder):
    pods = Pods(installation, folder)
    crds = asyncio.create_task(_create_crds_when_needed(installation))
    try:
        await pods.start_nats(nats_program)
        await pods.prepare(*SERVICES, "auditor", "enforcer")
        yield (cluster := ConfinedCluster(installation.plane, client, pods, folder))
        assert pods.violations() == []
        lines = [line for each in cluster.processes for line in each.log.read_text().splitlines()]
        assert [line for line in lines if "answered 403" in line and "customresourcedefinitions" not in line] == []
    finally:
        pods.stop()
        await cancel_all([crds])


async def _create_crds_when_needed(installation):
    """Tests expect that of the registrar, which the chart does not give the right: there it is the job's work."""

    async def is_configured():
        return (await installation.get(CONFIG_MAPS))["items"]

    await eventually(is_configured, math.inf)
    await make_crds(str(installation.plane.kubeconfig))


class ConfinedCluster(Cluster):
    @property
    def enforcers_url(self):
        return self.nats.url_of("enforcer")

    async def command(self, *arguments):
        """With the auditor's login, where a test counts on finding `moorage run`."""
        named = any(each.startswith("--nats") for each in arguments)
        return await super().command(*arguments, *([] if named else [f"--nats={self.nats.url_of('auditor')}"]))

    def start(self, service, *flags, kubeconfig=None, own_nats=False):
        if kubeconfig or own_nats:
            pytest.skip("this test gives a service credentials of its own")
        settings = QUICK | dict(map(_variable, flags))
        names = SERVICES if service == "run" else [service]
        log = self.folder / f"{service}-{len(self.processes)}.log"
        self.processes.append(Together([Process(name, self.nats.command(name, **settings), log) for name in names]))
        return self.processes[-1]


class Together:
    """In place of `moorage run`."""

    def __init__(self, processes):
        self._processes = processes
        self.name, self.log = processes[0].log.stem, processes[0].log

    def start(self):
        for each in self._processes:
            each.start()

    def send(self, number):
        for each in self._processes:
            each.send(number)

    def stop(self, grace_seconds=5):
        return max(abs(each.stop(grace_seconds)) for each in self._processes)


def _variable(flag):
    """A service ignores a variable that is another's, where it would refuse the flag."""
    name, _, value = flag.removeprefix("--").partition("=")
    return f"MOORAGE_{name.removeprefix('no-').upper().replace('-', '_')}", value or not name.startswith("no-")
