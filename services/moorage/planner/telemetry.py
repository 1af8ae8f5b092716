"""The planner's metrics and spans. They only read the planner, so they can change no decision."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from prometheus_client import Histogram

from moorage.bus.headers import Traceparents
from moorage.events import decisions
from moorage.events.base import PLANNER, Event
from moorage.events.facts import PodDeleted, PodSeen
from moorage.events.records import KINDS, Record
from moorage.kube.wire.meta import epoch_ms
from moorage.model.placements import PendingReason
from moorage.model.pods import Pod, PodRef
from moorage.model.quantities import CPU
from moorage.runtime.telemetry._trace_ids import Attributes
from moorage.runtime.telemetry.metrics import QUEUE_DEPTH, REGISTRY, STAGE_SECONDS, Observed, Readings, counter
from moorage.runtime.telemetry.tracing import Recent, Span, Tracer
from moorage.scheduling._cluster.gpus import gpus_asked, gpus_on
from moorage.scheduling._queueing.queue import Stage
from moorage.scheduling._quota.report import QueueState, queue_states
from moorage.scheduling.planner import Planner

_DECISIONS = counter("moorage_decisions_total", "Decisions that were appended, repeats included", ["kind"])
_DECIDING = Observed("moorage_deciding", "1 unless something keeps the leading planner from deciding", ["component"])
_PENDING = Observed(
    "moorage_pending_pods", "Pods that wait, by the reason that they were last given", ["component", "reason"]
)
_OF_QUEUE = ["component", "queue"]
_QUEUE_AMOUNTS = Observed(
    "moorage_queue_resources", "A queue's amounts and use, with CPU in cores", [*_OF_QUEUE, "resource", "kind"]
)
_QUEUE_STANDING = Observed("moorage_queue_standing", "A queue's borrowed share, for its weight", _OF_QUEUE)
_QUEUE_WAITING = Observed("moorage_queue_waiting_jobs", "Lone pods and gangs that wait in a queue", _OF_QUEUE)
_RECLAIMS = counter("moorage_queue_evictions_total", "Evictions asked for, repeats included", ["queue", "rule"])
_WAITS = Histogram(
    "moorage_pod_wait_seconds",
    "From a pod's creation until it is seen bound",
    ["component"],
    registry=REGISTRY,
    buckets=(1, 2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600),
)
_LONGEST_WAIT = Observed("moorage_longest_wait_seconds", "The age of the oldest pod that waits for room", ["component"])
_GPUS = Observed("moorage_gpus", "The pool's GPUs, and those that waiting pods ask for", ["component", "state"])
_KINDS_OF_AMOUNT = "used", "guarantee", "deserved", "limit", "borrowed"


class Meters:
    """The planner's timers and decision counters."""

    def __init__(self) -> None:
        self.step, self.append = STAGE_SECONDS.labels(PLANNER, "step"), STAGE_SECONDS.labels(PLANNER, "append")
        self._decisions: dict[type[Event], Callable[[int], None]] = {
            kind: _DECISIONS.labels(kind.__name__).inc for kind in KINDS if issubclass(kind, decisions.Decision)
        }

    def count(self, events: Sequence[Event]) -> None:
        for kind, times in Counter(map(type, events)).items():
            if add := self._decisions.get(kind):
                add(times)
        for event in events:
            if isinstance(event, decisions.EvictionRequested) and event.queue:
                _RECLAIMS.labels(event.queue, event.rule or "priority").inc()


@contextmanager
def observing(name: str, planner: Callable[[], Planner | None], obstacle: Callable[[], str]) -> Iterator[None]:
    with (
        _DECIDING.read_by(lambda: {(name,): not obstacle()}),
        _PENDING.read_by(lambda: pending(each) if (each := planner()) else {}),
        _LONGEST_WAIT.read_by(lambda: {(name,): _longest_wait(each)} if (each := planner()) else {}),
        _GPUS.read_by(lambda: _gpus(each) if (each := planner()) else {}),
        QUEUE_DEPTH.read_by(lambda: depths(each) if (each := planner()) else {}),
        _QUEUE_AMOUNTS.read_by(lambda: _amounts(name, _queues(planner()))),
        _QUEUE_STANDING.read_by(lambda: {(name, each.name): each.standing for each in _queues(planner())}),
        _QUEUE_WAITING.read_by(
            lambda: {(name, each.name): each.waiting_jobs for each in _queues(planner(), with_waiting=True)}
        ),
    ):
        yield


