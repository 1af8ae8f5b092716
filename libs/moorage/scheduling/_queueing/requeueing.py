"""Puts a pod into the queue when it arrives or changes, and back after a failed attempt, with its backoff."""

from msgspec.structs import replace

from moorage.events.decisions import PodRefused, Step
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._limits import LONGEST_RETRY_MS, PATIENCE_MS, RETRY_MS
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._queueing.nominator import Nominator
from moorage.scheduling._queueing.queue import QueuedPodInfo, SchedulingQueue, Stage, signature
from moorage.scheduling._results import Unplaced
from moorage.scheduling._timers import backoff
from moorage.scheduling.state import Progress

_REFRESH_MS = 10_000
"""The first delay before a refused pod is tried again to refresh its Pending reason. It doubles each time."""
_LONGEST_REFRESH_MS = 300_000


def starves_at(entry: QueuedPodInfo, starvation_ms: int) -> int | None:
    """When a pod that has found no room may have room reserved for it. None if that will not happen."""
    return entry.short_since_ms + starvation_ms if entry.short_since_ms is not None and starvation_ms else None


class Requeuer:
    def __init__(
        self, progress: Progress, queue: SchedulingQueue, nominator: Nominator, claims: ClaimCache, placer: Placer
    ) -> None:
        self._progress, self._queue, self._nominator = progress, queue, nominator
        self._claims, self._placer = claims, placer

    def add_or_update(self, pod: Pod, arrival: int, *, failed: bool = False) -> None:
        """Queues a pending pod. A change that matters activates it, and a `failed` Binding puts it in backoff."""
        before, entry = self._queue.get(pod.ref.uid) or (pod, QueuedPodInfo(pod.ref.uid, arrival))
        if failed:
            entry = self._after_error(entry)
        elif entry.stage is Stage.HELD or not pod.is_much_as(before):
            entry = replace(entry.at(Stage.ACTIVE), refusals=0)
        elif entry.refusal and entry.refusal != pod.condition and entry.due_ms and not entry.failures:
            # Someone else's write beat the binder's, so the pod does not show its reason yet.
            entry = replace(entry, due_ms=min(entry.due_ms, self._progress.now_ms + RETRY_MS), latest_ms=0)
        self._queue.put(pod, entry)

    def refuse(self, step: Step, uid: str, unplaced: Unplaced) -> PodRefused | None:
        """Requeues a pod that was not placed. Returns the decision that tells it why, unless that is no news."""
        (pod, entry), condition, now_ms = self._queue[uid], unplaced.condition, self._progress.now_ms
        if unplaced.passing and now_ms < (deadline := entry.patient_until_ms or now_ms + PATIENCE_MS):
            patient = replace(entry.at(Stage.BACKOFF, deadline), awaits=unplaced.awaits, patient_until_ms=deadline)
            self._queue.put(pod, patient)
            return None
        requeued = replace(self._requeued(pod, entry, unplaced), refusal=condition)
        # A gang's member may be refused for room that its siblings took, so any plugin's change may help it.
        self._queue.put_refused(pod, requeued, () if pod.gang else unplaced.plugins)
        nominated = None if unplaced.nominated == pod.nominated else unplaced.nominated
        # The API server keeps the condition of a gated pod itself.
        told = (condition == pod.condition and nominated is None) or condition.reason == PendingReason.GATED
        if told and condition == entry.refusal:
            return None
        return PodRefused(step, pod.ref, pod.version, condition, unplaced.groups, told, nominated)

    def fail(self, step: Step, uid: str, message: str) -> PodRefused | None:
        """Requeues a pod after an error that the message describes."""
        return self.refuse(step, uid, Unplaced(Condition.of(PendingReason.ERROR, message)))

    def skip_attempt(self, pod: Pod, entry: QueuedPodInfo) -> bool:
        """Makes a pod unschedulable without its first attempt, if that could only repeat what the pod shows already.

        After a takeover every pending pod is active. One that shows a lack of room is skipped if another of its
        signature, and of no lower priority, has just found none.
        """
        if entry.refusal or entry.refusals or pod.gang or pod.nominated or pod.has_inter_pod_constraints:
            return False
        if not (pod.condition and pod.condition.lacks_room):
            return False
        own = signature(pod, self._claims)
        other, its = self._queue.first_sleeping(own) or (pod, entry)
        if not (its.refusal and its.refusal.lacks_room) or other.priority < pod.priority or self._nominator.of(its.uid):
            return False
        alike = replace(entry, short_since_ms=its.short_since_ms)
        self._queue.put(pod, self._requeued(pod, alike, Unplaced(pod.condition, retry_ms=its.latest_ms), own))
        return True

    def _requeued(self, pod: Pod, entry: QueuedPodInfo, unplaced: Unplaced, known_signature: str = "") -> QueuedPodInfo:
        """The pod is unschedulable if nodes were judged, since a change to one may help. Otherwise it backs off."""
        is_error = unplaced.condition.reason == PendingReason.ERROR
        entry = self._after_error(entry) if is_error else self._after_refusal(entry, unplaced.retry_ms)
        if not (unplaced.condition.lacks_room or unplaced.groups):
            return replace(entry, awaits=unplaced.awaits)
        topics = tuple(sorted(self._placer.awaited_topics(pod).union(unplaced.awaits)))
        return replace(
            entry, stage=Stage.UNSCHEDULABLE, shape=known_signature or signature(pod, self._claims), awaits=topics
        )

    def _after_refusal(self, entry: QueuedPodInfo, retry_ms: int | None) -> QueuedPodInfo:
        now_ms, wait_ms = self._progress.now_ms, backoff(_REFRESH_MS, _LONGEST_REFRESH_MS, entry.refusals)
        nomination, starvation_ms = self._nominator.of(entry.uid), self._progress.started.config.starvation_ms
        sooner = starves_at(entry, starvation_ms), nomination.resend_ms if nomination else None, retry_ms
        latest_ms = min(each for each in (now_ms + 2 * wait_ms, *sooner) if each and each > now_ms)
        waiting = entry.at(Stage.BACKOFF, min(now_ms + wait_ms, latest_ms))
        return replace(waiting, failures=0, refusals=entry.refusals + 1, latest_ms=latest_ms)

    def _after_error(self, entry: QueuedPodInfo) -> QueuedPodInfo:
        due_ms = self._progress.now_ms + backoff(RETRY_MS, LONGEST_RETRY_MS, entry.failures)
        return replace(entry.at(Stage.BACKOFF, due_ms), failures=entry.failures + 1)
