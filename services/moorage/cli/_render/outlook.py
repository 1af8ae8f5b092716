"""Words the place in line and the expected start of waiting jobs."""

from collections.abc import Iterator

from rich.console import RenderableType

from moorage._simulation.starts.outlook import Outlook, Outlooks
from moorage._simulation.starts.run_times import Basis
from moorage.cli._render.simulation import span
from moorage.cli._render.tables import columns, heading
from moorage.cli._render.terminal import plain
from moorage.cli._render.wording import counted

_BASES = {
    Basis.DECLARED: "declared run times",
    Basis.OWNER: "earlier pods of the same owner",
    Basis.SHAPE: "earlier pods of the same shape",
}


def outlook_rows(outlook: Outlook) -> Iterator[tuple[str, str]]:
    where = f"the queue {outlook.queue}" if outlook.queue else "no queue"
    yield "In line", f"place {outlook.place:,} of {counted(outlook.waiting_jobs, 'waiting job')} in {where}"
    yield "Starts", _start(outlook)


def draw_outlooks(subject: str, found: Outlooks) -> Iterator[RenderableType]:
    yield heading(f"{subject}: {found.total:,} waiting, each a pod or a gang")
    if found.items:
        table = columns(["place", "job", "pods", "starts"])
        for each in found.items:
            table.add_row(f"{each.place:,}", plain(each.job), f"{each.pods:,}", plain(_start(each)))
        yield table
    if found.total > len(found.items):
        yield plain(f"and {found.total - len(found.items):,} more", "dim")


def _start(outlook: Outlook) -> str:
    if not outlook.start:
        return f"unknown: {outlook.unknown}"
    when = f"in {span(outlook.in_seconds)}" if outlook.in_seconds else "now, as long as a planner runs"
    if outlook.earliest_seconds != outlook.latest_seconds:
        latest = "later" if outlook.latest_seconds is None else span(outlook.latest_seconds)
        when += f" ({span(outlook.earliest_seconds)} to {latest})"
    bases = f", by {' and '.join(_BASES[each] for each in outlook.based_on)}" * bool(outlook.based_on)
    return f"{when}, at {outlook.start[:19].replace('T', ' ')} UTC{bases}, if no other job arrives"
