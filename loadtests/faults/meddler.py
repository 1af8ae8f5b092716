"""What other controllers and admission webhooks do to a scheduler: they refuse and delay writes, and change objects."""

import asyncio
import random
import zlib
from collections import Counter

from loadtests.faults import furniture
from loadtests.faults.churn import RESTLESS
from loadtests.faults.schedule import Fault
from loadtests.faults.witness import Witness
from loadtests.rig.objects import CLAIMS, PODS, Manifest, touch
from moorage.kube.client import Client
from moorage.runtime.tasks import first_to_end
from tests.support.policies import BINDINGS, CLAIM_STATUS, CLAIM_UPDATES, POD_STATUS

WRITES = {"bindings": (BINDINGS,), "pod-status": (POD_STATUS,), "claim-writes": (CLAIM_STATUS, CLAIM_UPDATES)}
"""For each target of a fault, the writes that the webhook must be asked about."""

_DELAYS_SECONDS = (0.15, 1, 4)
"""With the longest, a write can land after its leader's successor has started."""
_RESTLESS_SECONDS = 0.15
_CHANGED_AT_ONCE = 3
_CHANGES_PER_SECOND = 10


class Meddler:
    def __init__(self, client: Client, witness: Witness) -> None:
        self.done: Counter[str] = Counter()
        """How many writes and objects each kind of fault has really hit."""
        self._client, self._witness = client, witness
        self._in_force: list[Fault] = []

    async def carry_out(self, fault: Fault) -> None:
        if fault.kind == "change":
            await first_to_end(asyncio.sleep(fault.lasts_seconds), self._keep_changing(fault))
        else:
            self._in_force.append(fault)
            await asyncio.sleep(fault.lasts_seconds)
            self._in_force.remove(fault)

    async def review(self, request: Manifest) -> str | None:
        """Answers the webhook. A fault hits every object, or only the same half of them as the others of its round."""
        resource = "/".join(filter(None, (request["resource"]["resource"], request.get("subResource"))))
        write, name = (request["operation"], resource), request["name"]
        if write == BINDINGS and name.startswith(RESTLESS):
            await asyncio.sleep(_RESTLESS_SECONDS)
        for fault in list(self._in_force):
            if write in WRITES[fault.target] and (fault.dice % 2 or zlib.crc32(name.encode()) % 2):
                self.done[str(fault)] += 1
                if fault.kind == "refuse":
                    return "refused by a fault"
                await asyncio.sleep(_DELAYS_SECONDS[fault.dice % len(_DELAYS_SECONDS)])
        return None

    async def _keep_changing(self, fault: Fault) -> None:
        chance = random.Random(fault.dice)
        while True:
            paths, part = self._paths(fault.target), chance.choice(["labels", "annotations"])
            chosen = chance.sample(paths, min(len(paths), _CHANGED_AT_ONCE))
            self.done[str(fault)] += len(chosen)
            changes = (touch(self._client, path, part) for path in chosen)
            await asyncio.gather(asyncio.sleep(1 / _CHANGES_PER_SECOND), *changes)

    def _paths(self, target: str) -> list[str]:
        """Of the objects that a decision in flight may name."""
        if target == "nodes":
            return [f"/api/v1/nodes/node-{number}" for number in range(furniture.NODES)]
        waiting = [pod for pod in self._witness.now.pods.values() if not pod.node]
        if target == "pods":
            return [f"{PODS}/{pod.name}" for pod in waiting]
        return [f"{CLAIMS}/{pod.claim}" for pod in waiting if pod.claim]
