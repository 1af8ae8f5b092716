"""Collects all that `moorage explain` says about one pod."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.events.objects import QueueSeen
from moorage.events.view import View
from moorage.history.inquiry import Judgement, config_at, judgement_of, remedies_at
from moorage.history.moments import END, Moment
from moorage.history.sources import Source
from moorage.history.state import state_at
from moorage.history.timeline import Explanation, explain_pod
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.scheduling._queue_book import QueueBook
from moorage.scheduling._quota.report import QueueState
from moorage.scheduling.whatif.remedies import Remedy


class Report(NamedTuple):
    """A pod's explanation, with the changes that would make it fit and the plugins' verdicts on one node."""

    explanation: Explanation
    remedies: list[Remedy] | None
    """None unless the pod is waiting for Moorage."""
    judgement: Judgement | None
    queues: Sequence[QueueState] = ()
    """For a pod that waits, its queue and that queue's ancestors."""
    view: View | None = None
    """The cluster at that moment."""


async def gather(
    source: Source, namespace: str, name: str, *, uid: str = "", node: str = "", moment: Moment = END
) -> Report:
    """Builds the report on a pod as of a moment. With `node`, it includes how every plugin judged that node."""
    view = await state_at(source, moment)
    explanation = await explain_pod(source, namespace, name, uid=uid, view=view)
    judgement = await judgement_of(source, view, explanation, node) if node else None
    remedies = await remedies_at(source, view, explanation.pod) if explanation.is_pending else None
    queues = await _queues_of(source, view, explanation.pod) if explanation.is_pending else ()
    return Report(explanation, remedies, judgement, queues, view)


async def queue_book(source: Source, view: View) -> QueueBook:
    book = QueueBook(await config_at(source, view.sequence) or PlannerConfig())
    for fact in view.facts:
        book.apply(fact)
    return book


async def _queues_of(source: Source, view: View, pod: Pod) -> list[QueueState]:
    has_queues = any(isinstance(fact, QueueSeen) for fact in view.facts)
    return (await queue_book(source, view)).path_of(pod) if has_queues else []
