"""The registrar's spans: one for each pod that a desired state lists for the first time."""

from moorage.bus.headers import Traceparents
from moorage.events.facts import PodSeen
from moorage.events.records import Record
from moorage.model.desired import DesiredState
from moorage.runtime.telemetry.tracing import Recent, Span, Tracer


class PodTraces:
    def __init__(self, tracer: Tracer, after: int) -> None:
        """Records up to the sequence `after` are not traced: an earlier term did that."""
        self._tracer = tracer
        self._after = after
        self._bound = Recent()

    def hear(self, record: Record, parents: Traceparents) -> None:
        if isinstance(record.event, PodSeen) and record.event.pod.node and record.sequence > self._after:
            self._bound.remember(record.event.pod.ref.uid, parents)

    def spans_of(self, states: list[DesiredState], since_ns: int) -> dict[str, list[Span | None]]:
        """The spans for these states, by node.

        A newly bound pod that no state lists is on a node with nothing to enforce, and its trace ends here.
        """
        bound, self._bound = self._bound, Recent()
        return {
            state.node: [
                self._tracer.start("TellNode", pod.ref, parents[0], {"k8s.node.name": state.node}, since_ns)
                for pod in state.pods
                if (parents := bound.get(pod.ref.uid))
            ]
            for state in states
        }
