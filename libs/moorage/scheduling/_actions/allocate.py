"""The action allocate: places a job in room that is free."""

from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Action, Attempt
from moorage.scheduling._actions.gang_allocation import place_gang_group
from moorage.scheduling._gangs.index import is_satisfied, members_of
from moorage.scheduling._results import Unplaced, Verdicts, gang_topic
from moorage.scheduling.plugins.devices import MOST_LOOKS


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

    def allocate_gang(self, pod: Pod, failures: int) -> Verdicts | None:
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
        return place_gang_group(gangs, handle, failures)

    def _allocate(self, attempt: Attempt) -> bool:
        pod, placer, progress = attempt.pod, self.handle.placer, self.handle.progress
        placer.budget.left = MOST_LOOKS - progress.looks_spent
        together = self.allocate_gang(pod, attempt.entry.failures) if pod.gang else None
        if together is None:
            self.handle.assumed.forget(pod.ref.uid)
        attempt.verdicts = together or {pod.ref.uid: placer.place_pod(pod, attempt.entry.failures)}
        progress.looks_spent = MOST_LOOKS - max(placer.budget.left, 0)
        return attempt.has_placed
