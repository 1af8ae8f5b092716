"""A planner's own state, in the form that goes into its checkpoints. The facts are in the watcher's."""

from enum import StrEnum
from typing import ClassVar

import msgspec

from moorage._compat import keep_old_names
from moorage.events.control import PlannerStarted
from moorage.model.gangs import GroupStatus
from moorage.model.placements import Placement
from moorage.model.values import Value
from moorage.scheduling._timers import backoff


class Phase(StrEnum):
    CONFIRMING = "confirming"
    """Waiting for the watcher to vouch for the view."""
    CONFIRMED = "confirmed"
    FENCING = "fencing"
    """Voiding whatever an earlier planner may still have in flight."""
    DECIDING = "deciding"


class Progress(msgspec.Struct, tag="Progress"):
    """The small, changing part."""

    epoch: int
    started: PlannerStarted
    stamp_ms: int
    """The stream's time on the latest input."""
    now_ms: int = 0
    """Since the start. It follows the stamps forwards only, so a clock that is set back stalls no timer."""
    step: int = 0
    phase: Phase = Phase.CONFIRMING
    sync_due_ms: int = 0
    sync_requests: int = 0
    fault: str = ""
    """The view's fault when the last step looked."""
    eased: set[str] | None = msgspec.field(default_factory=set)
    """Only in checkpoints of 0.1.0: the nodes that may have gained room since the last step. None stands for all."""
    stirred: bool = False
    """Only in checkpoints of 0.1.0: a pod has come, gone or changed since the last step."""
    looks_spent: int = 0
    """Of the budget that long device searches share. Time pays it back."""
    moves_wasted: int = 0
    """By searches for victims that found none. Time pays them back too."""
    evictions_paid_ms: int = 0
    """When the evictions so far will be within the limit on their rate."""
    rival: str = ""
    """A planner that started later with other pools. Its nodes may be ours, so this one must not decide."""

    def reissue_due(self, reissues: int) -> int:
        """When to send a decision again that has been sent again so many times, if no fact has answered it."""
        reissue_ms = self.started.config.reissue_ms
        return self.now_ms + backoff(reissue_ms, 4 * reissue_ms, reissues)


class Mark(Value, frozen=True, tag="Mark"):
    """One member of one of the planner's sets."""

    of: str
    key: str


class HeldRoom(Value, frozen=True, tag="HeldRoom"):
    uid: str
    placement: Placement


class Countdown(Value, frozen=True, tag="Countdown"):
    """A gang is partly bound. If it still is when this comes due, its bound pods are released."""

    key: str
    due_ms: int
    releasing: bool = False
    in_flight: ClassVar[bool] = False


class Confirmation(Value, frozen=True, tag="Confirmation"):
    """A gang has been whole, and some of its pods do not say so yet. They are told when this comes due."""

    key: str
    due_ms: int
    repeats: int = 0

    in_flight: ClassVar[bool] = False


class Pause(Value, frozen=True, tag="Pause"):
    """A PodGroup's status has been written, and is not written again until this comes due."""

    key: str
    due_ms: int
    status: GroupStatus
    repeats: int = 0
    in_flight: ClassVar[bool] = False


keep_old_names(__name__)
