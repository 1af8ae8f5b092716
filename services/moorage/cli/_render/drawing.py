"""Draws each node's zones, and who holds which CPU and device."""

import string
import sys
from collections.abc import Iterator, Sequence
from itertools import cycle

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from moorage.auditor.picture.cluster import Cluster
from moorage.auditor.picture.shapes import Device, Node, Waiting
from moorage.cli._render.terminal import plain
from moorage.cli._render.wording import counted
from moorage.events.view import LiveFacts
from moorage.model.quantities import MEMORY, describe_amount

_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red")
_SHARED, _RESERVED = Text("·", "dim"), Text("#", "dim")

KEY = "One mark per CPU, grouped by core: a letter is pinned, · shared, # reserved. Devices follow, with their holders."

Marks = dict[str, Text]
"""The letter that stands for each pod, by uid."""


def letters() -> Iterator[Text]:
    return (Text(letter, f"bold {colour}") for letter, colour in zip(cycle(string.ascii_uppercase), cycle(_COLOURS)))


def marks_of(node: Node, supply: Iterator[Text]) -> Marks:
    return {pod.uid: next(supply) for pod in node.pods if pod.cpus or pod.devices}


def draw_cpus(node: Node, marks: Marks, cpus: Sequence[int]) -> Text:
    return Text.assemble(
        *(_RESERVED if cpu in node.reserved_cpus else marks.get(node.pinned.get(cpu, ""), _SHARED) for cpu in cpus)
    )


def draw_cluster(facts: LiveFacts) -> Iterator[RenderableType]:
    cluster, supply = Cluster(facts), letters()
    for node in cluster.nodes(0, sys.maxsize).items:
        marks = marks_of(node, supply)
        yield from (plain(node.name, "bold"), _zones(node, marks), _pods(node, marks), "")
    if pending := cluster.waiting(0, sys.maxsize).items:
        yield from (Text("Pending", "bold"), _pending(pending))


def _zones(node: Node, marks: Marks) -> Table:
    def draw_device(device: Device) -> Text:
        holders = [mark for uid, mark in marks.items() if uid in device.holders]
        return Text.assemble(plain(f"{device.name}:", "dim"), *(holders or [_SHARED]))

    table = _grid()
    for zone in node.zones:
        memory = describe_amount(MEMORY, zone.memory.total - zone.memory.used)
        cores = Text(" ").join(draw_cpus(node, marks, core) for core in zone.cores)
        table.add_row("", f"zone {zone.id}", cores, Text(zone.cpus, "dim"), Text(f"{memory} free", "dim"))
        if local := [draw_device(device) for device in node.devices if device.zone == zone.id]:
            table.add_row("", "", Text("  ").join(local))
    return table


def _pods(node: Node, marks: Marks) -> Table:
    table = _grid()
    for pod in node.pods:
        details = [
            pod.policy,
            f"zone {','.join(map(str, pod.zones))}" if pod.zones else "",
            f"CPUs {pod.cpus}" if pod.cpus else "",
            " ".join(pod.devices) or (counted(pod.gpus, "GPU") if pod.gpus else ""),
            f"gang {pod.gang}" if pod.gang else "",
        ]
        name = plain(f"{pod.namespace}/{pod.name}")
        table.add_row("", marks.get(pod.uid, _SHARED), name, plain("  ".join(filter(None, details))))
    return table


def _pending(pods: Sequence[Waiting]) -> Table:
    table = _grid()
    for pod in pods:
        table.add_row("", plain(f"{pod.namespace}/{pod.name}"), plain(pod.message))
    return table


def _grid() -> Table:
    return Table.grid(padding=(0, 2))
