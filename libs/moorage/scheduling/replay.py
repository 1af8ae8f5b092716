"""Derives one step of a planner again, and says how that differs from the recording. `history.replay` feeds it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import msgspec

from moorage.events.base import Event, Family
from moorage.events.control import StepTaken, SyncRequested
from moorage.events.decisions import Decision, Step
from moorage.events.numbering import Numbering, Verdict
from moorage.events.records import Record, encode_event
from moorage.events.subjects import is_in


@dataclass
class RecordedStep:
    """The messages that one step of a planner left in the log."""

    writer: str
    epoch: int
    """The epoch in the messages' envelopes, which does not depend on what the events say of themselves."""
    step: Step
    records: list[Record]
    after_gap: bool = False
    """Something that the planner sent before the step's end is not in the log."""
    ends_epoch: bool = False


class StepReader:
    """Groups the messages of one planner into steps, and leaves out void and repeated ones."""

    def __init__(self, log: str, writer: str) -> None:
        self.unreadable: Record | None = None
        """The first decision that cannot be decoded."""
        self._writer, self._numbering = writer, Numbering(log)
        self._open: RecordedStep | None = None
        self._epoch, self._gap = 0, False

    def feed(self, record: Record) -> RecordedStep | None:
        """Takes the next record. Returns the previous step, once this record shows that it is over."""
        origin, event = record.origin, record.event
        if origin is None or origin.writer != self._writer:
            return None
        if (verdict := self._numbering.judge(origin)) in (Verdict.VOID, Verdict.REPEAT):
            return None
        self._gap = origin.epoch == self._epoch and (self._gap or verdict is Verdict.AFTER_GAP)
        self._epoch = origin.epoch
        if not isinstance(event, Decision | StepTaken | SyncRequested):
            if is_in(Family.DECISION, record.subject):
                self.unreadable = self.unreadable or record
            return None
        ended = None
        if self._open is None or (self._open.epoch, self._open.step) != (origin.epoch, event.step):
            ended, self._open = self._open, RecordedStep(origin.writer, origin.epoch, event.step, [])
            if ended:
                ended.ends_epoch = ended.epoch != origin.epoch
                ended.after_gap |= self._gap
        self._open.records.append(record)
        self._open.after_gap |= self._gap
        self._gap = False
        return ended

    def finish(self) -> RecordedStep | None:
        if self._open:
            self._open.ends_epoch = True
        return self._open


class Difference(NamedTuple):
    """A recorded event and the derived one that differs from it. None stands for a missing event."""

    sequence: int
    """The sequence of the recorded message, or of the one before it if there is none."""
    recorded: Event | None
    derived: Event | None

    def fields(self) -> Iterator[tuple[str, object, object]]:
        """The path of each field that differs, with both values. None stands for a field that is left out."""
        if self.recorded and type(self.recorded) is type(self.derived):
            yield from _unequal("", *(msgspec.json.decode(encode_event(e)) for e in (self.recorded, self.derived)))


class ReplayedStep(NamedTuple):
    """A recorded step, with the events that taking it again gave."""

    recording: RecordedStep
    derived: list[Event]

    @property
    def step(self) -> Step:
        return self.recording.step

    @property
    def recorded(self) -> list[Event]:
        return [record.event for record in self.recording.records if isinstance(record.event, Event)]

    @property
    def agrees(self) -> bool:
        return self.difference is None

    @property
    def difference(self) -> Difference | None:
        """The first difference. A planner that died may have published only the first part of its last step."""
        records, recorded = self.recording.records, self.recorded
        derived = self.derived[: len(recorded)] if self.recording.ends_epoch else self.derived
        for index, (one, other) in enumerate(zip_longest(recorded, derived)):
            if one != other:
                return Difference(records[min(index, len(records) - 1)].sequence, one, other)
        return None


def _unequal(path: str, one: object, other: object) -> Iterator[tuple[str, object, object]]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            yield from _unequal(f"{path}.{key}", one.get(key), other.get(key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, pair in enumerate(zip(one, other, strict=True)):
            yield from _unequal(f"{path}[{index}]", *pair)
    elif one != other:
        yield path.removeprefix("."), one, other
