"""Tells which messages count. A stream's sequence hides lost messages, so each leader numbers its own."""

from enum import Enum, auto

from moorage.events.records import Origin


class Verdict(Enum):
    NEXT = auto()
    AFTER_GAP = auto()
    """It counts, but something that its writer sent before it is missing."""
    REPEAT = auto()
    VOID = auto()
    """Meant for another log, or from a leader that has been replaced."""


class Numbering:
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
