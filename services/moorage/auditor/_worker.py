"""Answers the costly questions, a forecast and usage, in a process of its own at the lowest priority.

They may take seconds of CPU, and `moorage run` has the planner on the auditor's event loop.
"""

import asyncio
import os
import sys

import msgspec
from msgspec import Raw, Struct

from moorage._simulation.starts.outlook import outlooks_in
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.events.base import AUDITOR
from moorage.history._report import gather
from moorage.history._usage.report import usage_in
from moorage.history.errors import HistoryError
from moorage.history.moments import Moment
from moorage.history.sources import BusSource, Source
from moorage.model.values import InvalidValueError
from moorage.runtime._gc import raise_gc_thresholds

_MOST_SECONDS = 50
"""A little less than a connection may last."""
_FORECAST_SECONDS = 20
_ERRORS = InvalidValueError, HistoryError, BusError


class OutlookQuestion(Struct, tag=True):
    namespace: str
    name: str
    uid: str
    moment: Moment

    async def answer(self, source: Source) -> object:
        report = await gather(source, self.namespace, self.name, uid=self.uid, moment=self.moment)
        found = []
        if report.view and report.explanation.is_pending:
            ref = report.explanation.pod.ref
            found = (
                await outlooks_in(source, report.view, lambda pod, _: pod.ref == ref, self.moment, _FORECAST_SECONDS)
            ).items
        return {"outlook": next(iter(found), None), "remedies": report.remedies}


class UsageQuestion(Struct, tag=True):
    by: str
    since: Moment | None
    until: Moment

    async def answer(self, source: Source) -> object:
        return {"usage": await usage_in(source, self.by, self.since, self.until)}


_Question = OutlookQuestion | UsageQuestion


class Worker:
    """Starts a process for each question, one at a time, and ends it if the asker leaves."""

    def __init__(self, nats_url: str) -> None:
        self._nats_url, self._turn = nats_url, asyncio.Lock()

    async def ask(self, question: _Question) -> Raw:
        try:
            async with asyncio.timeout(_MOST_SECONDS), self._turn:
                output = await self._run(msgspec.json.encode((self._nats_url, question)))
        except TimeoutError:
            raise BusError(f"no answer within {_MOST_SECONDS} s; the command line has no such limit") from None
        error, content = msgspec.json.decode(output, type=tuple[int | None, Raw])
        if error is not None:
            raise _ERRORS[error](msgspec.json.decode(content))
        return content

    async def _run(self, request: bytes) -> bytes:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe)
        try:
            os.setpriority(os.PRIO_PROCESS, process.pid, 19)
            output, _ = await process.communicate(request)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise BusError(f"the auditor's worker ended with the status {process.returncode}")
        return output


async def _answer(nats_url: str, question: _Question) -> tuple[int | None, object]:
    try:
        async with Bus(nats_url, AUDITOR) as bus:
            return None, await question.answer(BusSource(await bus.open_log(create=False)))
    except _ERRORS as error:
        return next(at for at, kind in enumerate(_ERRORS) if isinstance(error, kind)), str(error)


if __name__ == "__main__":
    raise_gc_thresholds()
    asked = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, _Question])
    sys.stdout.buffer.write(msgspec.json.encode(asyncio.run(_answer(*asked))))
