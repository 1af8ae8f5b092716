"""Collects what the log says about one pod, from its first sighting to its enforcement on a node."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import datetime

import msgspec

from moorage.events.base import Family
from moorage.events.decisions import ClaimAssigned, EvictionRequested, PodPlaced, PodRefused, ReleaseRequested
from moorage.events.facts import PodSeen
from moorage.events.nodes import NetworkReported, PinningReported
from moorage.events.outcomes import BindFailed, ClaimWriteFailed, StatusWriteFailed
from moorage.events.records import Origin, Record
from moorage.events.subjects import pattern
from moorage.events.view import View
from moorage.history.entries import Entry, entries_of
from moorage.history.errors import HistoryError
from moorage.history.moments import END, Moment, to_datetime
from moorage.history.sources import Source
from moorage.history.state import state_at
from moorage.model.desired import Enforcement
from moorage.model.pods import Pod, PodRef
from moorage.model.values import quote
from moorage.scheduling._cluster.eviction_limiter import pauses_all


class UnknownPodError(HistoryError):
    pass


class Namesake(msgspec.Struct):
    """Another pod that has had the same namespace and name."""

    uid: str
    created: str
    node: str


class Explanation(msgspec.Struct):
    """A pod's state, the decision on it, and its timeline. It encodes to JSON."""

    pod: Pod
    """The pod as it was last seen."""
    deleted: bool = False
    decision: PodPlaced | PodRefused | None = None
    """The decision that bound the pod or, while it is unbound, the latest."""
    decided_at: datetime | None = None
    decided_by: str = ""
    """The writer name of the planner that decided."""
    paused: bool = False
    """Whether the pod is Pending while Moorage is paused."""
    failure: str = ""
    """Why that decision could not be written."""
    eviction: EvictionRequested | None = None
    """The request to evict this pod. Its `preemptor` is the pod that needed the room."""
    victims: list[PodRef] = []
    """The pods that were evicted for this one."""
    timeline: list[Entry] = []
    trimmed: bool = False
    """Whether the pod is older than the log's first message, so the timeline may lack its beginning."""
    namesakes: list[Namesake] = []

    @property
    def is_pending(self) -> bool:
        return not (self.pod.node or self.deleted or self.pod.finished or self.pod.terminating)


async def explain_pod(
    source: Source, namespace: str, name: str, *, uid: str = "", moment: Moment = END, view: View | None = None
) -> Explanation:
    """Explains the latest pod of a name, or the one whose uid starts with `uid`. A given `view` replaces `moment`."""
    view = view or await state_at(source, moment)
    live = [fact.pod for fact in view.facts if isinstance(fact, PodSeen) and _is_named(fact.pod, namespace, name)]
    until = view.sequence
    records = [record async for record in _read(source, pattern(namespace=namespace, name=name), 0, until)]
    seen = [record.event.pod for record in records if isinstance(record.event, PodSeen)]
    pods = {pod.ref.uid: pod for pod in (*seen, *live)}
    pod = _choose([*pods.values(), *live], namespace, name, uid)
    explanation = Explanation(pod, deleted=pod not in live)
    explanation.paused = explanation.is_pending and pauses_all(view.facts)
    explanation.namesakes = [Namesake(p.ref.uid, p.created, p.node) for p in pods.values() if p.ref != pod.ref]

    own = [record for record in records if _subject_of(record) == pod.ref]
    span = await source.span()
    explanation.trimmed = span.first > 1 and pod.created <= f"{to_datetime(span.first_ms):%Y-%m-%dT%H:%M:%SZ}"
    if own:
        after, until = own[0].sequence, own[-1].sequence if explanation.deleted else until
        own += [record async for record in _of_claims(source, pod.ref, own, after, until)]
        own += [record async for record in _of_victims(source, pod.ref, own, after, until)]
        own += [record async for record in _of_node(source, pod, own, until)]
    own.sort(key=lambda record: record.sequence)
    for record in own:
        _apply_record(explanation, record)
    explanation.timeline = entries_of(pod.ref, own)
    return explanation


def _is_named(pod: Pod, namespace: str, name: str) -> bool:
    return pod.ref.name == name and pod.ref.namespace == namespace


