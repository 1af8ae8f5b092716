"""`moorage top`: the dashboard's picture, in a terminal. It reads the log itself, and needs no auditor."""

import asyncio
import logging
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from moorage.auditor.lookout import Lookout
from moorage.auditor.picture.shapes import Node, NodePage, Summary, Use, WaitingPage
from moorage.auditor.scenes import Scene
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.cli import drawing, nearby
from moorage.cli.errors import CommandError
from moorage.cli.past.wording import say_json
from moorage.cli.serving import serve
from moorage.cli.terminal import console, plain
from moorage.history.errors import HistoryError
from moorage.history.moments import format_time
from moorage.model.network import Direction, Level, describe_rate
from moorage.model.quantities import MEMORY, describe_amount
from moorage.runtime.tasks import first_to_end

_USUAL_ROWS = 20
_FIXED_LINES = 12
_BAR = 8


class _Frame(NamedTuple):
    sequence: int
    time: str
    doubt: str
    summary: Summary
    nodes: NodePage
    pending: WaitingPage


def run_top(nats_url: str | None, rows: int | None, *, as_json: bool) -> None:
    async def show(lookout: Lookout) -> None:
        try:
            async with lookout.at() as scene:
                frame = _frame(scene, rows or _USUAL_ROWS, rows or _USUAL_ROWS)
        except HistoryError as error:
            raise CommandError(str(error)) from None
        if as_json:
            say_json(msgspec.json.format(msgspec.json.encode(frame._asdict())))
        elif console.is_terminal and not console.is_dumb_terminal:
            await _keep_showing(lookout, rows, frame)
        else:
            console.print(*_draw(frame), sep="\n")

    async def look() -> None:
        async with Bus(nats_url or nearby.find_nats(), "top") as bus:
            lookout = Lookout(bus)
            await first_to_end(lookout.run(), show(lookout))

    serve(look(), logging.WARNING)


async def _keep_showing(lookout: Lookout, rows: int | None, frame: _Frame) -> None:
    with Live(console=console, screen=True, auto_refresh=False) as screen:
        while True:
            room = max(console.height - _FIXED_LINES, 2)
            try:
                async with lookout.at() as scene:
                    pods = min(scene.cluster.summary().pending_pods, room // 2)
                    frame = _frame(scene, rows or room - pods, rows or pods)
            except (BusError, HistoryError) as error:
                frame = frame._replace(doubt=str(error))
            screen.update(Group(*_draw(frame)), refresh=True)
            await asyncio.sleep(1)


def _frame(scene: Scene, nodes: int, pods: int) -> _Frame:
    cluster, time = scene.cluster, format_time(scene.time_ms)
    pages = cluster.nodes(0, nodes, fullest_first=True), cluster.waiting(0, pods)
    return _Frame(scene.view.sequence, time, scene.doubt, cluster.summary(), *pages)


def _draw(frame: _Frame) -> Iterator[RenderableType]:
    summary, load = frame.summary, frame.summary.load
    counts = f"Nodes {summary.nodes:,}   Pods {summary.bound_pods:,} bound, {summary.pending_pods:,} pending"
    yield Text.assemble((counts, "bold"), (f"   as of message {frame.sequence}", "dim"))
    memory = (describe_amount(MEMORY, amount) for amount in (load.memory.used, load.memory.total))
    yield Text(
        f"CPUs {load.millicores.used / 1000:,.1f}/{load.millicores.total / 1000:,.0f}, {load.pinned_cpus.used:,} pinned"
        f"   Memory {'/'.join(memory)}   Devices {load.devices.used:,}/{load.devices.total:,}"
    )
    if traffic := summary.traffic:
        for direction, flow in zip(Direction, (traffic.egress, traffic.ingress), strict=True):
            rates = ", ".join(f"{level.name} {describe_rate(flow.rates[level])}" for level in Level)
            yield from [Text(f"{direction.title()} {rates}, of {describe_rate(flow.capacity)}")] * bool(flow.capacity)
    if frame.doubt:
        yield plain(f"This may be out of date: {frame.doubt}", "yellow")

    nodes = _table("NODE", "CPU", "MEMORY", "DEVICES", "PODS", "PINNED CPUS, BY ZONE")
    for node in frame.nodes.items:
        devices = f"{node.load.devices.used}/{node.load.devices.total}" if node.devices else ""
        name = plain(node.name + " (cordoned)" * node.cordoned, "red" if node.problem else "")
        nodes.add_row(
            name, _bar(node.load.millicores), _bar(node.load.memory), devices, str(len(node.pods)), _cpus(node)
        )
    yield Group("", nodes, *_more(frame.nodes))
    if frame.pending.items:
        pending = _table("PENDING", "REASON", "MESSAGE")
        for pod in frame.pending.items:
            pending.add_row(plain(f"{pod.namespace}/{pod.name}"), plain(pod.reason, "yellow"), plain(pod.message))
        yield Group("", pending, *_more(frame.pending))


def _table(*headings: str) -> Table:
    """The last column takes what room is left."""
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for heading in headings[:-1]:
        table.add_column(heading, no_wrap=True, max_width=max(console.width // 3, 16))
    table.add_column(headings[-1], no_wrap=True, ratio=1)
    return table


def _more(page: NodePage | WaitingPage) -> list[Text]:
    return [Text(f"and {left:,} more", "dim")] if (left := page.total - len(page.items)) else []


def _bar(use: Use) -> Text:
    share = use.used / use.total if use.total else 0
    filled = min(round(share * _BAR), _BAR)
    return Text.assemble(("█" * filled, "cyan"), ("░" * (_BAR - filled), "dim"), f" {share:4.0%}")


def _cpus(node: Node) -> Text:
    marks = drawing.marks_of(node, drawing.letters())
    return Text(" ").join(
        drawing.draw_cpus(node, marks, [cpu for core in zone.cores for cpu in core]) for zone in node.zones
    )
