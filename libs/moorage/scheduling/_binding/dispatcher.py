"""Tracks the writes to pods that are in flight, limits how many there are, and sends again those that stall."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.events.base import Event
from moorage.events.decisions import FenceRequested, PodPlaced, PodResized, Step
from moorage.events.outcomes import BindFailed
from moorage.model.placements import Condition, PendingReason
from moorage.scheduling._cluster.holds import ClaimHold, Hold, Holds
from moorage.scheduling._limits import STEP_BUDGET
from moorage.scheduling._timers import Timers
from moorage.scheduling.state import Progress


class Dispatcher:
    reads = (BindFailed,)

    def __init__(self, progress: Progress, holds: Holds, claim_holds: Timers[ClaimHold]) -> None:
        self.holds = holds
        self._progress, self._claim_holds = progress, claim_holds

    @property
    def has_capacity(self) -> bool:
        """Whether decisions may run further ahead of the binders and the allocator."""
        return self.holds.in_flight + self._claim_holds.in_flight < self._progress.started.config.max_in_flight

    def hold(self, decision: PodPlaced | PodResized | FenceRequested, reissues: int = 0, failure: str = "") -> None:
        """Records a decision that is being sent. It is sent again until a fact ends its hold."""
        self.holds.put(Hold(decision, self._progress.reissue_due(reissues), reissues, failure))

    def on_fact(self, outcome: BindFailed) -> None:
        """A failed Binding may still land, so the pod keeps its room, and is fenced in the next step."""
        hold = self.holds.get(outcome.pod.uid)
        if hold and isinstance(hold.decision, PodPlaced) and hold.decision.version == outcome.version:
            failure = f"Binding to {outcome.node} failed: {outcome.message}"
            self.holds.put(Hold(hold.decision, self._progress.now_ms, failure=failure))

    def work(self, step: Step) -> Iterator[Event]:
        for _ in range(STEP_BUDGET):
            if (hold := self.holds.next_due(self._progress.now_ms)) is None:
                return
            decision = replace(hold.decision, step=step)
            if hold.failure:
                condition = Condition.of(PendingReason.ERROR, hold.failure)
                decision = FenceRequested(step, decision.pod, decision.version, condition)
            self.hold(decision, hold.reissues + 1, hold.failure)
            yield decision
