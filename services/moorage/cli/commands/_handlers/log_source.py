"""Opens the log that a command names, on NATS or as an export, and parses flags that name a moment in it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import typer

from moorage.bus.connection import Bus
from moorage.cli._hosting import nearby
from moorage.history.exports import Export
from moorage.history.moments import Moment, parse_moment
from moorage.history.sources import BusSource, Source
from moorage.model.values import InvalidValueError


@asynccontextmanager
async def opened(file: Path | None, nats_url: str | None, *, allow_changes: bool = False) -> AsyncIterator[Source]:
    if file:
        yield Export(file, allow_changes=allow_changes)
    else:
        async with Bus(nats_url or nearby.find_nats(), "history") as bus:
            yield BusSource(await bus.open_log(create=False))


def moment_of(flag: str, text: str) -> Moment:
    try:
        return parse_moment(text)
    except InvalidValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None
