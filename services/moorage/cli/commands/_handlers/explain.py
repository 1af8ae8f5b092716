"""`moorage explain`: builds the report on one pod or gang, and prints it."""

import asyncio
from pathlib import Path

import msgspec

from moorage.cli._render.explanation import show
from moorage.cli._render.gangs import describe_gang
from moorage.cli._render.terminal import console
from moorage.cli._render.wording import say_json
from moorage.cli.commands._handlers.log_source import moment_of, opened
from moorage.history._report import Report, gather
from moorage.history.inquiry import gang_at
from moorage.history.state import state_at
from moorage.history.timeline import UnknownPodError
from moorage.model._errors import MoorageError
from moorage.model.values import quote
from moorage.scheduling._network_book import GangState


def run_explain(
    target: str,
    file: Path | None,
    nats_url: str | None,
    *,
    uid: str,
    node: str,
    at: str,
    as_json: bool,
    gang: bool = False,
) -> None:
    namespace, _, name = target.rpartition("/")
    if not name or "/" in namespace:
        raise MoorageError(f"{target!r} does not name a pod; write NAMESPACE/POD")
    moment = moment_of("--at", at)

    async def look_up() -> Report | GangState:
        async with opened(file, nats_url) as source:
            unknown: Exception = MoorageError(f"no pod or PodGroup has the gang {quote(target)}")
            try:
                if not gang:
                    return await gather(source, namespace or "default", name, uid=uid, node=node, moment=moment)
            except UnknownPodError as error:
                if uid or node:
                    raise
                unknown = error
            if found := await gang_at(source, await state_at(source, moment), f"{namespace or 'default'}/{name}"):
                return found
            raise unknown

    if gang and (uid or node):
        raise MoorageError("--uid and --node are about one pod, so leave out --gang")
    report = asyncio.run(look_up())
    if isinstance(report, GangState):
        if as_json:
            say_json(msgspec.json.format(msgspec.json.encode(report)))
        else:
            console.print(*describe_gang(report), sep="\n")
    elif as_json:
        fields = msgspec.structs.asdict(report.explanation) | {"remedies": report.remedies, "node": report.judgement}
        fields["queues"] = report.queues
        say_json(msgspec.json.format(msgspec.json.encode(fields)))
    else:
        show(report)
