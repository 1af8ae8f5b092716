"""What `moorage explain` shows of a gang: its rules, and the domain of each rank."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import RenderableType

from moorage.cli._render.tables import columns, heading, indented, labelled
from moorage.cli._render.terminal import plain
from moorage.cli._render.wording import counted
from moorage.scheduling._network_book import GangState, MemberState, NetworkDomain

_REASONS_SHOWN = 3


def describe_gang(gang: GangState) -> Iterator[RenderableType]:
    bound = [each for each in gang.members if each.node and not each.reason]
    yield heading(f"The gang {gang.gang} has {len(bound)} of {counted(len(gang.members), 'pod')} bound")
    facts = [("minimum", str(gang.minimum or "not stated")), *(("rule", each) for each in gang.rules)]
    levels = dict.fromkeys(domain.level for each in bound for domain in each.domains)
    for level in levels:
        names = dict.fromkeys(domain.name for each in bound for domain in each.domains if domain.level == level)
        facts.append((level, ", ".join(names)))
    yield from (labelled(facts), "")
    has_sub_groups = any(each.sub_group for each in gang.members)
    table = columns(["ranks", "pods", *["sub-group"] * has_sub_groups, "node", *["domains"] * bool(levels)])
    for (node, sub_group, reason), run in groupby(
        gang.members, key=lambda each: (each.node, each.sub_group, each.reason)
    ):
        alike = list(run)
        where = f"{node} ({reason})" if node and reason else node or f"({reason})"
        cells = [*_ends(alike), *[sub_group] * has_sub_groups, where, *[path(alike[0].domains)] * bool(levels)]
        table.add_row(*map(plain, cells))
    yield indented(table)
    first_with: dict[str, str] = {}
    for each in (each for each in gang.members if each.message):
        first_with.setdefault(each.message, each.pod)
    for message, pod in list(first_with.items())[:_REASONS_SHOWN]:
        yield from ("", heading(f"Why {pod} waits"), indented(plain(message)))


def path(domains: Sequence[NetworkDomain]) -> str:
    return " > ".join(each.name for each in domains)


def _ends(run: list[MemberState]) -> tuple[str, str]:
    first, last = run[0], run[-1]
    return (
        (str(first.rank), first.pod) if first is last else (f"{first.rank}-{last.rank}", f"{first.pod} to {last.pod}")
    )
