"""One run: an installation, its churn and its witness, and the rounds of faults."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack
from itertools import chain
from pathlib import Path

from loadtests.faults import furniture, quotas, rules
from loadtests.faults.churn import LARGE, RESTLESS, Churn
from loadtests.faults.meddler import WRITES, Meddler
from loadtests.faults.saboteur import Saboteur
from loadtests.faults.schedule import Fault
from loadtests.faults.witness import Witness, witness_of
from loadtests.rig import objects
from loadtests.rig.disk import small_disk
from loadtests.rig.links import Link
from loadtests.rig.nats_cluster import SIZE, nats_cluster
from loadtests.rig.running import FailedError, until
from loadtests.rig.services import ROLES, Services, services
from moorage.kube.client import MERGE_PATCH, Client
from moorage.lab import programs
from moorage.lab.control_plane import ControlPlane, control_plane
from moorage.lab.kubelets import Kubelets
from moorage.lab.processes import LOOPBACK, Process
from moorage.runtime.tasks import first_to_end, side_by_side
from tests.support.policies import webhook

LARGE_GANG = 96

_SECOND_POOL = "second"
_AUDIT_EVERY = 3
_QUICK = {
    "MOORAGE_LOG_REPLICAS": SIZE,
    "MOORAGE_LEASE_DURATION": "3s",
    "MOORAGE_REISSUE_AFTER": "3s",
    "MOORAGE_GANG_TIMEOUT": "15s",
    "MOORAGE_CHECKPOINT_INTERVAL": "5s",
    "MOORAGE_RETENTION": "20s",
}


async def run(
    folder: Path, seed: int, rounds: Iterable[list[Fault]], *, two_pools: bool = True, large_gang: int = LARGE_GANG
) -> list[str]:
    """Returns what went wrong."""
    pools = ["", _SECOND_POOL] if two_pools else [""]
    # Room that is kept for a starving pod would leave others waiting though they fit.
    config = {"timeouts": {"starvation": "never"}, "pools": {"names": pools[1:]}}
    (folder / "moorage.json").write_text(json.dumps(config))
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        disk = stack.enter_context(small_disk(folder / "disk", "256m"))
        nats = await enter(nats_cluster(programs.nats_server(), folder / "nats", disk.path))
        plane = await enter(control_plane(programs.kubernetes(), folder / "kubernetes", objects.CLAIM_CONTROLLERS))
        client = await enter(plane.client())
        variables = _QUICK | {"MOORAGE_NATS": nats.url, "MOORAGE_CONFIG": folder / "moorage.json"}
        running = stack.enter_context(services(client, folder / "services", variables))
        await furniture.add_nodes(client, pools, large_gang)
        await furniture.add_queues(client, pools, large_gang)
        links = dict([await _add_behind_link(stack, running, role, plane) for role in ROLES * 2])
        witness = await enter(witness_of(plane.kubeconfig))
        churn = Churn(client, witness, seed, pools, large_gang)
        meddler = Meddler(await enter(plane.client()), witness)
        await enter(webhook(client, folder, "", meddler.review, *chain.from_iterable(WRITES.values())))
        await churn.prepare()
        trial = _Trial(client, witness, churn, pools, [*running, *nats.servers])
        saboteur, problems = Saboteur(plane, nats, disk, running, links, meddler), []
        try:
            await first_to_end(
                trial.conduct(saboteur, rounds),
                saboteur.repair_nats(),
                *(witness.follow("pods"), witness.follow("claims"), churn.run(), Kubelets(client).run()),
            )
        except FailedError as error:
            problems.append(str(error))
        trial.sum_up()
        print("writes and objects hit:", _counts(meddler.done))
        print(f"NATS kept a deleted stream {saboteur.repairs} times")
        return rules.violations(witness.history, trial.zones, trial.queues) + problems + running.defects()


async def _add_behind_link(
    stack: AsyncExitStack, running: Services, role: str, plane: ControlPlane
) -> tuple[Process, Link]:
    link = Link(plane.port)
    await link.open()
    stack.push_async_callback(link.close)
    kubeconfig = plane.directory / f"kubeconfig-{link.port}"
    kubeconfig.write_text(plane.kubeconfig.read_text().replace(f"{LOOPBACK}:{plane.port}", f"{LOOPBACK}:{link.port}"))
    return running.add(role, f"--kubeconfig={kubeconfig}"), link


def _counts(counter: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counter.items()))


class _Trial:
    def __init__(
        self, client: Client, witness: Witness, churn: Churn, pools: list[str], processes: list[Process]
    ) -> None:
        self.zones: list[rules.Zone] = []
        self.queues = quotas.NONE
        self._client, self._witness, self._churn = client, witness, churn
        self._pools, self._processes = pools, processes
        self._done: Counter[str] = Counter()
        self._audits = 0
        self._began = time.monotonic()

    async def conduct(self, saboteur: Saboteur, rounds: Iterable[list[Fault]]) -> None:
        self.zones, self.queues = await self._witness.zones(), await self._witness.queues()
        await self._until_working()
        for number, faults in enumerate(rounds, 1):
            began = time.monotonic()
            print(f"{time.strftime('%X')} round {number}: {', '.join(map(str, faults))}", end="", flush=True)
            await side_by_side(*map(saboteur.carry_out, faults), self._move_a_node(faults))
            self._done.update(map(str, faults))
            mended = time.monotonic()
            await self._until_working()
            print(f" (lasted {mended - began:.1f} s, working again {time.monotonic() - mended:.1f} s later)")
            if number % _AUDIT_EVERY == 0:
                await self._audit()
                self._churn.resume()
        await self._audit()
        await self._churn.clear()
        await self._churn.fill(self.zones)
        await self._audit()
        if len(bound := self._witness.now.bound()) != len(self.zones):
            raise FailedError(f"only {len(bound)} of the {len(self.zones)} pods that fill the cluster are bound")

    def sum_up(self) -> None:
        bound = self._witness.bindings
        print(f"\n{self._done.total()} faults and {self._audits} audits in {time.monotonic() - self._began:.0f} s:")
        print(_counts(self._done))
        with_claims, in_gangs = sum(pod.claim is not None for pod in bound), sum(bool(pod.gang) for pod in bound)
        print(f"{len(bound)} pods bound, {with_claims} with claims and {in_gangs} in gangs")
        large = [pod.gang for pod in bound if pod.gang.startswith(LARGE)]
        restless, in_queues = sum(pod.name.startswith(RESTLESS) for pod in bound), sum(bool(pod.queue) for pod in bound)
        print(f"{len(large)} of them in {len(set(large))} large gangs, {in_queues} in queues, {restless} ever changing")
        print(f"{len(self._witness.history)} changes checked; {self._witness.recovered} revisions read one by one")

    async def _move_a_node(self, faults: list[Fault]) -> None:
        """In the midst of the round's faults, the last node may change its pool."""
        await asyncio.sleep(faults[-1].after_seconds)
        patch = {"metadata": {"labels": {rules.POOL: self._pools[faults[0].dice % len(self._pools)] or None}}}
        await objects.write(self._client, "PATCH", f"/api/v1/nodes/node-{furniture.NODES - 1}", patch, MERGE_PATCH)

    async def _until_working(self) -> None:
        """The next faults should hit decisions in flight, and not an installation that is still down."""
        before = len(self._witness.bindings)

        def each_pool_has_bound_a_claim() -> bool:
            if ended := [process.name for process in self._processes if not process.running]:
                raise FailedError(f"ended by itself: {', '.join(ended)}")
            return {pod.pool for pod in self._witness.bindings[before:] if pod.claim} == set(self._pools)

        await until(each_pool_has_bound_a_claim, "scheduling does not resume")

    async def _audit(self) -> None:
        await self._churn.pause()
        self.zones = await self._witness.zones()

        def unsettled() -> list[str]:
            return rules.unsettled(self._witness.now, self.zones, self.queues)

        async def has_settled() -> bool:
            return not unsettled() and await self._witness.is_current() and not unsettled()

        await until(has_settled, lambda: "; ".join(unsettled()) or "the witness is behind", 0.1)
        self._audits += 1
