"""The report of `moorage explain` on one pod."""

from collections.abc import Iterator

from rich.console import RenderableType

from moorage._simulation.starts.outlook import Outlook
from moorage.cli._render import tables
from moorage.cli._render.outlook import outlook_rows
from moorage.cli._render.queues import draw_queues
from moorage.cli._render.tables import amounts, heading, indented, labelled
from moorage.cli._render.terminal import console, plain
from moorage.events.base import PLANNER
from moorage.events.decisions import PodPlaced, PodRefused
from moorage.history._report import Report
from moorage.history.timeline import Explanation
from moorage.model.network import Direction, describe_rate
from moorage.model.placements import GivenDevice, Placement
from moorage.model.policies import Pinning, Policy
from moorage.scheduling._cluster.eviction_limiter import PAUSE_LABEL, PAUSE_NAMESPACE

_NAMESAKES = 5


def show(report: Report, outlook: Outlook | None = None) -> None:
    console.print(plain(f"{report.explanation.pod.ref} {_state(report.explanation)}", "bold"))
    for part in _parts(report, outlook):
        console.print(part and indented(part))


def _state(explanation: Explanation) -> str:
    pod = explanation.pod
    if explanation.deleted or pod.finished:
        gone = "was evicted" if explanation.eviction else "was deleted"
        return (gone if explanation.deleted else "has finished") + f"; it was on {pod.node}" * bool(pod.node)
    state = f"is bound to {pod.node}" if pod.node else "is Pending"
    return state + ", and is being deleted" * pod.terminating


def _parts(report: Report, outlook: Outlook | None) -> Iterator[RenderableType]:
    explanation = report.explanation
    yield labelled([*_summary(explanation), *(outlook_rows(outlook) if outlook else ())])
    match explanation.decision:
        case PodPlaced(scores=scores) if len(scores) > 1:
            yield from ("", tables.scores(scores))
        case PodRefused(groups=groups):
            for group in groups:
                yield from ("", *tables.refusals(group, explanation.pod.requests))
    if report.queues:
        yield from ("", heading(f"Its queue is {report.queues[0].name}"))
        yield from map(indented, draw_queues(report.queues[::-1]))
    if report.judgement:
        yield from ("", *tables.judgement(report.judgement, explanation.pod.requests))
    has_refusals = isinstance(explanation.decision, PodRefused) and explanation.decision.groups
    if report.remedies is not None and (report.remedies or has_refusals):
        yield from ("", *tables.remedies(report.remedies))
    if explanation.timeline:
        yield from (
            "",
            heading("Timeline, in UTC" + "; the log was trimmed since the pod was made" * explanation.trimmed),
        )
        yield indented(tables.timeline(explanation.timeline))


def _summary(explanation: Explanation) -> Iterator[tuple[str, str]]:
    pod, decision = explanation.pod, explanation.decision
    numa_requests = [pod.numa.policy] * (pod.numa.policy is not Policy.NONE) + ["pinned"] * (
        pod.numa.pinning is not Pinning.NO
    )
    yield "Requests", "; ".join([amounts(pod.requests) or "nothing", *numa_requests])
    if pod.claims:
        yield "Claims", ", ".join(each.claim or f"{each.name} (not made yet)" for each in pod.claims)
    if pod.gang:
        yield "Gang", pod.gang_name
    if pod.allocation.cpus:
        yield "CPUs", pod.allocation.cpus
    for charge in pod.allocation.charges:
        yield f"Zone {charge.zone}", amounts(charge.resources)
    if pod.node:
        limits = [(way, pod.network.limits.of(way)) for way in Direction] if pod.network.limits else []
        yield (
            "Network",
            ", ".join(
                [f"class {pod.network.level.name}", *(f"{way} up to {describe_rate(n)}" for way, n in limits if n)]
            ),
        )
    if isinstance(decision, PodPlaced):
        if not pod.node:
            yield "Chosen", f"{decision.placement.node}, but the pod has not been seen bound"
        yield from (("Device", _device(each)) for each in decision.placement.devices)
        yield from _rules(decision.placement)
        yield (
            "Choice",
            f"the best of {decision.candidates} candidates" if decision.candidates > 1 else "the only candidate",
        )
    elif condition := decision.condition if decision else pod.condition:
        yield (
            "Reason",
            condition.reason
            if decision and decision.groups and not pod.gang
            else f"{condition.reason}: {condition.message}",
        )
    if eviction := explanation.eviction:
        yield "Evicted", f"to make room for {eviction.preemptor}" if eviction.preemptor else eviction.message
        if eviction.rule:
            yield (
                "Reclaimed",
                f"by the queue {eviction.preemptor_queue} from {eviction.queue}, by {eviction.rule} reclaim",
            )
    if explanation.victims:
        yield "Preempted", ", ".join(map(str, explanation.victims))
    if pod.nominated:
        yield "Nominated", f"room is kept for it on {pod.nominated}"
    if explanation.failure:
        yield "Failed", explanation.failure
    if pod.problem and pod.node:
        yield "Problem", pod.problem
    if pod.network.problem:
        yield "Problem", pod.network.problem
    if explanation.paused:
        yield "Paused", f"Moorage decides nothing while the namespace {PAUSE_NAMESPACE} has the label {PAUSE_LABEL}"
    if explanation.decided_at:
        by_whom = f", by {explanation.decided_by}" * (explanation.decided_by != PLANNER)
        yield "Decided", f"{explanation.decided_at:%Y-%m-%d %H:%M:%S} UTC{by_whom}"
    else:
        yield "Decided", f"the log holds no decision on this pod; its schedulerName is {pod.scheduler}"
    if explanation.namesakes:
        yield "Uid", pod.ref.uid
    for other in explanation.namesakes[-_NAMESAKES:]:
        yield "Same name", f"--uid {other.uid}, created {other.created or 'at an unknown time'}, {_where(other.node)}"
    if (more := len(explanation.namesakes) - _NAMESAKES) > 0:
        yield "", f"and {more} earlier, which --json lists"


def _where(node: str) -> str:
    return f"on {node}" if node else "never bound"


def _device(given: GivenDevice) -> str:
    zone = "" if given.zone is None else f" in zone {given.zone}"
    share = "".join(f", {name} {amount}" for name, amount in given.share.items())
    return f"{given.device}{zone}{share}, for the request {given.request} of {given.claim}"


def _rules(placement: Placement) -> Iterator[tuple[str, str]]:
    rules = [str(placement.policy)] * (placement.policy is not Policy.NONE)
    if placement.bind_policy:
        rules.append(f"{placement.bind_policy} {'required' if placement.bind_required else 'preferred'}")
    if placement.strategy:
        yield "Rules", ", ".join([*rules, placement.strategy])
    for compromise in placement.compromises:
        yield "Not met", compromise
