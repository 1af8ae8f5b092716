"""`moorage explain`: gathers what the log says about one pod, and words it."""

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table

from moorage.bus.checkpoints import current_view
from moorage.bus.connection import Bus
from moorage.bus.log import Log
from moorage.cli import nearby
from moorage.cli.errors import CommandError
from moorage.cli.terminal import console, plain
from moorage.events.decisions import PodPlaced, PodRefused
from moorage.events.facts import PodSeen
from moorage.events.outcomes import BindFailed, StatusWriteFailed
from moorage.events.records import Record
from moorage.events.subjects import pattern
from moorage.model.network import Direction, describe_rate
from moorage.model.placements import GivenDevice, Placement, RefusalGroup, ZoneAmounts
from moorage.model.pods import Pod
from moorage.model.policies import Pinning, Policy
from moorage.model.quantities import Resources, describe_amount


class Explanation(msgspec.Struct):
    pod: Pod
    deleted: bool = False
    decision: PodPlaced | PodRefused | None = None
    """For a bound pod the one that bound it, otherwise the latest."""
    decided_at: datetime | None = None
    failure: str = ""
    """Why that decision could not be written."""


def run_explain(target: str, nats_url: str | None, *, as_json: bool) -> None:
    namespace, _, name = target.rpartition("/")
    if not name or "/" in namespace:
        raise CommandError(f"{target!r} does not name a pod; write NAMESPACE/POD")

    async def look_up() -> Explanation:
        async with Bus(nats_url or nearby.find_nats(), "explain") as bus:
            return await gather(await bus.open_log(create=False), namespace or "default", name)

    explanation = asyncio.run(look_up())
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(explanation)).decode())
    else:
        show(explanation)


async def gather(log: Log, namespace: str, name: str) -> Explanation:
    records = [
        r async for r in log.read(pattern(namespace=namespace, name=name)) if r.origin and r.origin.log == log.id
    ]
    live = (fact.pod for fact in (await current_view(log)).facts if isinstance(fact, PodSeen))
    existing = next((pod for pod in live if (pod.ref.namespace, pod.ref.name) == (namespace, name)), None)
    pod = existing or next((r.event.pod for r in reversed(records) if isinstance(r.event, PodSeen)), None)
    if pod is None:
        raise CommandError(f"the log knows no pod {name!r} in the namespace {namespace!r}")
    explanation = Explanation(pod, deleted=existing is None)
    for record in records:
        _take_in(explanation, record)
    return explanation


def _take_in(explanation: Explanation, record: Record) -> None:
    pod, event = explanation.pod, record.event
    if getattr(event, "pod", None) != pod.ref:
        return
    if isinstance(event, BindFailed | StatusWriteFailed) and not pod.node:
        explanation.failure = event.message
    elif isinstance(event, PodPlaced | PodRefused):
        bound_by_it = isinstance(event, PodPlaced) and (event.placement.node, event.placement.allocation) == (
            pod.node,
            pod.allocation,
        )
        if bound_by_it or not pod.node:
            explanation.decision, explanation.failure = event, ""
            explanation.decided_at = datetime.fromtimestamp(record.time_ms // 1000, UTC)


def show(explanation: Explanation) -> None:
    pod = explanation.pod
    state = f"is bound to {pod.node}" if pod.node else "is Pending"
    if pod.finished or explanation.deleted:
        state = ("was deleted" if explanation.deleted else "has finished") + (
            f"; it was on {pod.node}" if pod.node else ""
        )
    console.print(plain(f"{pod.ref} {state}", "bold"))
    summary = Table.grid(padding=(0, 2))
    summary.add_column(style="dim", no_wrap=True)
    summary.add_column(overflow="fold")
    for label, text in _summary(explanation):
        summary.add_row(label, plain(text))
    for part in (summary, *_tables(explanation)):
        console.print(Padding(part, (0, 0, 0, 2), expand=False))


def _summary(explanation: Explanation) -> Iterator[tuple[str, str]]:
    pod, decision = explanation.pod, explanation.decision
    wishes = [pod.numa.policy] * (pod.numa.policy is not Policy.NONE) + ["pinned"] * (
        pod.numa.pinning is not Pinning.NO
    )
    yield "Requests", "; ".join([_amounts(pod.requests) or "nothing", *wishes])
    if pod.claims:
        yield "Claims", ", ".join(each.claim or f"{each.name} (not made yet)" for each in pod.claims)
    if pod.gang:
        yield "Gang", pod.gang_name
    if pod.allocation.cpus:
        yield "CPUs", pod.allocation.cpus
    for charge in pod.allocation.charges:
        yield f"Zone {charge.zone}", _amounts(charge.resources)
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
            f"the best of {decision.feasible_nodes} that fit"
            if decision.feasible_nodes > 1
            else "the only node that fit",
        )
    elif condition := decision.condition if decision else pod.condition:
        yield (
            "Reason",
            condition.reason
            if decision and decision.groups and not pod.gang
            else f"{condition.reason}: {condition.message}",
        )
    if explanation.failure:
        yield "Failed", explanation.failure
    if pod.problem and pod.node:
        yield "Problem", pod.problem
    if pod.network.problem:
        yield "Problem", pod.network.problem
    if explanation.decided_at:
        yield "Decided", f"{explanation.decided_at:%Y-%m-%d %H:%M:%S} UTC"
    else:
        yield "Decided", f"the log holds no decision on this pod; its schedulerName is {pod.scheduler}"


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


def _tables(explanation: Explanation) -> Iterator[RenderableType]:
    match explanation.decision:
        case PodPlaced(scores=scores) if len(scores) > 1:
            table = _table("node", "score", *scores[0].by_plugin)
            for score in scores:
                table.add_row(plain(score.node), *map(str, (score.total, *score.by_plugin.values())))
            yield table
        case PodRefused(groups=groups):
            for group in groups:
                yield from _group(group, explanation.pod.requests)


def _group(group: RefusalGroup, requests: Resources) -> Iterator[RenderableType]:
    yield ""
    yield plain(f"{group.nodes} node{'s' * (group.nodes > 1)}: {group.reason}", "bold")
    for example in group.examples:
        yield Padding(plain(f"{example.node}: {example.detail}".removesuffix(": ")), (0, 0, 0, 2), expand=False)
        if example.free:
            yield Padding(_free_by_zone(example.free, requests), (0, 0, 0, 4), expand=False)
    if more := group.nodes - len(group.examples):
        yield plain(f"  and {more} more")


def _free_by_zone(zones: tuple[ZoneAmounts, ...], requests: Resources) -> Table:
    names = [name for name in zones[0].resources if name in requests]
    table = _table("zone", *(f"free {name}" for name in names))
    for zone in zones:
        cells = [(describe_amount(name, zone.resources[name]), zone.resources[name] < requests[name]) for name in names]
        table.add_row(str(zone.zone), *(plain(text, "red" if short else "") for text, short in cells))
    return table


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False, header_style="dim", pad_edge=False)
    for name in others:
        table.add_column(plain(name), justify="right")
    return table


def _amounts(resources: Resources) -> str:
    return ", ".join(f"{name} {describe_amount(name, amount)}" for name, amount in resources.items())
