"""Draws the report of `moorage usage`, as a table or as CSV."""

from collections.abc import Iterator

from msgspec.structs import astuple
from rich.console import RenderableType

from moorage.cli._render.simulation import span
from moorage.cli._render.spreadsheets import as_csv
from moorage.cli._render.tables import columns
from moorage.cli._render.terminal import plain
from moorage.history._usage.report import Usage, UsageRow


def draw_usage(usage: Usage) -> Iterator[RenderableType]:
    has_loads = any(row.measured_gpu_hours for row in usage.rows)
    figures = [
        "GPU hours",
        *["idle / measured"] * has_loads,
        "CPU hours",
        "pods started",
        "mean wait",
        "longest",
        "evicted",
    ]
    table = columns([usage.by.removeprefix("label:")], figures)
    for row in usage.rows:
        idle = f"{row.idle_gpu_hours:,.2f}/{row.measured_gpu_hours:,.2f}" if row.measured_gpu_hours else "-"
        waits = (span(each if row.pods_started else None) for each in (row.mean_wait_seconds, row.longest_wait_seconds))
        hours = f"{row.gpu_hours:,.2f}", *[idle] * has_loads, f"{row.cpu_hours:,.2f}"
        table.add_row(plain(row.name or "(none)"), *hours, f"{row.pods_started:,}", *waits, f"{row.evictions:,}")
    yield plain(f"From {usage.since} to {usage.until}")
    yield table if usage.rows else "No pod ran in that period."
    yield from (plain(f"The period is partial: {why}.", "yellow") for why in usage.partial)


def usage_csv(usage: Usage) -> str:
    """Each row has the period and says whether that is partial, so that files can be joined."""
    period = usage.since, usage.until, "; ".join(usage.partial)
    head = usage.by, *UsageRow.__struct_fields__[1:], "since", "until", "partial"
    return as_csv([head, *((*astuple(row), *period) for row in usage.rows or [UsageRow("")])])