def note_wait(planner: Planner, record: Record) -> None:
    """Counts the wait of a pod that the record shows as newly bound. Call it before the planner takes that in."""
    if isinstance(fact := record.event, PodSeen) and fact.pod.node and planner.queue.get(fact.pod.ref.uid):
        _WAITS.labels(planner.name).observe(
            max(record.time_ms - (epoch_ms(fact.pod.created) or record.time_ms), 0) / 1000
        )


def _short_of_room(planner: Planner) -> list[Pod]:
    """The pods that wait for a node or under a queue's limit, and not for their owner to mend something."""
    reasons = PendingReason.UNSCHEDULABLE, PendingReason.QUOTA
    waiting = (each for each in planner.queue if each.stage is not Stage.HELD)
    return [planner.queue[each.uid][0] for each in waiting if each.refusal and each.refusal.reason in reasons]


def _longest_wait(planner: Planner) -> float:
    created_ms = epoch_ms(min((pod.created for pod in _short_of_room(planner) if pod.created), default=""))
    return max(time.time() - created_ms / 1000, 0) if created_ms else 0


def _gpus(planner: Planner) -> Readings:
    ledger, owns = planner.ledger, planner.handle.ownership.owns_node
    nodes = ledger.nodes.values() if ledger.has_gpus else ()
    counts = [gpus_on(node, ledger.claims.inventory) for node in nodes if node.exists and owns(node.name)]
    free = sum(each.free for each in counts)
    wanted = sum(gpus_asked(pod, ledger.claims) for pod in _short_of_room(planner))
    states = {"held": sum(each.total for each in counts) - free, "free": free, "wanted": wanted}
    return {(planner.name, state): count for state, count in states.items()}


def _queues(planner: Planner | None, *, with_waiting: bool = False) -> list[QueueState]:
    if planner is None or not planner.handle.quotas.objects:
        return []
    queue = planner.queue
    waiting = (queue[entry.uid][0] for entry in queue if entry.stage is not Stage.HELD)
    return queue_states(planner.handle.quotas, planner.config.pool, waiting if with_waiting else ())


def _amounts(name: str, queues: list[QueueState]) -> Readings:
    return {
        (name, queue.name, resource, kind): amount / 1000 if resource == CPU else amount
        for queue in queues
        for kind in _KINDS_OF_AMOUNT
        for resource, amount in getattr(queue, kind).items()
    }


def depths(planner: Planner) -> Readings:
    found = Counter(entry.stage for entry in planner.queue)
    return {(planner.name, stage.value): found[stage] for stage in Stage}


def pending(planner: Planner) -> Readings:
    """The number of Pending pods by reason.

    A pod has no reason before its first attempt, or once it has been placed.
    """
    found = Counter(entry.refusal.reason for entry in planner.queue if entry.refusal and entry.stage is not Stage.HELD)
    return {(planner.name, reason.value): found[reason] for reason in PendingReason}


class PodTraces:
    """Starts the spans of decisions, each as a child of the latest fact about its pod."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._facts = Recent()

    def hear(self, record: Record, parents: Traceparents) -> None:
        match record.event:
            case PodSeen(pod) if not pod.node:
                self._facts.remember(pod.ref.uid, parents)
            case PodSeen(pod):
                self._facts.pop(pod.ref.uid, None)
            case PodDeleted(ref):
                self._facts.pop(ref.uid, None)

    def spans_of(self, event: Event, since_ns: int) -> list[Span | None]:
        return [
            self._tracer.start(type(event).__name__, pod, parents[0], _attributes(event), since_ns)
            for pod in _pods(event)
            if (parents := self._facts.get(pod.uid))
        ]


def _pods(event: Event) -> Sequence[PodRef]:
    """The pods whose traces a decision belongs to. For an eviction, that is the preemptor."""
    match event:
        case decisions.PodDecision() | decisions.VolumeDecision():
            return [event.pod]
        case decisions.ClaimAssigned():
            return event.pods
        case decisions.EvictionRequested(preemptor=PodRef() as preemptor):
            return [preemptor]
    return []


def _attributes(event: Event) -> Attributes:
    match event:
        case decisions.PodPlaced(placement=placement):
            return {"k8s.node.name": placement.node, "moorage.cpus": placement.allocation.cpus}
        case decisions.PodRefused(condition=condition):
            return {"moorage.reason": condition.reason, "moorage.message": condition.message}
        case decisions.ClaimAssigned():
            return {"k8s.node.name": event.node, "moorage.claim": event.claim.name}
        case decisions.VolumeDecision():
            return {"k8s.node.name": event.node, "moorage.claim": event.claim}
        case decisions.EvictionRequested():
            return {"k8s.node.name": event.node, "moorage.victim": str(event.pod)}
    return {}
