"""Gathers the answer, and prints it."""

import asyncio
from pathlib import Path

import msgspec

from moorage.cli.errors import CommandError
from moorage.cli.explain.report import Report, show
from moorage.cli.past.opening import moment_of, opened
from moorage.cli.past.wording import say_json
from moorage.history.inquiry import judgement_of, remedies_at
from moorage.history.moments import END, Moment
from moorage.history.sources import Source
from moorage.history.state import state_at
from moorage.history.timeline import explain_pod


def run_explain(
    target: str, file: Path | None, nats_url: str | None, *, uid: str, node: str, at: str, as_json: bool
) -> None:
    namespace, _, name = target.rpartition("/")
    if not name or "/" in namespace:
        raise CommandError(f"{target!r} does not name a pod; write NAMESPACE/POD")
    moment = moment_of("--at", at)

    async def look_up() -> Report:
        async with opened(file, nats_url) as source:
            return await gather(source, namespace or "default", name, uid=uid, node=node, moment=moment)

    report = asyncio.run(look_up())
    if as_json:
        fields = msgspec.structs.asdict(report.explanation) | {"remedies": report.remedies, "node": report.judgement}
        say_json(msgspec.json.format(msgspec.json.encode(fields)))
    else:
        show(report)


async def gather(
    source: Source, namespace: str, name: str, *, uid: str = "", node: str = "", moment: Moment = END
) -> Report:
    view = await state_at(source, moment)
    explanation = await explain_pod(source, namespace, name, uid=uid, view=view)
    judgement = await judgement_of(source, view, explanation, node) if node else None
    remedies = await remedies_at(source, view, explanation.pod) if explanation.is_pending else None
    return Report(explanation, remedies, judgement)
