"""Trims the log without losing the usage that it records."""

from collections.abc import AsyncIterator

from moorage.bus.checkpoints import Manifest
from moorage.bus.log import Log
from moorage.bus.trimming import Retention, trim
from moorage.bus.writer import Writer
from moorage.events._usage import UsageSummarized
from moorage.events.base import WATCHER


class Trimmer:
    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self._unsaved: list[tuple[str, UsageSummarized]] = []
        """The summaries that only this process has, each with the id of its log."""

    async def trim(self, writer: Writer) -> None:
        async def save(checkpoint: Manifest) -> None:
            async for summary in self._to_keep(writer.log, checkpoint):
                await writer.append(summary)

        await self._save_unsaved(writer)
        await trim(writer.log, self._retention, save)

    async def make_room(self, log: Log) -> None:
        """Trims a log that takes no more messages, so the summaries can only be appended afterwards."""

        async def remember(checkpoint: Manifest) -> None:
            self._unsaved += [(log.id, summary) async for summary in self._to_keep(log, checkpoint)]

        await trim(log, self._retention, remember)
        await self._save_unsaved(Writer(log, WATCHER))

    def _to_keep(self, log: Log, checkpoint: Manifest) -> AsyncIterator[UsageSummarized]:
        from moorage.history._usage.summaries import usage_to_keep  # it imports NumPy, which is not needed until then

        return usage_to_keep(log, checkpoint, self._retention.bytes)

    async def _save_unsaved(self, writer: Writer) -> None:
        while self._unsaved:
            log, summary = self._unsaved[-1]
            if log == writer.log.id:
                await writer.append(summary)
            self._unsaved.pop()
