"""Keeps the Bindings of one large job from taking all of a binder's connections."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary


class LargeJobs:
    def __init__(self, at_once: int, on_wait: Callable[[], None]) -> None:
        """`on_wait` is called when `waiting` has risen."""
        self.waiting = 0
        self._at_once, self._on_wait = at_once, on_wait
        self._semaphores: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, job: str) -> AsyncIterator[None]:
        """Waits until fewer than `at_once` writes of the job are under way."""
        semaphore = self._semaphores.setdefault(job, asyncio.Semaphore(self._at_once))
        self.waiting += 1
        self._on_wait()
        try:
            await semaphore.acquire()
        finally:
            self.waiting -= 1
        try:
            yield
        finally:
            semaphore.release()