def _choose(pods: list[Pod], namespace: str, name: str, uid: str) -> Pod:
    if not pods:
        raise UnknownPodError(f"the log knows no pod {quote(name)} in the namespace {quote(namespace)}")
    meant = {pod.ref.uid: pod for pod in pods if pod.ref.uid.startswith(uid)}
    if uid and len(meant) != 1 and uid not in meant:
        uids = ", ".join(list(dict.fromkeys(pod.ref.uid for pod in pods))[-10:])
        how_many = "more than one" if meant else "none"
        raise UnknownPodError(f"{how_many} of that name's pods has a uid that starts with {quote(uid)}: {uids}")
    return meant.get(uid) or next(pod for pod in reversed(pods) if pod.ref.uid in meant)


def _subject_of(record: Record) -> PodRef | None:
    return record.event.pod.ref if isinstance(record.event, PodSeen) else getattr(record.event, "pod", None)


async def _read(source: Source, subject: str, after: int, until: int) -> AsyncIterator[Record]:
    """The records of a subject, without repeats and writes of replaced leaders, as far as one subject reveals those."""
    latest: dict[str, Origin] = {}
    async with aclosing(source.read(subject, after=after, until=until)) as records:
        async for record in records:
            if (origin := record.origin) is None or origin.log != source.id:
                continue
            if not (origin.epoch and origin.writer in latest and origin <= latest[origin.writer]):
                latest[origin.writer] = origin
                yield record


async def _of_claims(source: Source, pod: PodRef, own: list[Record], after: int, until: int) -> AsyncIterator[Record]:
    states = [record.event.pod for record in own if isinstance(record.event, PodSeen)]
    names = {each.claim for state in states for each in state.claims} | {state.extended_claim for state in states}
    for name in sorted(names - {""}):
        ours = False
        async for record in _read(source, pattern(namespace=pod.namespace, name=name), after, until):
            match record.event:
                case ClaimAssigned(pods=pods):
                    ours = pod in pods
                case ReleaseRequested(uids=uids):
                    ours = pod.uid in uids
                case ClaimWriteFailed():
                    pass  # it is the outcome of the latest assignment or release, so `ours` stands
                case _:
                    continue
            if ours:
                yield record


async def _of_victims(source: Source, pod: PodRef, own: list[Record], after: int, until: int) -> AsyncIterator[Record]:
    if any(isinstance(record.event, PodRefused) for record in own):
        async for record in _read(source, pattern(EvictionRequested), after, until):
            if isinstance(record.event, EvictionRequested) and record.event.preemptor == pod:
                yield record


async def _of_node(source: Source, pod: Pod, own: list[Record], until: int) -> AsyncIterator[Record]:
    """The node's reports that change the pod's CPUs, and the first network report after the pod was bound."""
    placed = (r.sequence for r in own if isinstance(r.event, PodSeen) and r.event.pod.node)
    if (bound_at := next(placed, None)) is None:
        return
    cpus, has_network = None, False
    async for record in _read(source, pattern(Family.REPORT, node=pod.node), bound_at, until):
        match record.event:
            case PinningReported(report=report) if report.pinned.get(pod.ref.uid, cpus) != cpus:
                cpus = report.pinned[pod.ref.uid]
                yield record
            case PinningReported(report=report) if cpus is None and pod.allocation.cpus and report.problems:
                cpus = ""
                yield record
            case NetworkReported(report=report) if not has_network and report.state is not Enforcement.OFF:
                has_network = True
                yield record


def _apply_record(explanation: Explanation, record: Record) -> None:
    pod = explanation.pod
    match event := record.event:
        case BindFailed() | StatusWriteFailed() | ClaimWriteFailed() if not pod.node:
            explanation.failure = event.message
        case EvictionRequested() if event.pod == pod.ref:
            explanation.eviction = event
        case EvictionRequested() if event.pod not in explanation.victims:
            explanation.victims.append(event.pod)
        case PodPlaced() | PodRefused() if not pod.node or _binds(event, pod):
            explanation.decision, explanation.failure = event, ""
            explanation.decided_at = to_datetime(record.time_ms)
            explanation.decided_by = record.origin.writer if record.origin else ""


def _binds(decision: PodPlaced | PodRefused, pod: Pod) -> bool:
    return isinstance(decision, PodPlaced) and decision.placement.node == pod.node
