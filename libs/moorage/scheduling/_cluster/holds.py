"""Holds: the writes that may be in flight. Each lasts until a fact shows that its object has left the version named."""

from collections.abc import Iterator
from itertools import count

from moorage.events.decisions import ClaimAssigned, FenceRequested, PodPlaced, PodResized, ReleaseRequested
from moorage.model.values import Value
from moorage.scheduling._limits import WRITE_WINDOW
from moorage.scheduling._timers import Timers

QUEUED_MS = 2**52
"""A write that is due at this time or later has not been sent: it waits for its turn in `ClaimHolds`."""


class Hold(Value, frozen=True, tag="Hold"):
    """A write to a pod that may be in flight: a Binding, a resize or a fence."""

    decision: PodPlaced | PodResized | FenceRequested
    due_ms: int
    """When to send the decision again."""
    reissues: int = 0
    failure: str = ""
    """Why the Binding failed. The pod is being fenced, and its room stays held until that is seen."""
    copies: tuple[int, ...] = ()
    """The steps that have sent the Binding, less those whose copy the API server has refused."""
    refused: bool = False
    """Whether every copy of the Binding has been refused, so that none can land."""
    voids: int = 0
    """How often a change to the pod that no rule reads has voided the write."""
    unsent: bool = False
    """Whether the decision has been made anew for the pod's latest version, and goes out in the next step."""
    recorded: str = ""
    """The node, if it is recorded on the pod for this hold's Binding alone."""
    turn: int = 0
    """Until it is sent: how many Bindings of its large job go before it."""

    @property
    def key(self) -> str:
        return self.decision.pod.uid

    @property
    def in_flight(self) -> bool:
        """Whether it counts toward the limit on writes in flight.

        One that is stuck does not, nor one of a large job, lest it block other pods.
        """
        return not (self.reissues or self.failure or (isinstance(self.decision, PodPlaced) and self.decision.large_job))

    @property
    def inherited(self) -> bool:
        """Whether it is a fence against an earlier planner's writes."""
        return isinstance(self.decision, FenceRequested) and not self.failure


class ClaimHold(Value, frozen=True, tag="ClaimHold"):
    """A write to a claim that may be in flight. Meanwhile its devices are taken, and no decision may use the claim."""

    decision: ClaimAssigned | ReleaseRequested
    due_ms: int
    reissues: int = 0
    paced: bool = False

    @property
    def key(self) -> str:
        return str(self.decision.claim)

    @property
    def in_flight(self) -> bool:
        return not self.reissues and self.due_ms < QUEUED_MS


class ClaimHolds(Timers[ClaimHold]):
    """The holds on claims. Those of large jobs take turns, since the allocator works in the log's order."""

    def __init__(self) -> None:
        super().__init__()
        self._paced_in_flight = 0

    def put(self, item: ClaimHold) -> None:
        super().put(item)
        self._paced_in_flight += item.paced and item.in_flight

    def end(self, key: str) -> ClaimHold | None:
        if hold := super().end(key):
            self._paced_in_flight -= hold.paced and hold.in_flight
        return hold

    def turns(self) -> Iterator[int]:
        """The `due_ms` for a job's queued writes. They alternate with those of jobs that are queued already."""
        return count(first.due_ms if (first := self.first_from(QUEUED_MS)) else QUEUED_MS)

    def next_in_turn(self) -> ClaimHold | None:
        """The first queued write, if it may be sent now."""
        return self.first_from(QUEUED_MS) if self._paced_in_flight < WRITE_WINDOW else None


class Holds(Timers[Hold]):
    """The holds on pods, by uid, with a count of those that are `inherited`."""

    def __init__(self) -> None:
        super().__init__()
        self.inherited = 0

    def put(self, item: Hold) -> None:
        super().put(item)
        self.inherited += item.inherited

    def end(self, key: str) -> Hold | None:
        if hold := super().end(key):
            self.inherited -= hold.inherited
        return hold
