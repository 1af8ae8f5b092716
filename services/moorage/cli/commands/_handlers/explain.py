"""`moorage explain`: builds the report on one pod, and prints it."""

import asyncio
from pathlib import Path

import msgspec

from moorage.cli._render.explanation import show
from moorage.cli._render.wording import say_json
from moorage.cli.commands._handlers.log_source import moment_of, opened
from moorage.history._report import Report, gather
from moorage.model._errors import MoorageError


def run_explain(
    target: str, file: Path | None, nats_url: str | None, *, uid: str, node: str, at: str, as_json: bool
) -> None:
    namespace, _, name = target.rpartition("/")
    if not name or "/" in namespace:
        raise MoorageError(f"{target!r} does not name a pod; write NAMESPACE/POD")
    moment = moment_of("--at", at)

    async def look_up() -> Report:
        async with opened(file, nats_url) as source:
            return await gather(source, namespace or "default", name, uid=uid, node=node, moment=moment)

    report = asyncio.run(look_up())
    if as_json:
        fields = msgspec.structs.asdict(report.explanation) | {"remedies": report.remedies, "node": report.judgement}
        fields["queues"] = report.queues
        say_json(msgspec.json.format(msgspec.json.encode(fields)))
    else:
        show(report)
