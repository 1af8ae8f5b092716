"""The action reclaim: makes room for a queue's job at the cost of other queues that borrow."""

from moorage.scheduling._actions.action import Action, Attempt
from moorage.scheduling._actions.preemptor import Preemptor, may_evict
from moorage.scheduling._preemption.reclaim import DeservedReclaim, FairReclaim
from moorage.scheduling._quota.reclaim import Rule, has_lender, rules_of

_POLICIES = {Rule.DESERVED: DeservedReclaim, Rule.FAIR: FairReclaim}


class Reclaim(Action):
    """Tries one rule after the other, and never mixes their victims. `QuotaHints` wakes the jobs that it may help."""

    def run(self, attempt: Attempt) -> bool:
        handle, quotas = self.handle, self.handle.quotas
        if not ((leaf := quotas.leaf_of(attempt.pod)) and may_evict(attempt.pod, handle.config)):
            return False
        preemptor = Preemptor(handle, self.prebind, attempt)
        if not preemptor.job.pods or not handle.admission.fits_leaf(
            leaf, demand := quotas.demand(preemptor.job.minimum)
        ):
            return False
        for rule in rules_of(handle.config.reclaim):
            if has_lender(quotas, leaf, demand, rule):
                attempt.why_not_evict = handle.limiter.why_not_evict
                if preemptor.make_room(_POLICIES[rule]):
                    attempt.is_postponed = False
                    return True
                attempt.is_postponed |= bool(attempt.why_not_evict or attempt.victims_next)
        return False
