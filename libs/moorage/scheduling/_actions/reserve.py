"""The action reserve: keeps room for a job that has waited long, so that smaller pods cannot overtake it for ever."""

from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Action, Attempt
from moorage.scheduling._actions.preemptor import Preemptor
from moorage.scheduling._preemption.starvation import WaitForPods
from moorage.scheduling._queueing.requeueing import starves_at


class Reserve(Action):
    """Only one job at a time has such a reservation: the starving one that comes first in the queue."""

    def run(self, attempt: Attempt) -> bool:
        preemptor = Preemptor(self.handle, self.prebind, attempt)
        if not (preemptor.job.pods and self._is_starving(first := preemptor.job.pods[0]) and self._goes_first(first)):
            return False
        return preemptor.make_room(WaitForPods, lambda found: any(self._goes_first(pod) for pod, _ in found.seats))

    def _is_starving(self, pod: Pod) -> bool:
        starves_ms = starves_at(self.handle.queue[pod.ref.uid][1], self.handle.config.starvation_ms)
        return starves_ms is not None and self.handle.progress.now_ms >= starves_ms

    def _goes_first(self, pod: Pod) -> bool:
        """Before every pod that has the reservation, so that two jobs cannot take it from each other for ever."""
        holder, queue = self.handle.nominator.starving, self.handle.queue
        return holder is None or all(queue.goes_before(pod.ref.uid, each.uid) for each in holder.seats)
