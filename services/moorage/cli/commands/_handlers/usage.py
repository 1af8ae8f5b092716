"""`moorage usage`: who has used what over a period."""

import asyncio
from pathlib import Path

import msgspec

from moorage.cli._render.terminal import console
from moorage.cli._render.usage import draw_usage, usage_csv
from moorage.cli._render.wording import say_json
from moorage.cli.commands._handlers.log_source import moment_of, opened
from moorage.history._usage.report import Usage, grouping, usage_in
from moorage.model._errors import MoorageError
from moorage.model.values import InvalidValueError


def run_usage(
    file: Path | None,
    nats_url: str | None,
    by: str,
    since: str | None,
    until: str | None,
    *,
    as_json: bool,
    as_csv: bool,
) -> None:
    period = moment_of("--since", since) if since else None, moment_of("--until", until or "now")

    async def look_up() -> Usage:
        async with opened(file, nats_url) as source:
            return await usage_in(source, by, *period)

    try:
        grouping(by)
        usage = asyncio.run(look_up())
    except InvalidValueError as error:
        raise MoorageError(str(error)) from None
    if as_json:
        say_json(msgspec.json.format(msgspec.json.encode(usage)))
    elif as_csv:
        print(usage_csv(usage), end="")
    else:
        console.print(*draw_usage(usage), sep="\n")
