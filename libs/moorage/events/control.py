"""Control events: who leads, whether the view can be trusted, and the time and settings that a planner works by."""

from typing import ClassVar

from moorage.events.base import PLANNER, Event, Family
from moorage.events.decisions import Step
from moorage.model.config import PlannerConfig
from moorage.model.pools import Pools


class Control(Event, frozen=True):
    family: ClassVar[Family] = Family.CONTROL


class EpochStarted(Control, frozen=True):
    """A leader's first message. Whatever an older epoch of the same writer appends after it is void."""

    holder: str


class PlannerStarted(Control, frozen=True):
    """A planner has become leader, with these settings."""

    version: str
    """Moorage's version. Only the same version can replay this planner's decisions."""
    config: PlannerConfig
    loaded: int = 0
    """The sequence of the watcher's checkpoint that the planner's view was built on, if any."""
    fence: tuple[str, ...] | None = None
    """The uids of the pods that an earlier planner may still have writes in flight for. None means any pod."""
    dropped_names: tuple[str, ...] = ()
    """The scheduler names that an earlier planner served and this one does not. Their pods are fenced too."""
    departed: tuple[str, ...] = ()
    """With `fence`, the deleted nodes on which another pool's planner may have writes in flight."""


class PlannerStopped(Control, frozen=True):
    """A planner's last message before a clean stop. Its successor need fence only the pods in `open_holds`."""

    open_holds: tuple[str, ...] = ()
    pools: Pools | None = None
    """The pools that it worked with, if it had fenced for every node and queue that had come from another."""
    seen: int = 0
    """With `pools`, the sequence that it had read up to."""
    departed: tuple[str, ...] = ()
    """With `pools`, as in `PlannerStarted`."""


class ClockTicked(Control, frozen=True):
    """Appended when a planner's timer is due. The time is the one that the stream stamps on it."""


class StepTaken(Control, frozen=True):
    """A step changed the planner's state without deciding anything."""

    step: Step


class SyncRequested(Control, frozen=True):
    """Asks the watcher to confirm the view, or, if there is a `fault`, to list everything again."""

    step: Step
    fault: str = ""


class ViewConfirmed(Control, frozen=True):
    """The watcher's answer to `SyncRequested`.

    It bears the watcher's next message number, so any fact that was lost before it shows as a gap.
    """

    planner_epoch: int
    planner: str = PLANNER


class HeartbeatSent(Control, frozen=True):
    """The watcher has just reached the API server. It tells a quiet cluster from one that is no longer watched."""

    time_ms: int
    period_ms: int


class UnreviewedFieldFound(Control, frozen=True):
    """The watcher has met a field that this version does not know, so nothing obeys it. Sent once a field and epoch."""

    collection: str
    field: str
    example: str
    """The first object that had the field."""


class PartWritten(Control, frozen=True):
    """A piece of the JSON of an event that is too large for one message. A later `EventInParts` names it."""

    data: bytes
