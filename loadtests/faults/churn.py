"""Keeps asking for more than the nodes and the queues have, so that every CPU and GPU that is freed is fought over."""

import asyncio
import random
from itertools import count

from loadtests.faults import furniture
from loadtests.faults.rules import POOL, QUEUE, WIDE, Zone
from loadtests.faults.witness import Witness
from loadtests.rig import objects
from loadtests.rig.objects import AT_ONCE, CLAIMS, PODS, TEMPLATES, Manifest, write
from moorage.kube.client import Client
from moorage.runtime.tasks import first_to_end, side_by_side

LARGE = "large"
"""The names of large gangs begin with this."""
RESTLESS = "restless"
"""The pods whose names begin with this keep changing until they are bound, also while the churn is paused."""

_SLOTS = 24
_RESTLESS_SLOTS = (0, 7)
_WIDE_SLOTS = (4, 10)
"""Their pods compete with the large gang."""
_CHANGES_PER_SECOND = 10
_RUN_SECONDS = (1, 6)
_WAIT_SECONDS = (10, 40)
"""Long enough for a waiting pod to outlast several leaders."""
_BETWEEN_LARGE_GANGS_SECONDS = 10


class Churn:
    def __init__(self, client: Client, witness: Witness, seed: int, pools: list[str], large_gang: int) -> None:
        """The default pool is named by an empty string. `large_gang` is how many members the wide nodes can seat."""
        self._client, self._witness, self._seed, self._pools = client, witness, seed, pools
        self._large_gang = large_gang
        self._going = asyncio.Event()
        self._going.set()
        self._writing = 0

    async def prepare(self) -> None:
        for gpus in (1, 2, furniture.WIDE_MACHINE.gpus_per_zone):
            await write(self._client, "POST", TEMPLATES, objects.gpu_template(f"gpus-{gpus}", gpus))
        for slot in range(_SLOTS):
            await write(self._client, "POST", CLAIMS, objects.gpu_claim(f"slot-{slot}"))

    async def run(self) -> None:
        await side_by_side(*map(self._keep_filled, range(_SLOTS)), self._send_large_gangs())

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
            spec = {"resourceClaims": _gpus(len(zone.devices))} | _within(zone.pool, wide=zone.wide)
            await write(self._client, "POST", PODS, objects.pinned_pod(f"filler-{number}", len(zone.cpus), **spec))

    async def _keep_filled(self, slot: int) -> None:
        chance = random.Random(f"{self._seed}/{slot}")
        for turn in count():
            name = f"{RESTLESS if slot in _RESTLESS_SLOTS else 's'}{slot}-t{turn}"
            await self._come_and_go(chance, self._workload(chance, slot, name))

    async def _send_large_gangs(self) -> None:
        """One after another. Some are too large, and others must wait for a small pod to end."""
        chance = random.Random(f"{self._seed}/large")
        for turn in count():
            size, name = round(self._large_gang * chance.uniform(0.7, 1.05)), f"{LARGE}-t{turn}"
            annotations = objects.in_gang(name, size) | chance.choice([{}, {QUEUE: furniture.LARGE_QUEUE}])
            spec = {"resourceClaims": chance.choice([[], _gpus(1)])} | _within("", wide=True)
            pods = [objects.pinned_pod(f"{name}-{i}", 2, annotations, **spec) for i in range(size)]
            await self._come_and_go(chance, pods)
            await asyncio.sleep(_BETWEEN_LARGE_GANGS_SECONDS)

    async def _come_and_go(self, chance: random.Random, pods: list[Manifest]) -> None:
        names = [pod["metadata"]["name"] for pod in pods]

        async def stay() -> None:
            await self._until_bound(set(names), chance.uniform(*_WAIT_SECONDS))
            await asyncio.sleep(chance.uniform(*_RUN_SECONDS))
            await self._going.wait()

        await self._write_all([("POST", PODS, pod) for pod in pods])
        await first_to_end(stay(), self._keep_changing(names[0]))
        options = chance.choice([AT_ONCE, {}])
        await self._write_all([("DELETE", f"{PODS}/{name}", options) for name in names])

    async def _keep_changing(self, name: str) -> None:
        while name.startswith(RESTLESS) and name not in {pod.name for pod in self._witness.now.bound()}:
            await asyncio.gather(objects.touch(self._client, f"{PODS}/{name}"), asyncio.sleep(1 / _CHANGES_PER_SECOND))
        await asyncio.Future()

    def _workload(self, chance: random.Random, slot: int, name: str) -> list[Manifest]:
        """A slot's own claim is used again and again, so that its release races with its next reservation."""
        size, cpus = chance.choice([1, 1, 1, 2, 3]), chance.choice([2, 2, 4, 6])
        claims = [[], [], _gpus(1), _gpus(2)] + ([objects.using(f"slot-{slot}")] * 2 if size == 1 else [])
        rank, pool = slot // len(self._pools), self._pools[slot % len(self._pools)]
        spec = {"resourceClaims": chance.choice(claims)} | _within(pool, wide=slot in _WIDE_SLOTS)
        queues = [{}, *({QUEUE: leaf} for leaf in furniture.leaves(pool))]
        annotations = queues[rank % len(queues)]
        if size == 1:
            return [objects.pinned_pod(name, cpus, annotations, **spec)]
        annotations |= objects.in_gang(name, size)
        return [objects.pinned_pod(f"{name}-{i}", 2, annotations, **spec) for i in range(size)]

    async def _until_bound(self, names: set[str], seconds: float) -> None:
        for _ in range(int(seconds / 0.25)):
            await asyncio.sleep(0.25)
            if names <= {pod.name for pod in self._witness.now.bound()}:
                return

    async def _write_all(self, writes: list[tuple[str, str, object]]) -> None:
        await self._going.wait()
        self._writing += 1
        for each in writes:
            await write(self._client, *each)
        self._writing -= 1


def _gpus(count: int) -> list[Manifest]:
    return objects.using_template(f"gpus-{count}")


def _within(pool: str, *, wide: bool) -> Manifest:
    if wide:
        return {"nodeSelector": {WIDE: "yes"}, "tolerations": [{"key": WIDE, "operator": "Exists"}]}
    return {"nodeSelector": {POOL: pool}} if pool else {}
