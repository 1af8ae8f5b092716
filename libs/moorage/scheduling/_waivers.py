"""Keeps a pod Pending if it relies on a rule that Moorage does not evaluate, unless the configuration waives that."""

from collections.abc import Iterable

from moorage.model.config import PlannerConfig
from moorage.model.placements import PendingReason
from moorage.model.waivers import Reliance
from moorage.scheduling._results import Unplaced


def unwaived(reliances: Iterable[Reliance], config: PlannerConfig, of: str = "") -> Unplaced | None:
    """The refusal for the reliances that are not waived, if any. `of` names their owner, if that is not the pod."""
    unmet = [each for each in reliances if not (each.waiver in config.waivers or each.queue in config.volcano_queues)]
    if not unmet:
        return None
    rules = "; ".join(each.what for each in unmet) + (f" of {of}" if of else "")
    keys = ", ".join(dict.fromkeys(each.waiver for each in unmet))
    queue = ", or the queue to volcanoQueues," if any(each.queue for each in unmet) else ""
    advice = f"Remove that, name another scheduler, or add {keys} to waivers{queue} in Moorage's configuration"
    return Unplaced.because(PendingReason.UNSUPPORTED, f"Moorage does not evaluate {rules}. {advice}.")
