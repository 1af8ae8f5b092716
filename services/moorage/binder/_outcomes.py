"""Appends a binder's outcomes to the log. Under load, those of one beat go together."""

import asyncio
from dataclasses import dataclass, field

from moorage.bus.errors import BusError
from moorage.bus.headers import Traceparents
from moorage.bus.writer import Writer
from moorage.events.outcomes import Outcome
from moorage.runtime.pace import Pace


@dataclass
class _Batch:
    outcomes: list[Outcome] = field(default_factory=list)
    traces: list[Traceparents] = field(default_factory=list)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    failure: str = "cannot append to the log: the binder is stopping"
    """Empty once the log has all of the outcomes."""


class OutcomeWriter:
    def __init__(self, writer: Writer, pace: Pace) -> None:
        self.log = writer.log
        self._writer, self._pace = writer, pace
        self._open: _Batch | None = None

    async def append(self, outcome: Outcome, parents: Traceparents) -> None:
        """Returns once the log has the outcome. The first caller of a batch appends it for all."""
        is_first, batch = self._open is None, self._open or _Batch()
        batch.outcomes.append(outcome)
        batch.traces.append(parents)
        if is_first:
            await self._send(batch)
        else:
            self._pace.count()
            await batch.ended.wait()
        if batch.failure:
            raise BusError(batch.failure)

    async def _send(self, batch: _Batch) -> None:
        try:
            self._open = batch
            try:
                await self._pace.keep()
            finally:
                self._open = None
            await self._writer.append(*batch.outcomes, traces=batch.traces)
            batch.failure = ""
        except Exception as error:
            batch.failure = str(error) or type(error).__name__
            raise
        finally:
            batch.ended.set()
