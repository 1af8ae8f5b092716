"""Runs the planner over a recorded log again, step by step.

One reader runs ahead to collect each recorded step, and a second feeds the planner its inputs up to that step. So only
one planner and one step are in memory, however long the log is. Node pools are replayed one after another.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing

import msgspec

from moorage.bus.checkpoints import Manifest, load_checkpoint, manifests
from moorage.events.base import PLANNER, Event, is_planner
from moorage.events.control import PlannerStarted
from moorage.events.records import Record
from moorage.events.subjects import own_subject
from moorage.history.errors import HistoryError
from moorage.history.sources import Source
from moorage.history.state import bases, first_whole, view_from
from moorage.scheduling.checkpoint import restore
from moorage.scheduling.planner import Planner
from moorage.scheduling.replay import RecordedStep, ReplayedStep, StepReader


class Replay:
    """A replay of every planner epoch, from its start or, if that was trimmed away, from its first checkpoint."""

    def __init__(self, source: Source, until: int, step: Callable[[Planner], list[Event]] = Planner.step) -> None:
        self.passed_over = 0
        """How many steps were skipped because their inputs have been trimmed from the log."""
        self.versions: dict[tuple[str, int], str] = {}
        """By planner and epoch, the version of Moorage that it was recorded with."""
        self.unreadable: Record | None = None
        """The first decision that could not be decoded."""
        self._source, self._until, self._step = source, until, step
        self._writers = [PLANNER]
        """The planners to replay, by writer name. More are found as the log is read."""

    async def steps(self) -> AsyncGenerator[ReplayedStep]:
        """Yields each step as recorded and as derived again.

        Nothing past a difference is read, so the last step that differs is the earliest in the log.
        """
        for writer in self._writers:
            async with aclosing(self._steps_of(writer)) as steps:
                async for step in steps:
                    yield step
                    if difference := step.difference:
                        self._until = difference.sequence
                        break

    async def _steps_of(self, writer: str) -> AsyncGenerator[ReplayedStep]:
        epoch, planner, saved_step = None, None, 0
        async with aclosing(self._recorded(writer)) as recordings, AsyncExitStack() as readers:
            async for recording in recordings:
                if recording.epoch != epoch:
                    await readers.aclose()
                    if planner := await self._planner_of(writer, epoch := recording.epoch):
                        saved_step = planner.progress.step
                        reading = self._source.read(after=planner.view.sequence, until=self._until)
                        inputs = await readers.enter_async_context(aclosing(reading))
                if planner is None or (saved_step and recording.step.number <= saved_step):
                    self.passed_over += 1
                    continue
                saved_step = 0
                while planner.view.sequence < min(recording.step.seen, recording.records[0].sequence - 1):
                    planner.apply(await anext(inputs))
                yield ReplayedStep(recording, self._step(planner))

    async def _recorded(self, writer: str) -> AsyncGenerator[RecordedStep]:
        reader = StepReader(self._source.id, writer)
        async with aclosing(self._source.read(until=self._until)) as records:
            async for record in records:
                if (origin := record.origin) and origin.writer not in self._writers and is_planner(origin.writer):
                    self._writers.append(origin.writer)
                ended = reader.feed(record)
                self.unreadable = self.unreadable or reader.unreadable
                if ended:
                    yield ended
        if last := reader.finish():
            yield last

    async def _planner_of(self, writer: str, epoch: int) -> Planner | None:
        if planner := await self._from_start(writer, epoch) or await self._from_checkpoint(writer, epoch):
            self.versions[writer, epoch] = planner.progress.started.version
        return planner

    async def _from_start(self, writer: str, epoch: int) -> Planner | None:
        starts = [record async for record in self._source.read(own_subject(PlannerStarted, writer))]
        record = next((r for r in starts if r.origin and r.origin[:3] == (self._source.id, writer, epoch)), None)
        return await started_by(self._source, record) if record else None

    async def _from_checkpoint(self, writer: str, epoch: int) -> Planner | None:
        for own in await manifests(self._source, writer):
            if own.origin.epoch == epoch and (planner := await restored_from(self._source, own)):
                return planner
        return None


async def started_by(source: Source, record: Record) -> Planner | None:
    """The planner as it was at a `PlannerStarted` record. None if its inputs have been trimmed from the log."""
    if not isinstance(started := record.event, PlannerStarted):
        return None
    base = None
    if started.loaded or (await source.span()).first > 1:
        fitting = [b for b in await bases(source) if started.loaded <= b.event.sequence <= record.sequence]
        if (base := await first_whole(source, fitting)) is None:
            return None
    return Planner.start(await view_from(source, base, record.sequence), record)


async def restored_from(source: Source, own: Manifest) -> Planner | None:
    """The planner as of one of its checkpoints. None unless that and an earlier one of the watcher are complete."""
    earlier = [base for base in reversed(await bases(source)) if base.event.sequence <= own.event.sequence]
    saved = await load_checkpoint(source, own) if earlier else None
    if not (saved and (base := await first_whole(source, earlier))):
        return None
    try:
        return restore(await view_from(source, base, own.event.sequence), saved.items)
    except msgspec.DecodeError as error:
        what = f"the planner's checkpoint at message {own.event.sequence}"
        raise HistoryError(f"{what} needs the version of Moorage that wrote it: {error}") from None
