"""The watcher's metric and spans. A pod's trace begins here, and has a span for each change until it is bound."""

from prometheus_client import Gauge

from moorage.events.facts import Fact, PodDeleted, PodSeen
from moorage.runtime.telemetry.metrics import REGISTRY, Observed
from moorage.runtime.telemetry.tracing import Recent, Span, Tracer

UNREVIEWED_FIELDS = Gauge(
    "moorage_unreviewed_field",
    "1 for each field that objects have and that this version does not know",
    ["resource", "field"],
    registry=REGISTRY,
)
LOG_BYTES = Observed("moorage_log_bytes", "The size of the log, and the size that it is trimmed to", ["kind"])


class PodTraces:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._roots = Recent()

    def span_of(self, fact: Fact) -> Span | None:
        match fact:
            case PodSeen(pod) if not pod.node:
                if root := self._roots.get(pod.ref.uid):
                    return self._tracer.start("PodChanged", pod.ref, root[0], {})
                if span := self._tracer.start("PodSeen", pod.ref, "", {"moorage.scheduler": pod.scheduler}):
                    self._roots.remember(pod.ref.uid, (span.traceparent,))
                return span
            case PodSeen(pod) if root := self._roots.pop(pod.ref.uid, None):
                return self._tracer.start("PodSeenBound", pod.ref, root[0], {"k8s.node.name": pod.node})
            case PodDeleted(ref) if root := self._roots.pop(ref.uid, None):
                return self._tracer.start("PodDeleted", ref, root[0], {})
        return None
