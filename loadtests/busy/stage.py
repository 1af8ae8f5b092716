"""The cluster as the troubles and the small pods use it: they write to it, and wait for what a watch shows."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass

import msgspec

from loadtests.busy.sizes import Sizes
from loadtests.rig.objects import AT_ONCE, PODS, Manifest, touch, write
from loadtests.rig.running import FailedError
from moorage.bus.log import Log
from moorage.kube.client import MERGE_PATCH, Client
from moorage.kube.watching import Collection, HistoryLostError

_CREATIONS_PER_SECOND = 50
"""Twice the job controller's pace. At full speed the run would measure its own load on the API server."""


class _Condition(msgspec.Struct, rename="camel"):
    type: str
    reason: str = ""
    message: str = ""


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    deletion_timestamp: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""


class _Status(msgspec.Struct, rename="camel"):
    conditions: list[_Condition] = []


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status


_decode_pod = msgspec.json.Decoder(_Pod).decode


@dataclass
class Sighting:
    """What has been seen of a pod so far."""

    node: str = ""
    bound_at: float | None = None
    reason: str = ""
    message: str = ""
    deleted: bool = False
    """Also while a finalizer keeps it."""


class Stage:
    def __init__(self, client: Client, log: Log, sizes: Sizes) -> None:
        self.client, self.log, self.sizes = client, log, sizes
        self.over = asyncio.Event()
        """Set when the troubles should come to their end."""
        self.no_restart = asyncio.Lock()
        """The scheduler is not killed while this is held."""
        self.restarted = asyncio.Event()
        self._pods: dict[str, Sighting] = {}

    def __getitem__(self, name: str) -> Sighting:
        return self._pods.setdefault(name, Sighting())

    async def watch(self) -> None:
        pods = Collection(self.client, PODS)
        async for _ in pods.pages():
            pass
        try:
            while True:
                async with aclosing(pods.changes()) as batches:
                    async for changes in batches:
                        for change in changes:
                            self._notice(_decode_pod(change.object), gone=change.deleted)
        except HistoryLostError as error:
            raise FailedError(f"the run's own watch has fallen behind, so it can time nothing: {error}") from None

    def _notice(self, pod: _Pod, *, gone: bool) -> None:
        seen = self[pod.metadata.name]
        if pod.spec.node_name and not seen.node:
            seen.node, seen.bound_at = pod.spec.node_name, time.monotonic()
        seen.deleted = gone or bool(pod.metadata.deletion_timestamp)
        for condition in pod.status.conditions:
            if condition.type == "PodScheduled":
                seen.reason, seen.message = condition.reason, condition.message

    async def create(self, *pods: Manifest) -> None:
        began = time.monotonic()
        async with asyncio.TaskGroup() as requests:
            for number, pod in enumerate(pods):
                await asyncio.sleep(began + number / _CREATIONS_PER_SECOND - time.monotonic())
                requests.create_task(write(self.client, "POST", PODS, pod))

    async def delete(self, *names: str) -> None:
        for name in names:
            await write(self.client, "DELETE", f"{PODS}/{name}", AT_ONCE)

    async def patch(self, name: str, **metadata: object) -> None:
        await write(self.client, "PATCH", f"{PODS}/{name}", {"metadata": metadata}, MERGE_PATCH)

    async def keep_changing(self, name: str, part: str, per_second: float) -> None:
        """`part` is `labels` or `annotations`."""
        while True:
            await asyncio.gather(touch(self.client, f"{PODS}/{name}", part), asyncio.sleep(1 / per_second))

    async def rest(self, seconds: float) -> None:
        """For that long, or until the run is over."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.over.wait(), seconds)

    async def until(self, probe: Callable[[], object], failure: str | Callable[[], str], every: float = 0.1) -> None:
        """Waits for `probe`, which may be async, to give something true."""
        deadline = time.monotonic() + self.sizes.patience
        while not (await result if isinstance(result := probe(), Awaitable) else result):
            if time.monotonic() > deadline:
                raise FailedError(f"after {self.sizes.patience:g} s, {failure() if callable(failure) else failure}")
            await asyncio.sleep(every)

    async def until_bound(self, *names: str) -> None:
        await self._until_all(names, lambda seen: seen.node, "bound")

    async def until_unschedulable(self, *names: str) -> None:
        await self._until_all(names, lambda seen: seen.node or seen.reason == "Unschedulable", "told why they wait")
        self.expect_unbound(*names)

    async def _until_all(self, names: Iterable[str], test: Callable[[Sighting], object], what: str) -> None:
        left = list(names)

        def none_left() -> bool:
            left[:] = [name for name in left if not test(self[name])]
            return not left

        def failure() -> str:
            seen = self[left[0]]
            condition = f"{seen.reason}: {seen.message:.200}" if seen.reason else "it has no condition"
            return f"{len(left)} pods are not {what}, such as {left[0]} ({condition})"

        await self.until(none_left, failure)

    def expect_unbound(self, *names: str) -> None:
        if bound := [name for name in names if self[name].node]:
            raise FailedError(f"{len(bound)} pods are bound that must wait, such as {bound[0]}")

    def expect_unharmed(self, *names: str) -> None:
        if evicted := [name for name in names if self[name].deleted]:
            raise FailedError(f"evicted for nothing: {', '.join(evicted)}")
