"""The allocator's spans: one for each write to a claim, under the decision that asked for it."""

from moorage.allocator.ledger import Write
from moorage.bus.headers import Traceparents
from moorage.events.decisions import ClaimAssigned
from moorage.events.records import Record
from moorage.runtime.telemetry.tracing import Recent, Span, Tracer, by_pod


class PodTraces:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._decisions = Recent()
        """The trace parents of the latest decision on each claim."""

    def hear(self, record: Record, parents: Traceparents) -> None:
        if isinstance(record.event, ClaimAssigned):
            self._decisions.remember(str(record.event.claim), parents)

    def spans_of(self, write: Write) -> list[Span | None]:
        if not isinstance(decision := write[0], ClaimAssigned):
            return []
        name, attributes = f"{type(write).__name__}Claim", {"moorage.claim": decision.claim.name}
        pods = by_pod(decision.pods, self._decisions.get(str(decision.claim), ()))
        return [self._tracer.start(name, pod, parent, attributes) for pod, parent in pods]
