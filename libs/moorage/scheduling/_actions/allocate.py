"""The action allocate: places a job in room that is free."""

from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Action, Attempt
from moorage.scheduling._actions.gang_allocation import place_gang_group
from moorage.scheduling._gangs.index import is_satisfied, members_of
from moorage.scheduling._gangs.trial import Effort
from moorage.scheduling._results import Unplaced, Verdicts, gang_topic
from moorage.scheduling.plugins.devices import MOST_LOOKS

_LOOKS_PER_WORK = 20


class Allocate(Action):
    def run(self, attempt: Attempt) -> bool:
        ledger = self.handle.ledger
        if ledger.nominees and ledger.has_nominee_below(attempt.priority):
            # A lone pod takes the room of other schedulers' nominees only if it finds no other.
            if not self.handle.gangs.lacks_members(attempt.pod) and self._allocate(attempt):
                return True
            with ledger.without_nominees_below(attempt.priority):
                return self._allocate(attempt)
        return self._allocate(attempt)

    def allocate_gang(self, pod: Pod, failures: int, effort: Effort | None = None) -> Verdicts | None:
        """The verdicts for the pod's gang group. None if that has its minimum already, so that the pod goes alone."""
        handle = self.handle
        gangs = handle.gangs.mismatch(pod) or handle.gangs.gang_group(pod.gang_name)
        if isinstance(gangs, Unplaced):
            handle.assumed.forget(pod.ref.uid)
            return {pod.ref.uid: handle.placer.run_pre_filter(pod) or gangs}
        topics = [gang_topic(gang.name) for gang in gangs]
        if self.gangs.is_releasing(gangs):
            handle.assumed.forget(pod.ref.uid)
            message = f"The gang {pod.gang_name} stayed partly bound for too long, and its bound pods are being deleted"
            return {pod.ref.uid: Unplaced.because(PendingReason.GANG, message, *topics)}
        if is_satisfied(gangs):
            return None
        uids = [member.ref.uid for member in members_of(gangs)]
        if any(map(handle.queue.is_held, uids)):
            message = f"Other pods of the gang {pod.gang_name} are being bound"
            return {pod.ref.uid: Unplaced.because(PendingReason.GANG, message, *topics, passing=True)}
        if not failures and any(map(handle.queue.backs_off_from_error, uids)):  # or a sibling would undo the backoff
            message = f"Other pods of the gang {pod.gang_name} have failed, and will be tried again"
            return {pod.ref.uid: Unplaced.because(PendingReason.GANG, message, *topics, passing=True)}
        for uid in filter(handle.queue.get, uids):
            handle.assumed.forget(uid)
        return place_gang_group(gangs, handle, failures, effort)

    def _allocate(self, attempt: Attempt) -> bool:
        """A gang's search that is cut short also ends the attempt, so that nobody is evicted before it has ended."""
        pod, placer, progress = attempt.pod, self.handle.placer, self.handle.progress
        placer.budget.left = MOST_LOOKS - progress.looks_spent
        together = None
        if pod.gang:
            effort = Effort(
                attempt.resume_at, may_resume=not (attempt.nomination or attempt.verdicts), keys=attempt.job.keys
            )
            together = self.allocate_gang(pod, attempt.entry.failures, effort)
            attempt.resume_at = () if together is None or together else effort.resume_at
            attempt.session.search_steps += effort.work
        if together is None:
            self.handle.assumed.forget(pod.ref.uid)
            if refusal := self.handle.admission.refusal([pod]):
                refusal = placer.run_pre_filter(pod) or refusal
            together = {pod.ref.uid: refusal or placer.place_pod(pod, attempt.entry.failures)}
        if self.handle.quotas.objects:
            together = self.handle.admission.relabelled(together)
        looks_spent = MOST_LOOKS - max(placer.budget.left, 0)
        attempt.session.search_steps += max(looks_spent - progress.looks_spent, 0) // _LOOKS_PER_WORK
        attempt.verdicts, progress.looks_spent = together, looks_spent
        return attempt.has_placed or bool(attempt.resume_at)
