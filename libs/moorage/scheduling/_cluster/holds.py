"""The writes that may be in flight. A hold lasts until a fact shows that its object has left the version it names."""

from moorage.events.decisions import ClaimAssigned, FenceRequested, PodPlaced, PodResized, ReleaseRequested
from moorage.model.values import Value
from moorage.scheduling._timers import Timers


class Hold(Value, frozen=True, tag="Hold"):
    decision: PodPlaced | PodResized | FenceRequested
    due_ms: int
    """When to send the decision again."""
    reissues: int = 0
    failure: str = ""
    """Why the Binding failed. The pod is being fenced, and its room stays held until that is seen."""

    @property
    def key(self) -> str:
        return self.decision.pod.uid

    @property
    def in_flight(self) -> bool:
        """A hold that is stuck no longer counts, so that it cannot keep other pods waiting."""
        return not (self.reissues or self.failure)

    @property
    def inherited(self) -> bool:
        """A fence against an earlier planner's writes."""
        return isinstance(self.decision, FenceRequested) and not self.failure


class ClaimHold(Value, frozen=True, tag="ClaimHold"):
    """While it lasts, the devices of its decision are taken, and no other decision may use its claim."""

    decision: ClaimAssigned | ReleaseRequested
    due_ms: int
    reissues: int = 0

    @property
    def key(self) -> str:
        return str(self.decision.claim)

    @property
    def in_flight(self) -> bool:
        return not self.reissues


class Holds(Timers[Hold]):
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
