"""The report of `moorage simulate`, and its table of jobs."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from msgspec.structs import astuple
from rich.console import RenderableType
from rich.table import Table

from moorage._simulation.traces.figures import Figures, JobFigures, Outcome
from moorage.cli._render.spreadsheets import as_csv
from moorage.cli._render.tables import columns, heading
from moorage.cli._render.terminal import plain
from moorage.cli._render.wording import counted
from moorage.model.values import printable, shorten

_BLOCKS = " ▁▂▃▄▅▆▇█"
_STUCK_JOBS_NAMED = 3
_NAME_WIDTH = 24
_HEADINGS = ("mean\nwait", "p95\nwait", "gangs'\nwait", "entitled\nin 1 min", "evicted\nper 100", "time\nlost")


def report(outcomes: Sequence[Outcome], width: int) -> Iterator[RenderableType]:
    for outcome in outcomes:
        yield heading(title_of(outcome))
        if named := [each for each in outcome.queues if each.queue or len(outcome.queues) > 1]:
            yield from ("", _waits("queue", [*((name_of(each), each) for each in named), ("all", outcome.total)]))
        else:
            yield from ("", _waits("", [("all", outcome.total)]))
        yield from ("", _use(outcome, named, width), *_network(outcome.total), *_never_started(outcome), "")
    if len(outcomes) > 1:
        yield _waits("sharing", [(each.sharing, each.total) for each in outcomes])


def title_of(outcome: Outcome) -> str:
    jobs = counted(outcome.total.jobs, "job")
    return f"{outcome.sharing}: {jobs} on {amount(outcome.capacity)} {outcome.resource}, over {span(outcome.seconds)}"


def name_of(figures: Figures) -> str:
    return figures.queue or "(no queue)"


def amount(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")


def span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for limit, size, unit in ((100, 1, "s"), (6000, 60, "min"), (360_000, 3600, "h")):
        if seconds < limit:
            return f"{amount(seconds / size)} {unit}"
    return f"{amount(seconds / 86_400)} days"


def jobs_table(outcomes: Sequence[Outcome]) -> str:
    """One row for each job of each run, as CSV."""
    rows = ((each.sharing, *astuple(job)) for each in outcomes for job in each.jobs)
    return as_csv([("sharing", *JobFigures.__struct_fields__), *rows])


def _waits(label: str, rows: Sequence[tuple[str, Figures]]) -> Table:
    table = columns([label], ["jobs", *(each.replace("\n", " ") for each in _HEADINGS)])
    for column, text in zip(table.columns[2:], _HEADINGS, strict=True):
        column.header, column.no_wrap = text, True
    table.collapse_padding = True
    for name, each in rows:
        waits = map(span, (each.mean_wait_s, each.p95_wait_s, each.gang_mean_wait_s))
        prompt = "-" if each.entitled_prompt is None else f"{each.entitled_prompt:.2%}"
        evicted = f"{100 * each.evictions / each.jobs:.1f}" if each.jobs else "-"
        table.add_row(plain(name), f"{each.jobs:,}", *waits, prompt, evicted, f"{each.lost_share:.2%}")
    return table


def _use(outcome: Outcome, queues: Sequence[Figures], width: int) -> Table:
    names = [shorten(printable(name_of(each)), _NAME_WIDTH) for each in queues]
    cells = min(max(width - max(map(len, [*names, "queue"])) - 30, 10), 120)
    table = columns(["queue"], ["deserved", "mean use", "peak"])
    table.add_column("use over time", no_wrap=True)
    table.collapse_padding = True
    for name, each in (*zip(names, queues, strict=True), ("all", outcome.total)):
        deserved = "-" if each.deserved is None else amount(each.deserved)
        numbers = deserved, amount(each.mean_use), amount(round(max(each.use)))
        table.add_row(plain(name), *numbers, plain(_sparkline(each.use, cells), "cyan"))
    return table


def _sparkline(values: Sequence[float], cells: int) -> str:
    means = [fmean(values[at * len(values) // cells : (at + 1) * len(values) // cells]) for at in range(cells)]
    return "".join(_BLOCKS[max(round(8 * mean / max(values)), 1) if mean else 0] for mean in means)


def _network(total: Figures) -> Iterator[RenderableType]:
    if total.gangs_in_fewest_racks is not None:
        yield from (
            "",
            plain(f"{total.gangs_in_fewest_racks:.1%} of the gangs that started span no more racks than they must"),
        )
    if total.moves:
        yield plain(f"{total.moves:,} of the {counted(total.evictions, 'eviction')} moved a pod to other room")


def _never_started(outcome: Outcome) -> Iterator[RenderableType]:
    if stuck := [job for job in outcome.jobs if job.start_s is None]:
        yield from ("", plain(f"{counted(len(stuck), 'job')} never started; each counts as waiting to the end", "red"))
        for job in stuck[:_STUCK_JOBS_NAMED]:
            yield plain(f"  job {job.name}: {job.why_waiting or 'it was deleted while it waited'}")
