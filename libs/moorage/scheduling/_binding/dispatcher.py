"""Tracks the writes to pods that are in flight, limits how many there are, and sends again those that stall."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from moorage.events.base import Event
from moorage.events.decisions import FenceRequested, PodPlaced, PodResized, Step
from moorage.events.outcomes import BindFailed, StatusWriteFailed
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import MOST_RECORDED_NODES, Pod
from moorage.scheduling._cluster.holds import ClaimHold, Hold, Holds
from moorage.scheduling._limits import PATIENCE_MS, STEP_BUDGET, WRITE_WINDOW
from moorage.scheduling._timers import Timers
from moorage.scheduling.state import Progress

_MS_PER_TURN = 20
_MS_PER_BATCH = 250
"""A job's further Bindings follow in batches, since every service must read them before any later message."""
_VOIDS_BEFORE_RECORDING = 2
_MOST_VOIDS = 16
"""After so many, the placement counts as out of date, and the pod is placed anew."""


class Dispatcher:
    reads = (BindFailed, StatusWriteFailed)

    def __init__(self, progress: Progress, holds: Holds, claim_holds: Timers[ClaimHold]) -> None:
        self.holds = holds
        self.refused: list[str] = []
        """The uids of the pods whose Binding cannot land, though their fence has not. The same step frees them."""
        self.stalled: list[str] = []
        """The uids of the pods whose fence against another planner is refused or late. The same step takes them."""
        self._progress, self._claim_holds = progress, claim_holds

    @property
    def has_capacity(self) -> bool:
        """Whether decisions may run further ahead of the binders and the allocator."""
        return self.holds.in_flight + self._claim_holds.in_flight < self._progress.started.config.max_in_flight

    def hold(self, decision: PodPlaced | PodResized | FenceRequested, reissues: int = 0, failure: str = "") -> None:
        """Records a decision that is being sent. It is sent again until a fact ends its hold."""
        self._put_sent(Hold(decision, 0, reissues, failure))

    def bind(self, decisions: Sequence[PodPlaced], gang: str) -> Iterator[Event]:
        """Sends the Bindings of one statement. Binders let those of a large job take turns, so they get longer."""
        is_large = len(decisions) > WRITE_WINDOW
        for turn, decision in enumerate(decisions):
            marked = replace(decision, large_job=gang) if is_large else decision
            if turn < STEP_BUDGET:
                self._put_sent(Hold(marked, 0, turn=turn * is_large))
                yield marked
            else:
                due_ms = self._progress.now_ms + turn // STEP_BUDGET * _MS_PER_BATCH
                self.holds.put(Hold(marked, due_ms, unsent=True, turn=turn))

    def on_fact(self, outcome: BindFailed | StatusWriteFailed) -> None:
        """A failed Binding may still land, so the pod keeps its room, and is fenced in the next step."""
        if (hold := self.holds.get(outcome.pod.uid)) is None:
            return
        decision, now_ms = hold.decision, self._progress.now_ms
        is_current = decision.version == outcome.version
        if isinstance(outcome, StatusWriteFailed):
            if is_current and isinstance(decision, FenceRequested) and _need_not_land(hold):
                self.holds.put(replace(hold, due_ms=now_ms))
            return
        step = outcome.refused
        if step and step.epoch == self._progress.epoch and step.number in hold.copies:
            is_current = True
            copies = tuple(each for each in hold.copies if each != step.number)
            hold = replace(hold, copies=copies, refused=not copies, due_ms=hold.due_ms if copies else now_ms)
        if isinstance(decision, PodPlaced) and (is_current or (decision.by_uid and step is None)):
            failure = f"Binding to {outcome.node} failed: {outcome.message}"
            hold = replace(hold, due_ms=now_ms, reissues=0, failure=failure)
        self.holds.put(hold)

    def renew(self, hold: Hold, pod: Pod) -> bool:
        """Carries a Binding over to a version of the pod that no rule tells apart. False if the hold is to end.

        A pod that keeps changing outruns each Binding that names a version. So its node is first recorded on it, and
        then it is bound by uid.
        """
        decision = replace(hold.decision, version=pod.version)
        anew = replace(hold, due_ms=self._progress.now_ms, voids=hold.voids + 1, unsent=True)
        if hold.voids >= _MOST_VOIDS:
            return False
        if hold.failure:
            if not (hold.refused and hold.recorded in pod.recorded_nodes):
                return False
            # The fence that takes the record back came too late.
            self.holds.put(replace(anew, decision=decision, voids=0))
        elif not isinstance(decision, PodPlaced):
            return False
        elif decision.by_uid:
            self.holds.put(replace(hold, decision=decision))
        elif (node := decision.placement.node) in pod.recorded_nodes:
            own = node if decision.record else ""
            self.holds.put(replace(anew, decision=replace(decision, record=(), by_uid=True), copies=(), recorded=own))
        else:
            # A watcher of 0.1.0 reports no records, so every fourth try is a plain Binding.
            records = anew.voids >= _VOIDS_BEFORE_RECORDING and anew.voids % 4
            record = (*pod.recorded_nodes, node) if records and len(pod.recorded_nodes) < MOST_RECORDED_NODES else ()
            self.holds.put(replace(anew, decision=replace(decision, record=record), copies=()))
        return True

    def forbid_renewal(self, uid: str) -> None:
        """Makes the pod's hold, if it has one, end with the pod's next change."""
        if hold := self.holds.get(uid):
            self.holds.put(replace(hold, voids=_MOST_VOIDS))

    def work(self, step: Step, pods: Callable[[str], Pod | None] = lambda uid: None) -> Iterator[Event | None]:
        for _ in range(STEP_BUDGET):
            if (hold := self.holds.next_due(self._progress.now_ms)) is None:
                return
            if isinstance(hold.decision, FenceRequested) and _need_not_land(hold) and not hold.unsent:
                (self.refused if hold.refused else self.stalled).append(hold.key)
                self._put_sent(replace(hold, reissues=1))
                yield None
                continue
            decision = replace(hold.decision, step=step)
            if hold.failure:
                condition, pod, record = Condition.of(PendingReason.ERROR, hold.failure), pods(hold.key), None
                if pod and hold.refused and hold.recorded:
                    record = tuple(each for each in pod.recorded_nodes if each != hold.recorded)
                decision = FenceRequested(step, decision.pod, decision.version, condition, record)
            elif hold.inherited:
                self.stalled.append(hold.key)
            reissues = 0 if hold.unsent else hold.reissues + 1
            self._put_sent(replace(hold, decision=decision, reissues=reissues, unsent=False))
            yield decision

    def _put_sent(self, hold: Hold) -> None:
        progress, decision = self._progress, hold.decision
        due_ms = progress.now_ms + PATIENCE_MS if _need_not_land(hold) else progress.reissue_due(hold.reissues)
        copies = (*hold.copies, decision.step.number) if isinstance(decision, PodPlaced) else hold.copies
        self.holds.put(replace(hold, due_ms=due_ms + hold.turn * _MS_PER_TURN, turn=0, copies=copies))


def _need_not_land(fence: Hold) -> bool:
    """Whether the planner goes on without this fence, once it is refused or has had a short while.

    One that takes a record back must land, or every planner would keep holding back the recorded node.
    """
    return (fence.refused and not fence.recorded) or (fence.inherited and not fence.reissues)
