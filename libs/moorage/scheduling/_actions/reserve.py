"""The action reserve: keeps room for a job that has waited long, so that smaller pods cannot overtake it for ever."""

import dataclasses

from msgspec.structs import replace

from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Action, Attempt
from moorage.scheduling._actions.backfill import wake_borrowers
from moorage.scheduling._actions.preemptor import Preemptor
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._preemption.declared_ends import DeclaredEnds
from moorage.scheduling._preemption.search import Candidate
from moorage.scheduling._preemption.starvation import WaitForPods
from moorage.scheduling._queueing.nominator import Nomination
from moorage.scheduling._queueing.requeueing import starves_at


class Reserve(Action):
    """Only one job at a time has such a reservation: the starving one that comes first in the queue."""

    def run(self, attempt: Attempt) -> bool:
        preemptor = Preemptor(self.handle, self.prebind, attempt)
        job, quotas = preemptor.job, self.handle.quotas
        if not (job.pods and self._is_starving(job.pods[0]) and self._goes_first(job)):
            return False
        if (leaf := quotas.leaf_of(job.pods[0])) and not self.handle.admission.fits_leaf(
            leaf, quotas.demand(job.minimum)
        ):
            return False
        earlier = attempt.nomination if attempt.nomination and not attempt.nomination.evicts else None
        displaced = self._displaced(earlier)
        has_moved = earlier is not None and self._move_to_earlier_start(attempt, preemptor.job.pods, earlier)
        if not (has_moved or preemptor.make_room(WaitForPods, self._has_first_pod)):
            return False
        if kept := self.handle.nominator.starving:
            self._complete(kept, earlier, displaced)
        return True

    def applies_to(self, pod: Pod) -> bool:
        kept = self.handle.nominator.starving
        return kept is not None and self.handle.nominator.of(pod.ref.uid) is kept and len(self._ends.rows()) > 0

    def could_start(self, pod: Pod, node: str) -> bool:
        """Whether the holder of the room may start earlier on this node."""
        kept, info = self.handle.nominator.starving, self.handle.ledger.nodes.get(node)
        if not (kept and info and info.exists) or any(each.placement.node == node for each in kept.seats):
            return False
        return _is_before(self._ends.earliest_start(pod, info), kept.starts_ms)

    @property
    def _ends(self) -> DeclaredEnds:
        return DeclaredEnds(self.handle.ledger, self.handle.progress.stamp_ms)

    def _move_to_earlier_start(self, attempt: Attempt, pods: list[Pod], earlier: Nomination) -> bool:
        """A job keeps its place while that works, unless another has an earlier known start."""
        ends, rows, homes = self._ends, self.handle.ledger.rows, {each.placement.node for each in earlier.seats}
        start_ms = _earliest(earlier.starts_ms, ends.last(earlier.awaited))
        others = [rows[row] for row in ends.rows().tolist() if rows[row].name not in homes]
        sizes = {tuple(sorted(pod.requests.items())): pod for pod in pods}.values()
        if not any(_is_before(ends.earliest_start(pod, node), start_ms) for pod in sizes for node in others):
            return False
        afresh = dataclasses.replace(attempt, nomination=None, verdicts=dict(attempt.verdicts))
        has_moved = Preemptor(self.handle, self.prebind, afresh).make_room(
            WaitForPods, lambda found: self._has_first_pod(found) and _is_before(ends.last(found.without), start_ms)
        )
        attempt.verdicts = afresh.verdicts
        return has_moved

    def _displaced(self, earlier: Nomination | None) -> tuple[str, ...]:
        """Between queues the order depends on each job's size, so three jobs can each go before the next.

        Therefore a job that has lost the reservation does not take it back, and the room goes to one of them.
        """
        if (holder := self.handle.nominator.starving) and self.handle.quotas.has_queues:
            return (*holder.displaced, *(each.uid for each in holder.seats))
        return earlier.displaced if earlier else ()

    def _complete(self, kept: Nomination, earlier: Nomination | None, displaced: tuple[str, ...]) -> None:
        """While the job waits for the same pods its start never moves later, or borrowers' late starts would add up."""
        start_ms = self._ends.last(kept.awaited)
        if earlier and set(kept.awaited) <= set(earlier.awaited):
            start_ms = _earliest(start_ms, earlier.starts_ms)
        if (start_ms, displaced) != (kept.starts_ms, kept.displaced):
            self.handle.nominator.lift(kept)
            self.handle.nominator.put(kept := replace(kept, starts_ms=start_ms, displaced=displaced))
        wake_borrowers(self.handle, kept)

    def _is_starving(self, pod: Pod) -> bool:
        starves_ms = starves_at(self.handle.queue[pod.ref.uid][1], self.handle.config.starvation_ms)
        return starves_ms is not None and self.handle.progress.now_ms >= starves_ms

    def _has_first_pod(self, found: Candidate) -> bool:
        return any(self._goes_first(Job([pod])) for pod, _ in found.seats)

    def _goes_first(self, job: Job) -> bool:
        """Before every pod that has the reservation, so that two jobs cannot take it from each other for ever."""
        holder, queue, order = self.handle.nominator.starving, self.handle.queue, self.handle.fair_share
        if holder and any(pod.ref.uid in holder.displaced for pod in job.pods):
            return False
        return holder is None or all(order.goes_before_holder(job, queue[each.uid][0]) for each in holder.seats)


def _earliest(*times_ms: int | None) -> int | None:
    return min((each for each in times_ms if each is not None), default=None)


def _is_before(time_ms: int | None, other_ms: int | None) -> bool:
    """An unknown time comes after every known one."""
    return time_ms is not None and (other_ms is None or time_ms < other_ms)
