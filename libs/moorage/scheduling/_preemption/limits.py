"""Finds victims that make room under a queue's limit. They may be on any node."""

from moorage.model.pods import Pod
from moorage.scheduling._framework.statement import Statement
from moorage.scheduling._preemption.policy import EvictionPolicy


def make_room_under_limits(pod: Pod, policy: EvictionPolicy, trial: Statement, gone: set[str]) -> set[str] | None:
    """Evicts in the trial until the pod is admitted, and returns those uids. None if that cannot be done.

    `gone` are the victims so far. Some of the result may be needless, which the search finds out later.
    """
    quotas, more = policy.handle.quotas, set[str]()
    while excess := quotas.excess_of(pod):
        count = len(more)
        for uid in () if excess.of_protected else policy.under_limit(excess):
            unit = set() if uid in more else policy.with_gangs([uid]) - more - gone
            if unit and policy.permits(gone | more | unit):
                for each in sorted(unit):
                    trial.evict(each)
                more |= unit
                if (now := quotas.excess_of(pod)) is None or now[:2] != excess[:2]:
                    break
        if len(more) == count:
            return None
    return more
