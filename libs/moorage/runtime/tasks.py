"""Runs coroutines side by side, and a service until it is told to stop."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

Work = Coroutine[Any, Any, None]

_CLEAN_UP_SECONDS = 10


async def side_by_side(*work: Work) -> None:
    """Runs the coroutines until all have ended.

    The first failure cancels the others, and is raised as it is, not in an exception group.
    """
    await _run(work, asyncio.FIRST_EXCEPTION)


async def first_to_end(*work: Work) -> None:
    await _run(work, asyncio.FIRST_COMPLETED)


async def _run(work: tuple[Work, ...], until: str) -> None:
    tasks = [asyncio.create_task(part) for part in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=until)
        for task in done:
            task.result()
    finally:
        await cancel_all(tasks)


async def cancel_all(tasks: "list[asyncio.Task[None]]") -> None:
    """Cancels the tasks and waits for their clean-up.

    A task that goes on is cancelled again, since libraries can swallow a cancellation.
    """
    interruption = None
    while pending := [task for task in tasks if not task.done()]:
        for task in pending:
            task.cancel()
        try:
            await asyncio.wait(pending, timeout=_CLEAN_UP_SECONDS)
        except asyncio.CancelledError as error:  # giving up here would leave the tasks running, unowned
            interruption = error
    for task in tasks:
        if not task.cancelled():
            task.exception()
    if interruption:
        raise interruption


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Waits until the event is set or the time is up, and then clears it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


class Crew:
    """A group of tasks that are started on demand and end when `run` does.

    `run` raises the first failure among them.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def size(self) -> int:
        return len(self._tasks)

    def start(self, work: Work) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)

    async def run(self) -> None:
        try:
            await self._failed
        finally:
            while self._tasks:
                await cancel_all(tasks := list(self._tasks))
                self._tasks.difference_update(tasks)

    def _ended(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._failed.done():
            self._failed.set_exception(error)


def _report_unless_on_a_connection(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An event loop exception handler that drops transport errors.

    Whoever uses a connection learns of its failure too, and logs that in one line.
    """
    if "transport" not in context:
        loop.default_exception_handler(context)


def run_until_signalled(work: Work, run: Callable[[Work], None]) -> None:
    """Runs the work until SIGINT, SIGTERM or SIGHUP cancels it. Further signals do not disturb its clean-up."""

    async def main() -> None:
        asyncio.get_running_loop().set_exception_handler(_report_unless_on_a_connection)
        task = asyncio.create_task(work)
        signalled = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        task.add_done_callback(lambda _: signalled.set())
        await signalled.wait()
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    run(main())
