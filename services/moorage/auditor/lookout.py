"""Caches the cluster's present state and one past state while the dashboard is in use, and reads nothing otherwise."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from moorage.auditor.scenes import Scene
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.bus.log import Log
from moorage.events.base import AUDITOR
from moorage.history.errors import HistoryError
from moorage.history.moments import END, Moment
from moorage.history.sources import BusSource
from moorage.history.state import locate
from moorage.runtime.tasks import first_to_end
from moorage.runtime.telemetry.metrics import STAGE_SECONDS

_LINGER_SECONDS = 60.0
_NEAR = 2_000
"""A past scene is moved forward by up to this many messages, plus one for each object.

Beyond that, loading a checkpoint is quicker.
"""

_REWOUND = 5_000
"""The present scene is rewound by up to this many messages for a request, and moved on again for the next message."""

_LOADING = STAGE_SECONDS.labels(AUDITOR, "load")

_Outcome = asyncio.Future[tuple[Scene, BusSource] | Exception]


class Lookout:
    """Gives out the `Scene` for any moment of the log, and follows the log while requests keep coming."""

    def __init__(self, bus: Bus, linger_seconds: float = _LINGER_SECONDS) -> None:
        self._bus = bus
        self._linger_seconds = linger_seconds
        self._present: _Outcome | None = None
        self._followed: Log | None = None
        self._wanted = asyncio.Event()
        self._asked_at = 0.0
        self._past: tuple[str, Scene] | None = None
        """The past scene that was last asked for, with the id of its log."""
        self._past_expiry: asyncio.TimerHandle | None = None
        self._connecting, self._travelling, self._using_present = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()

    @property
    def behind(self) -> int:
        """How many messages the present scene has yet to take in. Zero while the log is not followed."""
        return self._followed.behind if self._followed else 0

    async def connect(self) -> None:
        async with self._connecting:
            await self._bus.connected()

    async def source(self) -> BusSource:
        async with self._connecting:
            return BusSource(await self._bus.open_log(create=False))

    @asynccontextmanager
    async def at(self, moment: Moment = END) -> AsyncIterator[Scene]:
        """Yields the scene at a moment.

        The present scene can change at any `await`. Raises `BusError` or `HistoryError`.
        """
        if moment == END:
            async with self.held_at(END) as scene:
                pass
            yield scene
        else:
            source = await self.source()
            async with self._travelling:
                yield await self._then(source, await locate(source, moment))

    @asynccontextmanager
    async def held_at(self, moment: Moment) -> AsyncIterator[Scene]:
        """Like `at`, but nothing changes the scene meanwhile, so the present one can serve for the recent past too."""
        if moment == END:
            scene, source = await self._now()
            async with self._using_present:
                await scene.move(source, scene.journal.last)
                scene.cluster.traffic.expire(time.time_ns() // 10**6)
                yield scene
            return
        source = await self.source()
        sequence = await locate(source, moment)
        if self._followed and self._followed.id == source.id:
            scene, _ = await self._now()
            async with self._using_present:
                if max(scene.journal.first, scene.journal.last - _REWOUND) <= sequence <= scene.journal.last:
                    await scene.move(source, sequence)
                    scene.cluster.traffic.expire(scene.time_ms)
                    yield scene
                    return
        async with self._travelling:
            yield await self._then(source, sequence)

    async def run(self) -> None:
        """Follows the log whenever the present is asked for.

        A failure is handed to the waiting requests, and the next request tries again.
        """
        while True:
            await self._wanted.wait()
            present = self._present
            assert present is not None
            try:
                await first_to_end(self._follow(present), self._until_idle(present))
            except (BusError, HistoryError) as error:
                self._forget_past()  # the log may have been rewound
                if not present.done():
                    present.set_result(error)
            self._present = self._followed = present = None
            self._wanted.clear()

    async def _now(self) -> tuple[Scene, BusSource]:
        self._asked_at = time.monotonic()
        if self._present is None:
            self._present = asyncio.get_running_loop().create_future()
            self._wanted.set()
        if isinstance(outcome := await asyncio.shield(self._present), Exception):
            raise outcome
        return outcome

    async def _follow(self, present: _Outcome) -> None:
        source = await self.source()
        present.set_result((scene := await _load(source, END), source))
        self._followed, scene.journal.most_entries = source.log, _REWOUND
        async with aclosing(source.log.follow(after=scene.view.sequence)) as batches:
            async for batch in batches:
                async with self._using_present:
                    if scene.is_rewound:
                        await scene.move(source, scene.journal.last)
                    for record in batch:
                        await scene.apply(record)

    async def _until_idle(self, present: _Outcome) -> None:
        await asyncio.shield(present)
        self._asked_at = time.monotonic()
        while (left := self._asked_at + self._linger_seconds - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)

    async def _then(self, source: BusSource, sequence: int) -> Scene:
        log, scene = self._past or ("", None)
        self._forget_past()
        if (
            scene
            and log == source.id
            and scene.journal.first <= sequence <= scene.journal.last + _NEAR + len(scene.view.facts)
        ):
            await scene.move(source, sequence)
        else:
            del scene  # free it before the next is loaded
            scene = await _load(source, Moment(sequence=sequence))
        scene.cluster.traffic.expire(scene.time_ms)
        self._past = source.id, scene
        self._past_expiry = asyncio.get_running_loop().call_later(self._linger_seconds, self._forget_past)
        return scene

    def _forget_past(self) -> None:
        self._past = None
        if self._past_expiry:
            self._past_expiry.cancel()


async def _load(source: BusSource, moment: Moment) -> Scene:
    with _LOADING.time():
        return await Scene.load(source, moment)
