"""The action allocate: places a job in room that is free."""

import numpy as np

from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Action, Attempt
from moorage.scheduling._actions.gang_allocation import place_gang_group
from moorage.scheduling._actions.topology_allocation import place_around
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._gangs.index import is_satisfied, members_of
from moorage.scheduling._gangs.trial import Effort
from moorage.scheduling._preemption.moving import MOST_MOVED
from moorage.scheduling._queueing.moves import Move
from moorage.scheduling._queueing.signatures import NOMINEE
from moorage.scheduling._results import DEVICES, Placed, Unplaced, Verdicts, gang_topic, node_topic
from moorage.scheduling.plugins.devices import MOST_LOOKS

_LOOKS_PER_WORK = 20


class Allocate(Action):
    def run(self, attempt: Attempt) -> bool:
        ledger = self.handle.ledger
        if in_the_way := ledger.nominated_beside_reservations(attempt.pod):
            with ledger.without(uid for uid in in_the_way if uid not in ledger.kept):
                return self._run(attempt)
        return self._run(attempt)

    def _run(self, attempt: Attempt) -> bool:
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
        """A search that is cut short also ends the attempt, as does room kept after a move: nobody need be evicted."""
        pod, placer, progress = attempt.pod, self.handle.placer, self.handle.progress
        placer.budget.left = MOST_LOOKS - progress.looks_spent
        together, moves = None, list[Move]()
        if pod.gang:
            effort = Effort(
                attempt.resume_at, may_resume=not (attempt.nomination or attempt.verdicts), keys=attempt.job.keys
            )
            together = self.allocate_gang(pod, attempt.entry.failures, effort)
            attempt.resume_at = () if together is None or together else effort.resume_at
            attempt.session.search_steps += effort.work
        if together is None and attempt.pod_set:
            together = place_around(pod, attempt.pod_set, self.handle, attempt.entry.failures, effort := Effort())
            attempt.session.search_steps += effort.work
        if together is None:
            self.handle.assumed.forget(pod.ref.uid)
            moves = self.handle.moves.awaiting(pod)
            failures = attempt.entry.failures
            together = {pod.ref.uid: self._after_move(pod, failures, moves) if moves else self._alone(pod, failures)}
        if self.handle.quotas.objects:
            together = self.handle.admission.relabelled(together)
        looks_spent = MOST_LOOKS - max(placer.budget.left, 0)
        attempt.session.search_steps += max(looks_spent - progress.looks_spent, 0) // _LOOKS_PER_WORK
        attempt.verdicts, progress.looks_spent = together, looks_spent
        return attempt.has_placed or bool(attempt.resume_at) or any(each.placement for each in moves)

    def _alone(self, pod: Pod, failures: int, first_choice: Mask | None = None) -> Placed | Unplaced:
        placer = self.handle.placer
        if refusal := self.handle.admission.refusal([pod]):
            return placer.run_pre_filter(pod) or refusal
        if first_choice is not None and isinstance(verdict := placer.place_pod(pod, failures, first_choice), Placed):
            return verdict
        return placer.place_pod(pod, failures)

    def _after_move(self, pod: Pod, failures: int, moves: list[Move]) -> Placed | Unplaced:
        """Places the next pod of a controller whose pods were moved, in the room that is kept for it if it can."""
        ledger, refusals = self.handle.ledger, []
        for move in moves[:MOST_MOVED]:
            kept = ledger.nodes.get(move.placement.node) if move.placement else None
            is_trusted = kept and kept.name not in self.handle.queue.failed_nodes(pod.ref.uid)
            with self.handle.moves.lifted(move):
                there = np.arange(len(ledger.table)) == kept.row if kept and is_trusted else None
                verdict = self._alone(pod, failures, there)
            if isinstance(verdict, Placed):
                self.handle.moves.complete(move, pod)
                return verdict
            refusals.append(verdict)
        refusal = refusals[0]
        nodes = {node for each in moves if each.placement for node in (each.source, each.placement.node) if node}
        topics = (*map(node_topic, sorted(nodes)), *[DEVICES] * any(each.devices for each in moves))
        return refusal._replace(
            awaits=(*refusal.awaits, *topics), signature=f"{NOMINEE} {pod.ref.uid}" * refusal.wants_room
        )
