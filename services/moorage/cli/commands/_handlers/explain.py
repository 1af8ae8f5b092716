"""`moorage explain`: builds the report on one pod, gang, job or queue, and prints it."""

import asyncio
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from moorage._simulation.starts.outlook import Outlook, Outlooks, Wanted, outlooks_in
from moorage.cli._render.explanation import show
from moorage.cli._render.gangs import describe_gang
from moorage.cli._render.outlook import draw_outlooks, outlook_rows
from moorage.cli._render.queues import draw_queues
from moorage.cli._render.tables import labelled
from moorage.cli._render.terminal import console
from moorage.cli._render.wording import say_json
from moorage.cli.commands._handlers.log_source import moment_of, opened
from moorage.events.facts import PodSeen
from moorage.events.view import View
from moorage.history._report import gather, queue_book
from moorage.history.inquiry import gang_at
from moorage.history.moments import Moment
from moorage.history.sources import Source
from moorage.history.state import state_at
from moorage.history.timeline import UnknownPodError
from moorage.model._errors import MoorageError
from moorage.model.pods import Pod
from moorage.model.values import quote

_JOB_LABELS = ("job-name", "volcano.sh/job-name", "training.kubeflow.org/job-name", "jobset.sigs.k8s.io/jobset-name")


class _Answer(NamedTuple):
    fields: dict[str, object]
    show: Callable[[], None]


class _Question:
    def __init__(self, source: Source, namespace: str, name: str, moment: Moment, seconds: float) -> None:
        self._seconds = seconds
        self._source, self._namespace, self._name, self._moment = source, namespace, name, moment

    async def pod(self, uid: str, node: str) -> _Answer:
        report = await gather(self._source, self._namespace, self._name, uid=uid, node=node, moment=self._moment)
        ref, outlook = report.explanation.pod.ref, None
        if report.view and report.explanation.is_pending:
            outlook = await self._outlook(report.view, lambda pod, _: pod.ref == ref)
        fields = asdict(report.explanation) | {"remedies": report.remedies, "node": report.judgement}
        return _Answer(fields | {"queues": report.queues, "outlook": outlook}, lambda: show(report, outlook))

    async def gang(self, view: View) -> _Answer | None:
        if (gang := await gang_at(self._source, view, f"{self._namespace}/{self._name}")) is None:
            return None
        is_waiting = any(not each.node for each in gang.members)
        outlook = await self._outlook(view, lambda pod, _: pod.gang_name == gang.gang) if is_waiting else None
        parts = [*describe_gang(gang), *(("", labelled(outlook_rows(outlook))) if outlook else ())]
        return _Answer(asdict(gang) | {"outlook": outlook}, lambda: console.print(*parts, sep="\n"))

    async def job(self, view: View) -> _Answer | None:
        def is_of_job(pod: Pod, _queue: str = "") -> bool:
            names = pod.controller_name, *map(pod.labels.get, _JOB_LABELS)
            return pod.ref.namespace == self._namespace and self._name in names

        if not any(isinstance(fact, PodSeen) and is_of_job(fact.pod) for fact in view.facts):
            return None
        found, name = await self._outlooks(view, is_of_job), f"{self._namespace}/{self._name}"
        parts = draw_outlooks(f"The job {name}", found)
        return _Answer({"job": name, "outlooks": found}, lambda: console.print(*parts, sep="\n"))

    async def queue(self, view: View) -> _Answer | None:
        states = (await queue_book(self._source, view)).states()
        if (at := next((at for at, each in enumerate(states) if each.name.strip() == self._name), None)) is None:
            return None
        below = takewhile(lambda each: each.depth > states[at].depth, states[at + 1 :])
        subtree = [states[at], *below]
        names = {each.name.strip() for each in subtree}
        found = await self._outlooks(view, lambda _, queue: queue in names)
        parts = [*draw_queues(subtree), "", *draw_outlooks(f"The queue {self._name}", found)]
        return _Answer({"queues": subtree, "outlooks": found}, lambda: console.print(*parts, sep="\n"))

    async def _outlooks(self, view: View, wanted: Wanted) -> Outlooks:
        return await outlooks_in(self._source, view, wanted, self._moment, self._seconds)

    async def _outlook(self, view: View, wanted: Wanted) -> Outlook | None:
        return next(iter((await self._outlooks(view, wanted)).items), None)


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
    kind: str = "",
    default_namespace: str = "default",
    forecast_seconds: float = 5,
) -> None:
    """Without a kind, the name is taken for a pod's, or else a gang's, a job's or a queue's."""
    namespace, _, name = target.rpartition("/")
    if not name or "/" in namespace:
        raise MoorageError(f"{target!r} does not name a pod; write NAMESPACE/POD")
    moment, kind = moment_of("--at", at), "gang" if gang else kind
    if kind and (uid or node):
        raise MoorageError(f"--uid and --node are about one pod, so leave out --{kind}")

    async def look_up() -> _Answer:
        async with opened(file, nats_url) as source:
            question = _Question(source, namespace or default_namespace, name, moment, forecast_seconds)
            holders = {"gang": "no pod or PodGroup has the gang", "job": "no pod is of the job"}
            unknown: Exception = MoorageError(f"{holders.get(kind, 'there is no queue')} {quote(target)}")
            try:
                if not kind:
                    return await question.pod(uid, node)
            except UnknownPodError as error:
                if uid or node:
                    raise
                unknown = error
            view, askers = (
                await state_at(source, moment),
                {"gang": question.gang, "job": question.job, "queue": question.queue},
            )
            for ask in (ask for each, ask in askers.items() if kind in ("", each)):
                if answer := await ask(view):
                    return answer
            raise unknown

    answer = asyncio.run(look_up())
    if as_json:
        say_json(msgspec.json.format(msgspec.json.encode(answer.fields)))
    else:
        answer.show()
