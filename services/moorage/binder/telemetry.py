"""The binder's metrics and spans."""

from prometheus_client import Counter

from moorage.bus.headers import traceparents_in
from moorage.bus.pulling import Delivery
from moorage.events import decisions, outcomes
from moorage.events.base import BINDER
from moorage.model.pods import PodRef
from moorage.runtime.telemetry.metrics import STAGE_SECONDS, counter
from moorage.runtime.telemetry.tracing import Span, Tracer

EVICTIONS = counter("moorage_evictions_total", "Pods that were deleted", ["reason"])

_OUTCOMES = counter("moorage_outcomes_total", "What came of the writes to pods", ["kind"])
_FAILED = outcomes.BindFailed, outcomes.StatusWriteFailed
_KINDS = outcomes.PodBound, outcomes.BindVoided, outcomes.PodFenced, *_FAILED
_SPANS: dict[type[decisions.Decision], str] = {
    decisions.PodPlaced: "Bind",
    decisions.PodRefused: "WriteCondition",
    decisions.FenceRequested: "Fence",
    decisions.ExtendedClaimNamed: "NameClaim",
    decisions.EvictionRequested: "Evict",
    decisions.VolumeAssigned: "AssignVolume",
    decisions.VolumeReleased: "ReleaseVolume",
}


class Meters:
    """The binder's timers and outcome counters."""

    def __init__(self) -> None:
        self.wait, self.write = STAGE_SECONDS.labels(BINDER, "wait"), STAGE_SECONDS.labels(BINDER, "write")
        self._outcomes: dict[type[outcomes.Outcome], Counter] = {
            kind: _OUTCOMES.labels(kind.__name__) for kind in _KINDS
        }
        for reason in ("Preempted", "Released", "Moved"):  # a series that starts at 1 shows no increase
            EVICTIONS.labels(reason)

    def count(self, outcome: outcomes.Outcome) -> None:
        (self._outcomes.get(type(outcome)) or _OUTCOMES.labels(type(outcome).__name__)).inc()


def span_of(tracer: Tracer, delivery: Delivery, decision: decisions.Decision) -> Span | None:
    pod = getattr(decision, "preemptor", None) or getattr(decision, "pod", None)
    if isinstance(pod, PodRef) and (parents := traceparents_in(delivery.message.headers)):
        return tracer.start(_SPANS.get(type(decision), type(decision).__name__), pod, parents[0], {})
    return None


def failure_in(outcome: outcomes.Outcome | None) -> str:
    return outcome.message if isinstance(outcome, (outcomes.BindVoided, *_FAILED)) else ""
