"""Keeps a pod Pending if it relies on a rule that Moorage does not evaluate, unless the configuration waives that."""

from collections.abc import Iterable

from moorage.model.config import PlannerConfig
from moorage.model.placements import PendingReason
from moorage.model.waivers import Reliance, Waiver
from moorage.scheduling._results import Unplaced

_EVALUATED = (Waiver.VOLCANO_QUEUES, Waiver.ELASTIC_QUOTAS)
"""Moorage obeys queues unless these waivers switch them off, so no pod waits for naming one."""


def unwaived(reliances: Iterable[Reliance], config: PlannerConfig, of: str = "") -> Unplaced | None:
    """The refusal for the reliances that are not waived, if any. `of` names their owner, if that is not the pod."""
    unmet = [each for each in reliances if not (each.parsed or each.waiver in (*config.waivers, *_EVALUATED))]
    if not unmet:
        return None
    rules = "; ".join(each.what for each in unmet) + (f" of {of}" if of else "")
    keys = ", ".join(dict.fromkeys(each.waiver for each in unmet))
    advice = f"Remove that, name another scheduler, or add {keys} to waivers in Moorage's configuration"
    return Unplaced.because(PendingReason.UNSUPPORTED, f"Moorage does not evaluate {rules}. {advice}.")
