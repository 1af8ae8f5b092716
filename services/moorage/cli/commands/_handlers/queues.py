"""`moorage queues`: the tree of queues at one point of the log."""

import asyncio
from pathlib import Path

import msgspec

from moorage.cli._render.queues import draw_queues
from moorage.cli._render.terminal import console
from moorage.cli._render.wording import say_json
from moorage.cli.commands._handlers.log_source import moment_of, opened
from moorage.history._report import queue_book
from moorage.history.state import state_at
from moorage.scheduling._quota.report import QueueState


def run_queues(file: Path | None, nats_url: str | None, *, at: str, as_json: bool) -> None:
    moment = moment_of("--at", at)

    async def look_up() -> list[QueueState]:
        async with opened(file, nats_url) as source:
            return (await queue_book(source, await state_at(source, moment))).states()

    states = asyncio.run(look_up())
    if as_json:
        say_json(msgspec.json.format(msgspec.json.encode(states)))
    elif states:
        console.print(*draw_queues(states), sep="\n")
    else:
        console.print("The cluster has no Queue and no ElasticQuota.")
