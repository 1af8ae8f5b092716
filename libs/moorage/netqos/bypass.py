"""Notices traffic that never meets the classifier, as under eBPF host routing, by comparing two counters."""

from typing import NamedTuple

_SLACK_BYTES = 2**20
_REMEMBERED_SECONDS = 300


class Reading(NamedTuple):
    """One sample of the two counters."""

    carried: int
    """Bytes that went unclassified through the interfaces."""
    seen: int
    """Bytes that the classifier saw and chose to leave unclassified."""


class BypassDetector:
    """Compares the counters' growth from one reading to the next.

    `carried` is read a moment before `seen`, so a burst in between shows in `seen` one reading early. What
    `seen` grew by therefore counts for the next interval too, and the first interval proves nothing.
    """

    def __init__(self) -> None:
        self._base: Reading | None = None
        self._credit: int | None = None
        """What `seen` grew by in the last interval."""
        self._noticed_at: float | None = None

    def restart(self) -> None:
        """Forgets the last reading. Call it after a change that resets one of the counters."""
        self._base = self._credit = None

    def read(self, reading: Reading, now: float) -> None:
        base, credit, self._base, self._credit = self._base, self._credit, reading, None
        if base and reading.carried >= base.carried and reading.seen >= base.seen:
            carried, seen = reading.carried - base.carried, reading.seen - base.seen
            self._credit = seen
            if credit is not None and carried > seen + max(seen, credit) + _SLACK_BYTES:
                self._noticed_at = now
        if self._noticed_at is not None and now - self._noticed_at > _REMEMBERED_SECONDS:
            self._noticed_at = None

    @property
    def bypassed(self) -> bool:
        return self._noticed_at is not None
