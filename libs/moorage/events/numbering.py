"""Detects lost, repeated and void messages. The stream's sequence hides losses, so each leader numbers its own."""

from enum import Enum, auto

from moorage.events.records import Origin


class Verdict(Enum):
    """How a message relates to the earlier ones of its writer."""

    NEXT = auto()
    AFTER_GAP = auto()
    """The message counts, but something that its writer sent before it is missing."""
    REPEAT = auto()
    VOID = auto()
    """The message was meant for another log, or comes from a leader that has been replaced."""


class Numbering:
    """Tracks each writer's latest epoch and message number, and judges the next message by them."""

    def __init__(self, log: str) -> None:
        self._log = log
        self._latest: dict[str, tuple[int, int]] = {}

    def epoch_of(self, writer: str) -> int:
        return self._latest.get(writer, (0, 0))[0]

    def judge(self, origin: Origin) -> Verdict:
        if origin.log != self._log:
            return Verdict.VOID
        if not origin.epoch:
            return Verdict.NEXT
        epoch, number = self._latest.get(origin.writer, (0, 0))
        if origin.epoch < epoch:
            return Verdict.VOID
        if origin.epoch > epoch:
            number = 0
        if origin.number <= number:
            return Verdict.REPEAT
        self._latest[origin.writer] = origin.epoch, origin.number
        return Verdict.NEXT if origin.number == number + 1 else Verdict.AFTER_GAP
