"""Derives a planner's events again from the log that it read, and finds the first that differs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Raw

from moorage.events.base import PLANNER, WATCHER, Event
from moorage.events.checkpoints import CheckpointWritten, ChunkWritten
from moorage.events.control import PlannerStarted, StepTaken, SyncRequested
from moorage.events.decisions import Decision, Step
from moorage.events.numbering import Numbering, Verdict
from moorage.events.records import Record
from moorage.events.view import Checkpoint, View
from moorage.scheduling.checkpoint import restore
from moorage.scheduling.planner import Planner


class ReplayedStep(NamedTuple):
    step: Step
    recorded: list[Event]
    derived: list[Event]

    @property
    def agrees(self) -> bool:
        """A planner that died may have published only the first part of its last step."""
        return self.recorded == self.derived[: len(self.recorded)]


def replay(log: str, records: Sequence[Record]) -> Iterator[ReplayedStep]:
    """Covers each epoch from its start or, if that was trimmed away, from its first checkpoint."""
    steps = _recorded_steps(log, records)
    checkpoints = list(_checkpoints(records))
    for epoch in sorted({step.epoch for step in steps}):
        planner = _from_start(log, records, checkpoints, epoch) or _from_checkpoint(log, records, checkpoints, epoch)
        if planner is None:
            continue
        inputs = (record for record in records if record.sequence > planner.view.sequence)
        for step, recorded in steps.items():
            if step.epoch == epoch and step.number > planner.progress.step:
                while planner.view.sequence < step.seen:
                    planner.apply(next(inputs))
                yield ReplayedStep(step, recorded, planner.step())


def _recorded_steps(log: str, records: Sequence[Record]) -> dict[Step, list[Event]]:
    numbering = Numbering(log)
    steps: dict[Step, list[Event]] = defaultdict(list)
    for _, _, _, origin, event in records:
        counts = origin and numbering.judge(origin) in (Verdict.NEXT, Verdict.AFTER_GAP)
        if counts and isinstance(event, Decision | StepTaken | SyncRequested):
            steps[event.step].append(event)
    return steps


def _checkpoints(records: Sequence[Record]) -> Iterator[Checkpoint]:
    chunks: dict[tuple[str, int, int], list[Raw]] = defaultdict(list)
    for _, _, _, origin, event in records:
        if origin and isinstance(event, ChunkWritten):
            chunks[origin.writer, origin.epoch, event.sequence] += event.items
        elif origin and isinstance(event, CheckpointWritten):
            items = chunks.pop((origin.writer, origin.epoch, event.sequence), [])
            if event.vouches_for(items):
                yield Checkpoint(origin, event, items)


def _from_start(log: str, records: Sequence[Record], checkpoints: list[Checkpoint], epoch: int) -> Planner | None:
    for record in records:
        if isinstance(record.event, PlannerStarted) and record.origin and record.origin.epoch == epoch:
            bases = [c for c in checkpoints if c.origin.writer == WATCHER and c.manifest.sequence <= record.sequence]
            base = next((c for c in bases if c.manifest.sequence >= record.event.loaded), None)
            if not record.event.loaded and records[0].sequence == 1:
                base = None
            elif base is None:
                return None
            return Planner.start(_view_at(log, records, base, record.sequence), record)
    return None


def _from_checkpoint(log: str, records: Sequence[Record], checkpoints: list[Checkpoint], epoch: int) -> Planner | None:
    for own in checkpoints:
        if (own.origin.writer, own.origin.epoch) == (PLANNER, epoch):
            sequence = own.manifest.sequence
            if bases := [c for c in checkpoints if c.origin.writer == WATCHER and c.manifest.sequence <= sequence]:
                return restore(_view_at(log, records, bases[-1], sequence), own.items)
    return None


def _view_at(log: str, records: Sequence[Record], base: Checkpoint | None, sequence: int) -> View:
    view = View(log, base)
    for record in records:
        if view.sequence < record.sequence <= sequence:
            view.apply(record)
    return view
