"""A steady stream of small pods that fit, each timed from the request that creates it to its Binding."""

import asyncio
import math
import time
from collections.abc import Awaitable
from contextlib import suppress
from itertools import count

from loadtests.busy.manifests import pod
from loadtests.busy.stage import Stage
from loadtests.busy.verdict import SMALL, Wait
from loadtests.rig.objects import PODS, write
from loadtests.rig.running import FailedError
from moorage.kube.client import Client
from moorage.runtime.tasks import first_to_end


class SmallPods:
    def __init__(self, stage: Stage, client: Client) -> None:
        """With a client of their own, they never wait for a connection that a trouble is using."""
        self._stage, self._client, self._numbers = stage, client, count()

    async def send(self, waits: list[Wait], meanwhile: Awaitable[object]) -> None:
        """They come by the clock, never held back by an earlier one. Returns once the last is bound or given up."""

        async def note_one() -> None:
            waits.append(await self.one())

        async def keep_sending() -> None:
            began = time.monotonic()
            for sent in count(1):
                pods.create_task(note_one())
                await asyncio.sleep(began + sent / self._stage.sizes.rate - time.monotonic())

        async def wait() -> None:
            await meanwhile

        async with asyncio.TaskGroup() as pods:
            await first_to_end(keep_sending(), wait())

    async def one(self) -> Wait:
        name, created_at = f"{SMALL}-{next(self._numbers)}", time.monotonic()
        await write(self._client, "POST", PODS, pod(name))
        with suppress(FailedError):
            await self._stage.until_bound(name)
        await self._stage.delete(name)
        return Wait(created_at, (self._stage[name].bound_at or math.inf) - created_at)
