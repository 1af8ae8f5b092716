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
    def __init__(self) -> None:
        self._base: Reading | None = None
        self._noticed_at: float | None = None

    def restart(self) -> None:
        """Forgets the last reading. Call it after a change that resets one of the counters."""
        self._base = None

    def read(self, reading: Reading, now: float) -> None:
        base, self._base = self._base or reading, reading
        carried, seen = reading.carried - base.carried, reading.seen - base.seen
        if min(carried, seen) >= 0 and carried > 2 * seen + _SLACK_BYTES:
            self._noticed_at = now
        elif self._noticed_at is not None and now - self._noticed_at > _REMEMBERED_SECONDS:
            self._noticed_at = None

    @property
    def bypassed(self) -> bool:
        return self._noticed_at is not None
