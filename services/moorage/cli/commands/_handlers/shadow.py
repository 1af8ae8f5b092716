"""`moorage shadow`: the report on all that shadow mode has logged."""

import asyncio
from pathlib import Path

import msgspec

from moorage.cli._render.shadow import draw_shadow_report
from moorage.cli._render.terminal import console
from moorage.cli._render.wording import say_json
from moorage.cli.commands._handlers.log_source import opened
from moorage.history._shadow import ShadowReport, ShadowTally
from moorage.model._errors import MoorageError


def run_shadow_report(file: Path | None, nats_url: str | None, rows: int, *, as_json: bool) -> None:
    async def look_up() -> ShadowReport | None:
        async with opened(file, nats_url) as source:
            await (tally := ShadowTally(source.id)).read(source)
            return tally.report(rows)

    if (report := asyncio.run(look_up())) is None:
        raise MoorageError(
            "the log has no comparison yet; start `moorage run --shadow`, and wait until a scheduler that it follows"
            " binds or refuses a pod"
        )
    if as_json:
        say_json(msgspec.json.format(msgspec.json.encode(report)))
    else:
        console.print(*draw_shadow_report(report), sep="\n")
