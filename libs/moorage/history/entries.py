"""Turns the events about one pod into the entries of its timeline."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum

import msgspec

from moorage.events import decisions as d
from moorage.events import outcomes
from moorage.events.facts import PodDeleted, PodSeen
from moorage.events.nodes import NetworkReported, PinningReported
from moorage.events.records import Record
from moorage.history.moments import to_datetime
from moorage.model.desired import Enforcement
from moorage.model.placements import Allocation, Placement
from moorage.model.pods import Pod, PodRef
from moorage.model.quantities import describe_amount


class Stage(StrEnum):
    """The kind of a timeline entry."""

    SEEN = "seen"
    CHANGED = "changed"
    REFUSED = "refused"
    NOMINATED = "nominated"
    PREEMPTING = "preempting"
    RESERVED = "reserved"
    RELEASED = "released"
    PLACED = "placed"
    FAILED = "failed"
    FENCED = "fenced"
    BOUND = "bound"
    RESIZED = "resized"
    ENFORCED = "enforced"
    PROBLEM = "problem"
    EVICTED = "evicted"
    TERMINATING = "terminating"
    FINISHED = "finished"
    DELETED = "deleted"


class Entry(msgspec.Struct):
    """One line of a pod's timeline."""

    sequence: int
    time: datetime
    stage: Stage
    text: str
    """What happened. It quotes users' input, so it must never be rendered as markup."""
    count: int = 1
    """How many times in a row this happened. `sequence` and `time` are those of the first time."""


_Line = tuple[Stage, str]


def entries_of(pod: PodRef, records: Iterable[Record]) -> list[Entry]:
    entries: list[Entry] = []
    before: Pod | None = None
    for record in records:
        if isinstance(record.event, PodSeen):
            lines = list(_changes(before, record.event.pod))
            before = record.event.pod
        else:
            lines = list(filter(None, [_decision(pod, record.event) or _result(pod, record.event)]))
        for stage, text in lines:
            if entries and (entries[-1].stage, entries[-1].text) == (stage, text):
                entries[-1].count += 1
            else:
                entries.append(Entry(record.sequence, to_datetime(record.time_ms), stage, text))
    return entries


def describe_placement(placement: Placement) -> str:
    return f"on {placement.node}, {describe_allocation(placement.allocation)}".removesuffix(", ")


def describe_allocation(allocation: Allocation) -> str:
    zones = [str(charge.zone) for charge in allocation.charges]
    parts = [f"zone{'s' * (len(zones) > 1)} {', '.join(zones)}"] * bool(zones)
    return ", ".join(parts + [f"CPUs {allocation.cpus}"] * bool(allocation.cpus))


def _changes(before: Pod | None, pod: Pod) -> Iterator[_Line]:
    if before is None:
        yield Stage.SEEN, f"already on {pod.node}" if pod.node else f"waiting for {pod.scheduler}"
    elif pod.node and not before.node:
        yield Stage.BOUND, f"to {pod.node}"
    elif before.constraints.gates != pod.constraints.gates:
        yield Stage.CHANGED, f"its gates are now {', '.join(pod.constraints.gates) or 'lifted'}"
    elif before.requests != pod.requests:
        amounts = ", ".join(f"{name} {describe_amount(name, amount)}" for name, amount in pod.requests.items())
        yield Stage.CHANGED, f"it now requests {amounts or 'nothing'}"
    elif before.claims != pod.claims:
        yield Stage.CHANGED, f"its claims are {', '.join(each.claim for each in pod.claims if each.claim)}"
    if pod.terminating and not (before and before.terminating):
        yield Stage.TERMINATING, "its deletion was asked for"
    if pod.finished and not (before and before.finished):
        yield Stage.FINISHED, "its containers have ended"


def _decision(pod: PodRef, event: object) -> _Line | None:
    match event:
        case d.PodRefused(nominated=node) if node:
            return Stage.NOMINATED, f"for {node}: {event.condition.message}"
        case d.PodRefused(condition=condition):
            return Stage.REFUSED, f"{condition.reason}: {condition.message}"
        case d.PodPlaced(placement=placement):
            return Stage.PLACED, describe_placement(placement)
        case d.PodResized(allocation=allocation):
            return Stage.RESIZED, f"to {describe_allocation(allocation)}"
        case d.ClaimAssigned(claim=claim, allocation=given):
            devices = f": {', '.join(map(str, given.results))}" if given else ", which is shared"
            return Stage.RESERVED, f"the claim {claim.name} on {event.node}{devices}"
        case d.ReleaseRequested(claim=claim):
            return Stage.RELEASED, f"the claim {claim.name}"
        case d.VolumeAssigned(volume=volume):
            return Stage.RESERVED, f"{volume or 'a new volume'} on {event.node}, for the volume claim {event.claim}"
        case d.VolumeReleased():
            return Stage.RELEASED, f"the volume claim {event.claim}"
        case d.EvictionRequested(pod=victim) if victim != pod:
            return Stage.PREEMPTING, f"{victim} on {event.node}"
        case d.EvictionRequested(preemptor=preemptor, moved_to=node) if node:
            return Stage.EVICTED, f"from {event.node}, for {preemptor}; moved, with room kept on {node}"
        case d.EvictionRequested(preemptor=preemptor, rule=rule) if rule:
            return (
                Stage.EVICTED,
                f"from {event.node}, for {preemptor} of the queue {event.preemptor_queue} ({rule} reclaim)",
            )
        case d.EvictionRequested(preemptor=preemptor):
            return Stage.EVICTED, f"from {event.node}" + (f", for {preemptor}" if preemptor else f": {event.message}")
        case d.FenceRequested():
            return Stage.FENCED, "to void any write that is still in flight"
        case d.MemberConfirmed():
            return Stage.CHANGED, "its gang is whole"
        case d.ProblemFound(message=message):
            return Stage.PROBLEM, message
    return None


def _result(pod: PodRef, event: object) -> _Line | None:
    match event:
        case outcomes.BindFailed() | outcomes.BindVoided():
            return Stage.FAILED, f"binding to {event.node}: {event.message}"
        case outcomes.StatusWriteFailed(message=message):
            return Stage.FAILED, f"writing its status: {message}"
        case outcomes.ClaimWriteFailed(claim=claim, message=message):
            return Stage.FAILED, f"writing the claim {claim.name}: {message}"
        case PinningReported(report=report) if pod.uid in report.pinned:
            return Stage.ENFORCED, f"{event.node} pins it to CPUs {report.pinned[pod.uid]}"
        case PinningReported(report=report):
            return Stage.PROBLEM, f"{event.node} does not report it pinned: {'; '.join(report.problems)}"
        case NetworkReported(report=network) if network.state is Enforcement.FULL:
            return Stage.ENFORCED, f"{event.node} reports its network QoS in force"
        case NetworkReported(report=network):
            return Stage.PROBLEM, f"{event.node} reports its network QoS {network.state}: {'; '.join(network.problems)}"
        case PodDeleted(node=node):
            return Stage.DELETED, f"from {node}" if node else "while it was Pending"
    return None
