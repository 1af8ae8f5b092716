"""The parts of an explanation that are laid out in columns. `moorage plan` shows some of them too."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from moorage.cli._render.terminal import plain
from moorage.cli._render.wording import counted
from moorage.history.entries import Entry, Stage, describe_placement
from moorage.history.inquiry import Judgement
from moorage.model.placements import NodeScore, RefusalGroup, ZoneAmounts
from moorage.model.quantities import Resources, describe_amount
from moorage.model.values import shorten
from moorage.scheduling.whatif.inspection import FREE, NodeVerdict
from moorage.scheduling.whatif.remedies import Remedy

_ENTRIES = 40
_ENTRY_LENGTH = 240
_ALARMING = (Stage.FAILED, Stage.PROBLEM, Stage.EVICTED)


def heading(text: str) -> Text:
    return plain(text, "bold")


def indented(part: RenderableType, by: int = 2) -> Padding:
    return Padding(part, (0, 0, 0, by), expand=False)


def amounts(resources: Resources) -> str:
    return ", ".join(f"{name} {describe_amount(name, amount)}" for name, amount in resources.items())


def labelled(rows: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(plain(label), plain(text))
    return grid


def columns(left: Sequence[str], right: Sequence[str] = ()) -> Table:
    """An empty table. `left` names its columns of text, and `right` its columns of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim", pad_edge=False)
    for name in left:
        table.add_column(plain(name), overflow="fold")
    for name in right:
        table.add_column(plain(name), justify="right")
    return table


def scores(ranked: Sequence[NodeScore]) -> Table:
    table = columns(["node"], ["score", *ranked[0].by_plugin])
    for score in ranked:
        table.add_row(plain(score.node), *map(str, (score.total, *score.by_plugin.values())))
    return table


def refusals(group: RefusalGroup, requests: Resources) -> Iterator[RenderableType]:
    yield heading(f"{counted(group.nodes, 'node')}: {group.reason}")
    for example in group.examples:
        yield indented(plain(f"{example.node}: {example.detail}".removesuffix(": ")))
        if example.free:
            yield indented(_free_by_zone(example.free, requests), 4)
    if group.examples and (more := group.nodes - len(group.examples)):
        yield plain(f"  and {more} more")


def remedies(found: Sequence[Remedy]) -> Iterator[RenderableType]:
    if not found:
        yield heading("No change to the pod that was tried makes it fit")
    elif not found[0].changes:
        yield heading(f"It fits as things stand now: {describe_placement(found[0].placement)}")
    else:
        yield heading("It would fit if you")
        for number, remedy in enumerate(found):
            changes = "or " * bool(number) + ", and ".join(remedy.changes)
            yield indented(plain(changes) + plain(f" (then {describe_placement(remedy.placement)})", "dim"))


def timeline(entries: Sequence[Entry]) -> Table:
    """A pod's timeline as a table. A long one is cut in the middle."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    left_out = range(_ENTRIES // 4, len(entries) - _ENTRIES * 3 // 4)
    for at, entry in enumerate(entries):
        if at not in left_out:
            text = shorten(entry.text, _ENTRY_LENGTH) + f" ({entry.count} times)" * (entry.count > 1)
            stage = plain(entry.stage, "red" if entry.stage in _ALARMING else "")
            grid.add_row(f"{entry.time:%Y-%m-%d %H:%M:%S.%f}"[:-3], stage, plain(text))
        elif at == left_out.start:
            grid.add_row("", "...", f"{len(left_out)} more, which --json lists")
    return grid


def judgement(judged: Judgement, requests: Resources) -> Iterator[RenderableType]:
    verdict = judged.verdict
    when = "when the pod was decided" if judged.as_decided else "as things stand"
    if verdict.objections:
        yield heading(f"{verdict.node} is refused, {when} (message {judged.sequence})")
    else:
        rank = f", and ranks {verdict.rank} of {verdict.feasible_nodes}" * bool(verdict.rank)
        yield heading(f"{verdict.node} fits{rank}, {when} (message {judged.sequence})")
    yield from (part and indented(part) for part in _verdict(verdict, requests))


def _verdict(verdict: NodeVerdict, requests: Resources) -> Iterator[RenderableType]:
    if verdict.objections:
        yield labelled((each.rule, f"{each.reason}: {each.detail}".removesuffix(": ")) for each in verdict.objections)
    if verdict.rank:
        yield scores(verdict.scores)
    if verdict.supplies:
        table = columns(["resource"], ["needed", "free", "allocatable"])
        for each in verdict.supplies:
            numbers = (describe_amount(each.resource, n) for n in (each.needed, each.free, each.total))
            table.add_row(plain(each.resource), *numbers, style="red" if each.needed > each.free else "")
        yield from ("", table)
    if verdict.zones and requests:
        yield from ("", _free_by_zone(verdict.zones, requests))
    if verdict.devices:
        table = columns(["request", "device", "zone", "state"])
        for device in verdict.devices:
            zone, state = "" if device.zone is None else str(device.zone), device.state
            table.add_row(
                plain(device.request), plain(device.device), zone, plain(state, "" if state == FREE else "red")
            )
        yield from ("", table)


def _free_by_zone(zones: Sequence[ZoneAmounts], requests: Resources) -> Table:
    names = [name for name in zones[0].resources if name in requests]
    table = columns(["zone"], [f"free {name}" for name in names])
    for zone in zones:
        cells = [(describe_amount(name, zone.resources[name]), zone.resources[name] < requests[name]) for name in names]
        table.add_row(str(zone.zone), *(plain(text, "red" if short else "") for text, short in cells))
    return table
