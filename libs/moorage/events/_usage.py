"""What pods have used, as it is kept in the log once their own facts have been trimmed."""

from typing import NamedTuple

from moorage.events.control import Control
from moorage.model.values import Value


class Run(NamedTuple):
    """What one pod held, and for how long. A resize adds a run with the difference, which may be negative."""

    start_ms: int
    end_ms: int
    millicores: int
    milligpus: int
    waited_ms: int | None = None
    """From the pod's creation to its Binding. None for such a difference."""


class GpuSample(NamedTuple):
    """Of the GPU time that pods held over a period, that for which the load is known, and that which was idle."""

    start_ms: int
    end_ms: int
    measured_ms: int
    idle_ms: int


class UsageGroup(Value, frozen=True):
    """The usage of pods that have one namespace, one queue and the same labels."""

    namespace: str
    queue: str = ""
    labels: dict[str, str] = {}
    runs: tuple[Run, ...] = ()
    evictions_ms: tuple[int, ...] = ()
    samples: tuple[GpuSample, ...] = ()


class UsageSummarized(Control, frozen=True):
    """One part of the usage that ended between two of the watcher's checkpoints. It is appended again at each trim."""

    after: int
    until: int
    """The sequences of those checkpoints. `after` is zero for the start of the log."""
    since_ms: int
    until_ms: int
    part: int = 0
    parts: int = 1
    groups: tuple[UsageGroup, ...] = ()
    gaps: tuple[tuple[int, int], ...] = ()
    """The periods in which no watcher ran."""
