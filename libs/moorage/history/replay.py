"""Replays a log with two readers: one ahead, for the recorded steps, and one that feeds the planner up to each.

So it holds one planner and one step, however long the log is.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing

import msgspec

from moorage.bus.checkpoints import Manifest, load_checkpoint, manifests
from moorage.events.base import PLANNER, Event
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
    """Covers each epoch from its start or, if that was trimmed away, from its first checkpoint."""

    def __init__(self, source: Source, until: int, step: Callable[[Planner], list[Event]] = Planner.step) -> None:
        self.passed_over = 0
        """The steps before the first checkpoint of a trimmed log, whose inputs are gone."""
        self.versions: dict[int, str] = {}
        """By epoch, the version of Moorage that it was recorded with."""
        self.reader = StepReader(source.id)
        self._source, self._until, self._step = source, until, step

    async def steps(self) -> AsyncGenerator[ReplayedStep]:
        epoch, planner, saved_step = None, None, 0
        async with aclosing(self._recorded()) as recordings, AsyncExitStack() as readers:
            async for recording in recordings:
                if recording.epoch != epoch:
                    await readers.aclose()
                    if planner := await self._planner_of(epoch := recording.epoch):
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

    async def _recorded(self) -> AsyncGenerator[RecordedStep]:
        async with aclosing(self._source.read(until=self._until)) as records:
            async for record in records:
                if ended := self.reader.feed(record):
                    yield ended
        if last := self.reader.finish():
            yield last

    async def _planner_of(self, epoch: int) -> Planner | None:
        if planner := await self._from_start(epoch) or await self._from_checkpoint(epoch):
            self.versions[epoch] = planner.progress.started.version
        return planner

    async def _from_start(self, epoch: int) -> Planner | None:
        starts = [record async for record in self._source.read(own_subject(PlannerStarted, PLANNER))]
        record = next((each for each in starts if self._is_of(each, epoch)), None)
        return await started_by(self._source, record) if record else None

    async def _from_checkpoint(self, epoch: int) -> Planner | None:
        for own in await manifests(self._source, PLANNER):
            if own.origin.epoch == epoch and (planner := await restored_from(self._source, own)):
                return planner
        return None

    def _is_of(self, record: Record, epoch: int) -> bool:
        return record.origin is not None and record.origin[:3] == (self._source.id, PLANNER, epoch)


async def started_by(source: Source, record: Record) -> Planner | None:
    """As it was at its `PlannerStarted`. None if what it had read by then was trimmed away."""
    if not isinstance(started := record.event, PlannerStarted):
        return None
    base = None
    if started.loaded or (await source.span()).first > 1:
        fitting = [b for b in await bases(source) if started.loaded <= b.event.sequence <= record.sequence]
        if (base := await first_whole(source, fitting)) is None:
            return None
    return Planner.start(await view_from(source, base, record.sequence), record)


async def restored_from(source: Source, own: Manifest) -> Planner | None:
    """As it was at one of its own checkpoints. None unless that and an earlier one of the watcher are whole."""
    earlier = [base for base in reversed(await bases(source)) if base.event.sequence <= own.event.sequence]
    saved = await load_checkpoint(source, own) if earlier else None
    if not (saved and (base := await first_whole(source, earlier))):
        return None
    try:
        return restore(await view_from(source, base, own.event.sequence), saved.items)
    except msgspec.DecodeError as error:
        what = f"the planner's checkpoint at message {own.event.sequence}"
        raise HistoryError(f"{what} needs the version of Moorage that wrote it: {error}") from None
