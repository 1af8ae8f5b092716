"""Publishes facts and remembers them, so that it can leave out repeats and write checkpoints."""

import asyncio
from collections.abc import Iterable

from moorage.bus.checkpoints import write_checkpoint
from moorage.bus.writer import Writer
from moorage.events.base import WATCHER
from moorage.events.checkpoints import CheckpointStarted
from moorage.events.control import Control
from moorage.events.facts import Fact
from moorage.events.records import encode_event
from moorage.events.view import LiveFacts
from moorage.runtime.telemetry.metrics import STAGE_SECONDS
from moorage.runtime.telemetry.tracing import during, traceparents
from moorage.watcher.telemetry import PodTraces


class Publisher:
    def __init__(self, writer: Writer, traces: PodTraces | None = None) -> None:
        self.facts = LiveFacts()
        self.waiting = 0
        """How many batches of facts are not in the log yet."""
        self._writer = writer
        self._traces = traces
        self._seconds = STAGE_SECONDS.labels(WATCHER, "publish")
        self._lock = asyncio.Lock()
        """The lock is held from recording a fact to numbering it, so that a checkpoint has exactly what precedes it."""

    async def publish(self, facts: Iterable[Fact], *, only_news: bool = False) -> None:
        self.waiting += 1
        try:
            with self._seconds.time():
                async with self._lock:
                    await self._append([fact for fact in facts if self.facts.apply(fact) or not only_news])
        finally:
            self.waiting -= 1

    async def announce(self, event: Control) -> None:
        """Appends an event that is no fact, and so belongs in no checkpoint."""
        await self._writer.append(event)

    async def _append(self, facts: list[Fact]) -> None:
        spans = list(map(self._traces.span_of, facts)) if self._traces else []
        with during(spans):
            await self._writer.append(*facts, traces=list(map(traceparents, spans)))

    async def checkpoint(self) -> int | None:
        """Writes a checkpoint and returns its sequence. Returns None, without writing, while a list is under way."""
        async with self._lock:
            if self.facts.unlisted:
                return None
            snapshot = list(self.facts)
            start = await self._writer.append(CheckpointStarted())
        await write_checkpoint(self._writer, map(encode_event, snapshot), start.sequence, start.number)
        return start.sequence
