"""A planner's own state, in the form that goes into its checkpoints. The facts are in the watcher's."""

from enum import StrEnum
from typing import ClassVar

import msgspec

from moorage._compat import keep_old_names
from moorage.events.control import PlannerStarted
from moorage.model.gangs import GroupStatus
from moorage.model.placements import Condition, Placement
from moorage.model.values import Value
from moorage.scheduling._timers import backoff


class Phase(StrEnum):
    """How far a new planner has come on its way to making decisions."""

    CONFIRMING = "confirming"
    """Waiting for the watcher to confirm that the view is up to date."""
    CONFIRMED = "confirmed"
    FENCING = "fencing"
    """Voiding whatever an earlier planner may still have in flight."""
    DECIDING = "deciding"


class QueueProgress(msgspec.Struct):
    """What is yet to be done about queues. A time of zero stands for never."""

    tree_changed: bool = False
    use_changed: bool = False
    reclaim_ms: int = 0
    """When to look for waiting jobs that may reclaim."""
    next_reclaim_ms: int = 0
    """The earliest time for the look after that."""
    protection_ms: int = 0
    """When a minimum run time ends that has kept a job waiting."""
    status_ms: int = 0
    history_ms: int = 0
    written: dict[str, bool] = {}
    """The keys of the queues whose status shows, or is about to show, the use of Moorage's pods."""

    @property
    def due_ms(self) -> int | None:
        return min(filter(None, (self.reclaim_ms, self.protection_ms, self.status_ms, self.history_ms)), default=None)


class ReservationProgress(msgspec.Struct):
    """What is yet to be done about the Reservations that name Moorage."""

    review_ms: int = 0
    """When to look at them. Zero stands for never."""
    next_review_ms: int = 0
    """The earliest time for the look after that."""
    repeat_ms: int = 0
    """When to send the writes in `asked` again, and to bring the messages of Pending ones up to date."""
    asked: dict[str, str] = {}
    """By name, the version for which a write has been sent."""
    placing: dict[str, str] = {}
    """By name, the node of each whose first placed status is being written."""
    spent: dict[str, str] = {}
    """By name, the uid of each that serves one owner and has had it. It may be any scheduler's."""


class Progress(msgspec.Struct, tag="Progress"):
    """The planner's clock, counters and phase. It is the first item of a checkpoint."""

    epoch: int
    started: PlannerStarted
    stamp_ms: int
    """The log's timestamp on the latest input."""
    now_ms: int = 0
    """The time since the start. It follows the timestamps forwards only, so a clock set back stalls no timer."""
    step: int = 0
    phase: Phase = Phase.CONFIRMING
    sync_due_ms: int = 0
    sync_requests: int = 0
    fault: str = ""
    """The view's fault as of the last step."""
    eased: set[str] | None = msgspec.field(default_factory=set)
    """Only in checkpoints of 0.1.0: the nodes that may have gained room since the last step. None stands for all."""
    stirred: bool = False
    """Only in checkpoints of 0.1.0: a pod has come, gone or changed since the last step."""
    looks_spent: int = 0
    """Looks (see `SearchBudget`) spent on long device searches. Decays with the log's time."""
    moves_wasted: int = 0
    """Steps spent on searches for victims that found none. Decays with the log's time."""
    evictions_paid_ms: int = 0
    """When the evictions so far will be within the limit on their rate."""
    rival: str = ""
    """A planner that started later with other pools. Its nodes may be ours, so this one must not decide."""
    departed: dict[str, int] = {}
    """By uid, the pods that have ended while claims are still reserved for them, and when that was first seen."""
    queues: QueueProgress = msgspec.field(default_factory=QueueProgress)
    told_groups: dict[str, Condition] = {}
    """By gang, why its PodGroup was last told that it waits."""
    reservations: ReservationProgress = msgspec.field(default_factory=ReservationProgress)

    def reissue_due(self, reissues: int) -> int:
        """When to send an unanswered decision again, if it has been sent again `reissues` times already."""
        reissue_ms = self.started.config.reissue_ms
        return self.now_ms + backoff(reissue_ms, 4 * reissue_ms, reissues)


class Mark(Value, frozen=True, tag="Mark"):
    """In a checkpoint, one member (`key`) of one of the planner's sets (`of`). It is not a plugin's mark."""

    of: str
    key: str


class HeldRoom(Value, frozen=True, tag="HeldRoom"):
    """In a checkpoint, the room that the ledger holds for a pod beyond what the facts show."""

    uid: str
    placement: Placement


class Countdown(Value, frozen=True, tag="Countdown"):
    """The timer of a partly bound gang. If it is still so when this comes due, its bound pods are released."""

    key: str
    due_ms: int
    releasing: bool = False
    in_flight: ClassVar[bool] = False


class Confirmation(Value, frozen=True, tag="Confirmation"):
    """The timer of a gang that has reached its minimum, for telling those of its pods that are still provisional."""

    key: str
    due_ms: int
    repeats: int = 0

    in_flight: ClassVar[bool] = False


class Pause(Value, frozen=True, tag="Pause"):
    """The timer that keeps a PodGroup's status from being written again too soon."""

    key: str
    due_ms: int
    status: GroupStatus
    repeats: int = 0
    in_flight: ClassVar[bool] = False


keep_old_names(__name__)
