"""Draws the report of shadow mode."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from rich.console import RenderableType

from moorage.cli._render.tables import columns, heading, indented, labelled
from moorage.cli._render.terminal import plain
from moorage.cli._render.wording import counted, describe_choice
from moorage.events._shadow import GangShadowed
from moorage.history._shadow import Findings, PodFinding, RuleFinding, ShadowReport

T = TypeVar("T")


def draw_shadow_report(report: ShadowReport) -> Iterator[RenderableType]:
    agreed = f"{report.agreed:,} of {counted(report.pods, 'pod')}"
    yield plain(f"Moorage agrees on whether the pod fits for {agreed}, since {report.since}.")
    table = columns(["of the pods that both place"], ["actual", "Moorage"])
    for name, figure in (
        ("pods that straddle zones", report.straddling_pods),
        ("GPUs stranded without CPU or memory", report.stranded_gpus),
        ("GPUs left free on partly used nodes", report.fragmented_gpus),
    ):
        table.add_row(name, f"{figure.actual:,}", f"{figure.moorage:,}")
    yield from ("", table, "")
    yield from _section("Waited, and Moorage would have started them", report.would_start, _pod)
    yield from _section("Started, and Moorage would have kept them waiting", report.would_wait, _pod)
    yield from _section("CPUs and devices straddle zones", report.straddling, _pod)
    yield from _section("Stranded GPUs", report.stranding, _pod)
    yield from _section("Gangs on more racks than they need", report.wide_gangs, _gang)
    yield from _section("Rules that Moorage would refuse", report.rules, _rule)


def _section(title: str, found: Findings[T], draw: Callable[[T], Iterator[RenderableType]]) -> Iterator[RenderableType]:
    yield heading(f"{title}: {found.total:,}")
    yield from (indented(part) for item in found.items for part in draw(item))
    if found.total > len(found.items):
        yield indented(plain(f"and {found.total - len(found.items):,} more; see --rows", "dim"))


def _pod(found: PodFinding) -> Iterator[RenderableType]:
    yield plain(found.pod)
    yield indented(
        labelled([(found.scheduler, describe_choice(found.actual)), ("Moorage", describe_choice(found.moorage))])
    )


def _gang(found: GangShadowed) -> Iterator[RenderableType]:
    own = counted(found.racks_under_moorage, "rack") if found.racks_under_moorage else "it would wait"
    advice = "; give it a topology rule" * (found.racks_under_moorage > found.fewest_racks)
    spans = f"{counted(found.pods, 'pod')} on {found.racks} racks, with room in {found.fewest_racks}"
    yield plain(f"{found.gang}: {spans}. Under Moorage: {own}{advice}")


def _rule(found: RuleFinding) -> Iterator[RenderableType]:
    yield plain(found.message)
    more = f" and {found.count - len(found.holders):,} more" * (found.count > len(found.holders))
    yield indented(plain(", ".join(found.holders) + more, "dim"))
