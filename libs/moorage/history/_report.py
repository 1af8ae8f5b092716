"""Collects all that `moorage explain` says about one pod."""

from typing import NamedTuple

from moorage.history.inquiry import Judgement, judgement_of, remedies_at
from moorage.history.moments import END, Moment
from moorage.history.sources import Source
from moorage.history.state import state_at
from moorage.history.timeline import Explanation, explain_pod
from moorage.scheduling.whatif.remedies import Remedy


class Report(NamedTuple):
    """A pod's explanation, with the changes that would make it fit and the plugins' verdicts on one node."""

    explanation: Explanation
    remedies: list[Remedy] | None
    """None unless the pod is waiting for Moorage."""
    judgement: Judgement | None


async def gather(
    source: Source, namespace: str, name: str, *, uid: str = "", node: str = "", moment: Moment = END
) -> Report:
    """Builds the report on a pod as of a moment. With `node`, it includes how every plugin judged that node."""
    view = await state_at(source, moment)
    explanation = await explain_pod(source, namespace, name, uid=uid, view=view)
    judgement = await judgement_of(source, view, explanation, node) if node else None
    remedies = await remedies_at(source, view, explanation.pod) if explanation.is_pending else None
    return Report(explanation, remedies, judgement)
