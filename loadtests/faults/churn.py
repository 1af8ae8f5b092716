"""Keeps asking for more than the nodes have, so that every CPU and GPU that is freed is fought over."""

import asyncio
import random
from itertools import count

from loadtests.faults.rules import POOL, Zone
from loadtests.faults.witness import Witness
from loadtests.rig import objects
from loadtests.rig.objects import AT_ONCE, CLAIMS, PODS, TEMPLATES, Manifest, write
from moorage.kube.client import Client
from moorage.runtime.tasks import side_by_side

_SLOTS = 24
_RUN_SECONDS = (1, 6)
_WAIT_SECONDS = (10, 40)
"""Long enough for a waiting pod to outlast several leaders."""
_ONE, _TWO = "one-gpu", "two-gpus"


class Churn:
    def __init__(self, client: Client, witness: Witness, seed: int, pools: list[str]) -> None:
        """The default pool is named by an empty string."""
        self._client, self._witness, self._seed, self._pools = client, witness, seed, pools
        self._going = asyncio.Event()
        self._going.set()
        self._writing = 0

    async def prepare(self) -> None:
        await write(self._client, "POST", TEMPLATES, objects.gpu_template(_ONE))
        await write(self._client, "POST", TEMPLATES, objects.gpu_template(_TWO, 2))
        for slot in range(_SLOTS):
            await write(self._client, "POST", CLAIMS, objects.gpu_claim(f"slot-{slot}"))

    async def run(self) -> None:
        await side_by_side(*map(self._keep_filled, range(_SLOTS)))

    async def pause(self) -> None:
        self._going.clear()
        while self._writing:  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    def resume(self) -> None:
        self._going.set()

    async def clear(self) -> None:
        await write(self._client, "DELETE", PODS, AT_ONCE)

    async def fill(self, zones: list[Zone]) -> None:
        """With pods that need every CPU and GPU between them."""
        for number, zone in enumerate(zones):
            claims = objects.using_template({1: _ONE, 2: _TWO}[len(zone.devices)])
            pod = objects.pinned_pod(f"filler-{number}", len(zone.cpus), resourceClaims=claims, **_within(zone.pool))
            await write(self._client, "POST", PODS, pod)

    async def _keep_filled(self, slot: int) -> None:
        chance = random.Random(f"{self._seed}/{slot}")
        for turn in count():
            pods = self._workload(chance, slot, f"s{slot}-t{turn}")
            names = {pod["metadata"]["name"] for pod in pods}
            await self._write_all([("POST", PODS, pod) for pod in pods])
            await self._until_bound(names, chance.uniform(*_WAIT_SECONDS))
            await asyncio.sleep(chance.uniform(*_RUN_SECONDS))
            options = chance.choice([AT_ONCE, {}])
            await self._write_all([("DELETE", f"{PODS}/{name}", options) for name in names])

    def _workload(self, chance: random.Random, slot: int, name: str) -> list[Manifest]:
        """A slot's own claim is used again and again, so that its release races with its next reservation."""
        size, cpus = chance.choice([1, 1, 1, 2, 3]), chance.choice([2, 2, 4, 6])
        claims = [[], [], objects.using_template(_ONE), objects.using_template(_TWO)]
        claims += [objects.using(f"slot-{slot}")] * 2 if size == 1 else []
        spec = {"resourceClaims": chance.choice(claims)} | _within(self._pools[slot % len(self._pools)])
        if size == 1:
            return [objects.pinned_pod(name, cpus, **spec)]
        return [objects.pinned_pod(f"{name}-{i}", 2, objects.in_gang(name, size), **spec) for i in range(size)]

    async def _until_bound(self, names: set[str], seconds: float) -> None:
        for _ in range(int(seconds / 0.25)):
            await asyncio.sleep(0.25)
            if names <= {pod.name for pod in self._witness.now.pods.values() if pod.node}:
                return

    async def _write_all(self, writes: list[tuple[str, str, object]]) -> None:
        await self._going.wait()
        self._writing += 1
        for each in writes:
            await write(self._client, *each)
        self._writing -= 1


def _within(pool: str) -> Manifest:
    return {"nodeSelector": {POOL: pool}} if pool else {}
