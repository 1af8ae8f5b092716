"""Draws one screen of `moorage top`: the totals, the fullest nodes and the Pending pods."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from moorage.auditor.picture.shapes import Node, NodePage, Summary, Use, WaitingPage
from moorage.cli._render import drawing
from moorage.cli._render.gangs import path
from moorage.cli._render.terminal import console, plain
from moorage.model.network import Direction, Level, describe_rate
from moorage.model.quantities import MEMORY, describe_amount

_BAR = 8


class Frame(NamedTuple):
    """The data for one screen. `doubt` says why it may be out of date, if so."""

    sequence: int
    time: str
    doubt: str
    summary: Summary
    nodes: NodePage
    pending: WaitingPage


def draw_frame(frame: Frame) -> Iterator[RenderableType]:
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

    has_domains, above = any(node.domains for node in frame.nodes.items), None
    nodes = _table(*["DOMAIN"] * has_domains, "NODE", "CPU", "MEMORY", "DEVICES", "PODS", "PINNED CPUS, BY ZONE")
    for node in frame.nodes.items:
        states = ["NotReady"] * node.not_ready + ["cordoned"] * node.cordoned or ["tainted"] * bool(node.taints)
        name = plain(node.name + f" ({', '.join(states)})" * bool(states), "red" if node.problem else "")
        devices = _devices(node)
        domain = [plain("" if node.domains == above else path(node.domains) or "(none)", "bold")] * has_domains
        above = node.domains
        nodes.add_row(
            *domain, name, _bar(node.load.millicores), _bar(node.load.memory), devices, str(len(node.pods)), _cpus(node)
        )
    yield Group("", nodes, *_more(frame.nodes))
    if frame.pending.items:
        pending = _table("PENDING", "REASON", "MESSAGE")
        for pod in frame.pending.items:
            pending.add_row(plain(f"{pod.namespace}/{pod.name}"), plain(pod.reason, "yellow"), plain(pod.message))
        yield Group("", pending, *_more(frame.pending))


def _devices(node: Node) -> str:
    """The GPUs of device plugins, and DRA's devices."""
    gpus, devices = node.gpus, node.load.devices
    uses = (gpus.used, gpus.total), (devices.used - gpus.used, devices.total - gpus.total)
    return " + ".join(f"{used}/{total}" for used, total in uses if used or total)


def _table(*headings: str) -> Table:
    """An empty table whose last column takes the remaining width."""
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
