"""The writes that may be in flight. A hold lasts until a fact shows that its pod has left the version it names."""

from collections.abc import Iterator

from sortedcontainers import SortedList

from moorage.events.decisions import FenceRequested, PodPlaced
from moorage.model.values import Value


class Hold(Value, frozen=True, tag=True):
    decision: PodPlaced | FenceRequested
    due_ms: int
    """When to send the decision again."""
    reissues: int = 0
    failure: str = ""
    """Why the Binding failed. The pod is being fenced, and its room stays held until that is seen."""

    @property
    def in_flight(self) -> bool:
        """A hold that is stuck no longer counts, so that it cannot keep other pods waiting."""
        return not (self.reissues or self.failure)

    @property
    def inherited(self) -> bool:
        """A fence against an earlier planner's writes."""
        return isinstance(self.decision, FenceRequested) and not self.failure


class Holds:
    def __init__(self) -> None:
        self.in_flight = 0
        self.inherited = 0
        self._holds: dict[str, Hold] = {}
        self._timers: SortedList[tuple[int, str]] = SortedList()

    def __iter__(self) -> Iterator[Hold]:
        return (self._holds[uid] for uid in sorted(self._holds))

    def get(self, uid: str) -> Hold | None:
        return self._holds.get(uid)

    @property
    def due_ms(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def next_due(self, now_ms: int) -> Hold | None:
        return self._holds[self._timers[0][1]] if self._timers and self._timers[0][0] <= now_ms else None

    def put(self, hold: Hold) -> None:
        uid = hold.decision.pod.uid
        self.end(uid)
        self._holds[uid] = hold
        self._timers.add((hold.due_ms, uid))
        self.in_flight += hold.in_flight
        self.inherited += hold.inherited

    def end(self, uid: str) -> None:
        if hold := self._holds.pop(uid, None):
            self._timers.remove((hold.due_ms, uid))
            self.in_flight -= hold.in_flight
            self.inherited -= hold.inherited
