"""Points in the log's history, as people write and read them."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from moorage.model.durations import DURATION, parse_milliseconds
from moorage.model.values import InvalidValueError, quote

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Moment(NamedTuple):
    """A point in the log: just after a sequence, or after the last message stored by a time. With neither, the end."""

    sequence: int | None = None
    time_ms: int | None = None

    def __str__(self) -> str:
        if self.time_ms is not None:
            return format_time(self.time_ms)
        return "the end" if self.sequence is None else f"message {self.sequence}"


END = Moment()


def parse_moment(text: str, now_ms: int | None = None) -> Moment:
    """Parses a sequence, a duration before now, `now`, `end`, or an ISO 8601 time, which is in UTC by default."""
    if text in ("end", "now"):
        return END
    if re.fullmatch("[0-9]{1,18}", text):
        return Moment(sequence=int(text))
    if re.fullmatch(DURATION, text):
        now_ms = time.time_ns() // 10**6 if now_ms is None else now_ms
        return Moment(time_ms=max(now_ms - parse_milliseconds(text), 0))
    try:
        written = datetime.fromisoformat(text.removesuffix(" UTC"))
        return Moment(time_ms=to_milliseconds(written.replace(tzinfo=written.tzinfo or UTC).astimezone(UTC)))
    except (ValueError, OverflowError):
        examples = "a sequence (1234), a time (2026-03-01T14:05:00Z), how long ago (10m), or `now`"
        raise InvalidValueError(f"{quote(text)} is not a moment; write {examples}") from None


def to_milliseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_datetime(time_ms: int) -> datetime:
    return _EPOCH + time_ms * _MILLISECOND


def format_time(time_ms: int) -> str:
    """The time in ISO 8601 and UTC, in a form that `parse_moment` reads."""
    return to_datetime(time_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")
