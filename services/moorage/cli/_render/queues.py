"""Draws the tree of queues, with a line for each resource that a queue has amounts for or borrows."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table

from moorage.cli._render.terminal import plain
from moorage.model.quantities import describe_amount
from moorage.scheduling._quota.report import QueueState


def draw_queues(states: Sequence[QueueState]) -> Iterator[RenderableType]:
    has_pools = len({each.pool for each in states}) > 1
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0), header_style="dim")
    for heading in ("queue", "resource"):
        table.add_column(heading, overflow="fold")
    for heading in ("used", "guarantee", "deserved", "limit", "borrowed", "jobs\nwaiting"):
        table.add_column(heading, justify="right", no_wrap=True)
    for state in states:
        name, waiting = "  " * state.depth + state.name + f" in {state.pool}" * has_pools, f"{state.waiting_jobs:,}"
        for resource in sorted({*state.deserved, *state.limit, *state.borrowed}) or [""]:
            columns = {resource: 0} | state.used, state.guarantee, state.deserved, state.limit, state.borrowed
            amounts = [describe_amount(resource, each[resource]) if resource in each else "-" for each in columns]
            table.add_row(plain(name, "red" if state.problem else ""), plain(resource), *amounts, waiting)
            name = waiting = ""
    yield table
    for problem in dict.fromkeys(each.problem for each in states if each.problem):
        yield plain(f"{problem}.", "red")
