"""Publishes facts, and remembers them, so that it can leave out what is not news and write checkpoints."""

import asyncio
from collections.abc import Iterable

from moorage.bus.checkpoints import write_checkpoint
from moorage.bus.writer import Writer
from moorage.events.checkpoints import CheckpointStarted
from moorage.events.facts import Fact
from moorage.events.records import encode_event
from moorage.events.view import LiveFacts


class Publisher:
    def __init__(self, writer: Writer) -> None:
        self.facts = LiveFacts()
        self._writer = writer
        self._lock = asyncio.Lock()
        """Held from remembering a fact to numbering it, so that a checkpoint holds exactly what precedes it."""

    async def publish(self, facts: Iterable[Fact], *, only_news: bool = False) -> None:
        async with self._lock:
            await self._writer.append(*[fact for fact in facts if self.facts.apply(fact) or not only_news])

    async def checkpoint(self) -> int | None:
        """Returns its sequence, or None while a list is under way."""
        async with self._lock:
            if self.facts.unlisted:
                return None
            snapshot = list(self.facts)
            start = await self._writer.append(CheckpointStarted())
        await write_checkpoint(self._writer, map(encode_event, snapshot), start.sequence, start.number)
        return start.sequence
