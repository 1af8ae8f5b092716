"""The report of `moorage plan`: placements, Pending pods with their reasons, and evictions."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from rich.console import RenderableType

from moorage._simulation.forecast import Fate, Forecast, PodForecast
from moorage.cli._render import tables
from moorage.cli._render.gangs import path
from moorage.cli._render.tables import heading, indented
from moorage.cli._render.terminal import plain
from moorage.cli._render.wording import counted
from moorage.history.entries import describe_allocation

_ROWS = 200

_PODS_NAMED = 3

_FATE_WORDS = {
    Fate.PLACED: "would be placed",
    Fate.PENDING: "would stay Pending",
    Fate.EXISTS: "in the cluster already",
    Fate.PREASSIGNED: "not checked, because of spec.nodeName",
    Fate.NOT_OURS: "left to another scheduler",
    Fate.GONE: "would be evicted, and not come back",
}


def report(result: Forecast, *, is_what_if: bool = False) -> Iterator[RenderableType]:
    if placed := [each for each in result.pods if each.placement]:
        yield from (*_placements(placed), "")
    alike: dict[object, list[PodForecast]] = defaultdict(list)
    for each in result.pods:
        if each.fate is Fate.PENDING:
            alike[_likeness(each)].append(each)
    for pods in alike.values():
        yield heading(f"{_named([each.pod for each in pods])} would stay Pending")
        yield from map(indented, _why_pending(pods[0]))
        yield ""
    if gone := [each.pod for each in result.pods if each.fate is Fate.GONE]:
        yield from (heading(f"{_named(gone)} would be evicted, and no controller would make another"), "")
    if result.started:
        yield heading(f"Of the pods that wait now, {len(result.started):,} would start")
        yield from (*_placements(result.started), "")
    if result.evictions:
        yield heading(f"{counted(len(result.evictions), 'pod')} would be evicted")
        for eviction in result.evictions[:_ROWS]:
            reason = f", for {eviction.preemptor}" * bool(eviction.preemptor)
            reason += f"; it would be moved to {eviction.moved_to}" * bool(eviction.moved_to)
            yield plain(f"  {eviction.pod} from {eviction.node}{reason}")
        yield ""
    yield from (plain(note, "dim") for note in dict.fromkeys(result.notes))
    if result.unplanned:
        advice = "may make pods, which were not planned. If a kind makes none, name it with --skip."
        yield plain(f"{_named(result.unplanned)} {advice}", "red")
    fates = Counter(each.fate for each in result.pods)
    sums = ", ".join(f"{fates[fate]} {words}" for fate, words in _FATE_WORDS.items() if fates[fate])
    if result.pods:
        yield heading(f"{counted(len(result.pods), 'pod')}: {sums}")
    if is_what_if:
        yield from _outcome(result)


def _outcome(result: Forecast) -> Iterator[RenderableType]:
    if copies := result.copies:
        freely = f", {copies.without_evictions:,} without evictions" * (copies.without_evictions < copies.count)
        yield heading(
            f"The manifests would fit {'' if copies.is_all else 'at least '}{counted(copies.count, 'time')}{freely}"
        )
    waiting = len(result.started) + result.still_waiting
    yield plain(f"Waiting now: {counted(waiting, 'pod')}, of which {len(result.started):,} would start")
    if result.limit:
        yield plain(f"The limit: {result.limit}")


def _placements(pods: Sequence[PodForecast]) -> Iterator[RenderableType]:
    has_domains = any(each.domains for each in pods)
    table = tables.columns(["pod", "node", *["domains"] * has_domains, "gets"])
    for each in pods[:_ROWS]:
        assert each.placement is not None
        parts = [describe_allocation(each.placement.allocation), *(given.device for given in each.placement.devices)]
        parts += [f"{volume.volume or 'a new volume'} for {volume.claim}" for volume in each.placement.volumes]
        parts += [f"not met: {compromise}" for compromise in each.placement.compromises]
        parts += [] if each.fate is Fate.PLACED else [f"({_FATE_WORDS[each.fate]})"]
        table.add_row(
            plain(each.pod),
            plain(each.placement.node),
            *[plain(path(each.domains))] * has_domains,
            plain(", ".join(filter(None, parts))),
        )
    yield table
    if len(pods) > _ROWS:
        yield f"and {len(pods) - _ROWS} more, which --json lists"


def _named(names: Sequence[str]) -> str:
    return ", ".join(names[:_PODS_NAMED]) + f" and {len(names) - _PODS_NAMED} more" * (len(names) > _PODS_NAMED)


def _likeness(pod: PodForecast) -> Hashable:
    """Equal for pods that ask for the same and are refused alike, whichever objects make them."""
    own_name = re.compile(rf"(?<![\w.-]){re.escape(pod.pod.partition('/')[2])}(?![\w.])")
    why = pod.condition and (pod.condition.reason, own_name.sub("", pod.condition.message))
    return frozenset(pod.requests.items()), why, tuple((each.reason, each.nodes) for each in pod.refusals)


def _why_pending(pod: PodForecast) -> Iterator[RenderableType]:
    if pod.condition and not (pod.refusals and pod.condition.message.startswith("0/")):
        yield plain(f"{pod.condition.reason}: {pod.condition.message}")
    for group in pod.refusals:
        yield from tables.refusals(group, pod.requests)
    if pod.remedies is not None and (pod.remedies or pod.refusals):
        yield from tables.remedies(pod.remedies)
