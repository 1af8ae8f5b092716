"""Puts a pod into the queue when it arrives or changes, and back after a failed attempt, with its backoff."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moorage.events.decisions import PodRefused, Step
from moorage.model.placements import Condition, PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._limits import LONGEST_RETRY_MS, PATIENCE_MS, RETRY_MS
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._queueing.nominator import Nominator
from moorage.scheduling._queueing.queue import QueuedPodInfo, SchedulingQueue, Stage, signature
from moorage.scheduling._queueing.reporter import LONGEST_REFRESH_MS, REFRESH_MS, Reporter
from moorage.scheduling._queueing.signatures import NOMINEE, in_leaf, leaf_in
from moorage.scheduling._results import Unplaced
from moorage.scheduling._timers import backoff
from moorage.scheduling.state import Progress

_MOST_FAILED_NODES = 64
_LEADING = 16
"""How many pods of a refused job lead it: they are told at once, and their timers bring the job's next attempt.

The others only have to hear of changes, which keeps a large job cheap to refuse again and again.
"""
_NEVER_MS = 10**15


def starves_at(entry: QueuedPodInfo, starvation_ms: int) -> int | None:
    """When a pod that has found no room may have room reserved for it. None if that will not happen."""
    return entry.short_since_ms + starvation_ms if entry.short_since_ms is not None and starvation_ms else None


class Requeuer:
    def __init__(
        self, progress: Progress, queue: SchedulingQueue, nominator: Nominator, claims: ClaimCache, placer: Placer
    ) -> None:
        self.reporter = Reporter(progress, queue)
        self._progress, self._queue, self._nominator = progress, queue, nominator
        self._claims, self._placer = claims, placer
        self.refreshes = True
        """False spares waiting pods the retries that only refresh their Pending reasons. A long simulation sets it."""

    def add_or_update(self, pod: Pod, arrival: int, *, failed: bool = False) -> None:
        """Queues a pending pod. A change that matters activates it, and a `failed` Binding puts it in backoff."""
        before, entry = self._queue.get(pod.ref.uid) or (pod, QueuedPodInfo(pod.ref.uid, arrival))
        if failed:
            entry = self._after_error(entry)
        elif entry.stage is Stage.HELD or not pod.has_same_needs(before):
            entry = replace(entry.at(Stage.ACTIVE), refusals=0)
        elif entry.refusal and entry.due_ms and not entry.failures and self._was_overwritten(before, pod):
            entry = replace(entry, due_ms=min(entry.due_ms, self._progress.now_ms + RETRY_MS), latest_ms=0)
        self._queue.put(pod, entry)

    def refuse(self, step: Step, uid: str, unplaced: Unplaced, *, leads: bool = True) -> PodRefused | None:
        """Requeues a pod that was not placed. Returns the decision that tells it why, if that is to be sent now."""
        (pod, entry), now_ms = self._queue[uid], self._progress.now_ms
        if unplaced.passing and now_ms < (deadline := entry.patient_until_ms or now_ms + PATIENCE_MS):
            patient = replace(entry.at(Stage.BACKOFF, deadline), awaits=unplaced.awaits, patient_until_ms=deadline)
            self._queue.put(pod, patient)
            return None
        if not leads and unplaced.wants_room:
            self._follow(pod, entry, unplaced)
        elif not leads and unplaced.condition.reason == PendingReason.GANG:
            self._await_siblings(pod, entry, unplaced)
        else:
            requeued = replace(self._requeued(pod, entry, unplaced), refusal=unplaced.condition)
            # A gang's member may be refused for room that its siblings took, so any plugin's change may help it.
            self._queue.put_refused(pod, requeued, () if pod.gang else unplaced.plugins)
        if leaf_in(shape := self._queue[uid][1].shape):
            is_by_queue = unplaced.condition.reason == PendingReason.QUOTA and not self._nominator.of(uid)
            self._queue.set_over_limit(shape, is_over=is_by_queue)
        return self.reporter.tell(step, pod, unplaced, at_once=leads)

    def refuse_all(self, step: Step, refusals: Iterable[tuple[str, Unplaced]]) -> Iterator[PodRefused | None]:
        """Requeues the pods of one job, given by uid, and tells the first few of them now."""
        for index, (uid, unplaced) in enumerate(refusals):
            nomination = self._nominator.of(uid)
            leads = index < _LEADING or (nomination is not None and nomination.seats[0].uid == uid)
            yield self.refuse(step, uid, unplaced, leads=leads)

    def note_failed_node(self, uid: str, node: str) -> None:
        """Has the pod try other nodes first. A second failure on one node starts a new round of them all."""
        pod, entry = self._queue[uid]
        earlier = () if node in entry.failed_nodes else entry.failed_nodes[1 - _MOST_FAILED_NODES :]
        self._queue.put(pod, replace(entry, failed_nodes=(*earlier, node)))

    def fail(self, step: Step, uid: str, message: str) -> PodRefused | None:
        """Requeues a pod after an error that the message describes."""
        return self.refuse(step, uid, Unplaced(Condition.of(PendingReason.ERROR, message)))

    def skip_attempt(self, pod: Pod, entry: QueuedPodInfo) -> bool:
        """Makes a pod unschedulable without its first attempt, if that could only repeat what the pod shows already.

        After a takeover every pending pod is active. One that shows a lack of room is skipped if another of its
        signature, and of no lower priority, has just found none.
        """
        if (
            entry.refusal
            or entry.refusals
            or pod.gang
            or pod.topology
            or pod.nominated
            or pod.has_inter_pod_constraints
        ):
            return False
        if not (pod.condition and pod.condition.lacks_room):
            return False
        own = self._plain_signature(pod)
        other, its = self._queue.first_sleeping(in_leaf(own, self._queue.leaf_of(pod))) or (pod, entry)
        if not (its.refusal and its.refusal.lacks_room) or other.priority < pod.priority or self._nominator.of(its.uid):
            return False
        alike = replace(entry, short_since_ms=its.short_since_ms)
        self._queue.put(pod, self._requeued(pod, alike, Unplaced(pod.condition, retry_ms=its.latest_ms), own))
        return True

    def _follow(self, pod: Pod, entry: QueuedPodInfo, unplaced: Unplaced) -> None:
        """Makes a pod that does not lead its job unschedulable. One that is so already stays as it is."""
        reason = unplaced.condition.reason
        is_waiting = entry.stage is Stage.UNSCHEDULABLE and entry.refusal and entry.refusal.reason == reason
        is_alike = (entry.needed_slots, entry.demand) == (unplaced.needed_slots, unplaced.demand)
        is_alike &= unplaced.signature in ("", entry.shape.partition("@")[0])
        if is_waiting and is_alike and set(entry.awaits).issuperset(unplaced.awaits):
            self._queue.awake.discard(entry.shape)
            return
        following = replace(
            entry,
            stage=Stage.UNSCHEDULABLE,
            due_ms=self._progress.now_ms + 2 * LONGEST_REFRESH_MS,
            latest_ms=0,
            failures=0,
            refusals=entry.refusals + 1,
            refusal=unplaced.condition,
            shape=self._signature(pod, unplaced.signature),
            needed_slots=unplaced.needed_slots,
            demand=unplaced.demand,
            awaits=self._topics(pod, unplaced),
        )
        self._queue.put_refused(pod, following, ())

    def _await_siblings(self, pod: Pod, entry: QueuedPodInfo, unplaced: Unplaced) -> None:
        """As `_follow`, for a gang that lacks members and not room."""
        is_waiting = entry.stage is Stage.BACKOFF and entry.refusal and entry.refusal.reason == PendingReason.GANG
        if not (is_waiting and entry.awaits == unplaced.awaits):
            waiting = entry.at(Stage.BACKOFF, self._progress.now_ms + 2 * LONGEST_REFRESH_MS)
            refused = replace(waiting, failures=0, refusals=entry.refusals + 1, refusal=unplaced.condition)
            self._queue.put(pod, replace(refused, awaits=unplaced.awaits))

    def _topics(self, pod: Pod, unplaced: Unplaced) -> tuple[str, ...]:
        return tuple(sorted(self._placer.awaited_topics(pod).union(unplaced.awaits)))

    def _was_overwritten(self, before: Pod, pod: Pod) -> bool:
        """Whether someone else has replaced the reason that the pod showed."""
        return pod.condition != before.condition and not self.reporter.is_telling(pod.ref.uid)

    def _requeued(self, pod: Pod, entry: QueuedPodInfo, unplaced: Unplaced, known_signature: str = "") -> QueuedPodInfo:
        """The pod is unschedulable if nodes were judged, since a change to one may help. Otherwise it backs off."""
        is_error = unplaced.condition.reason == PendingReason.ERROR
        entry = self._after_error(entry) if is_error else self._after_refusal(entry, unplaced.retry_ms)
        if not (unplaced.wants_room or unplaced.groups or unplaced.signature):
            return replace(entry, awaits=unplaced.awaits)
        topics = self._topics(pod, unplaced)
        entry = replace(entry, needed_slots=unplaced.needed_slots, demand=unplaced.demand, awaits=topics)
        return replace(
            entry, stage=Stage.UNSCHEDULABLE, shape=self._signature(pod, known_signature or unplaced.signature)
        )

    def _signature(self, pod: Pod, known: str) -> str:
        """In a queue, a pod with room kept for it waits apart, so that the next of its kind can look for its own."""
        leaf, nomination = self._queue.leaf_of(pod), self._nominator.of(pod.ref.uid)
        if leaf and nomination and len(nomination.seats) == 1:
            known = known or f"{NOMINEE} {pod.ref.uid}"
        return in_leaf(known or self._plain_signature(pod), leaf)

    def _plain_signature(self, pod: Pod) -> str:
        return signature(pod, self._claims) + self._placer.distinction(pod)

    def _after_refusal(self, entry: QueuedPodInfo, retry_ms: int | None) -> QueuedPodInfo:
        now_ms, wait_ms = self._progress.now_ms, backoff(REFRESH_MS, LONGEST_REFRESH_MS, entry.refusals)
        wait_ms = wait_ms if self.refreshes else _NEVER_MS
        nomination, starvation_ms = self._nominator.of(entry.uid), self._progress.started.config.starvation_ms
        sooner = starves_at(entry, starvation_ms), nomination.resend_ms if nomination else None, retry_ms
        latest_ms = min(each for each in (now_ms + 2 * wait_ms, *sooner) if each and each > now_ms)
        waiting = entry.at(Stage.BACKOFF, min(now_ms + wait_ms, latest_ms))
        return replace(waiting, failures=0, refusals=entry.refusals + 1, latest_ms=latest_ms)

    def _after_error(self, entry: QueuedPodInfo) -> QueuedPodInfo:
        due_ms = self._progress.now_ms + backoff(RETRY_MS, LONGEST_RETRY_MS, entry.failures)
        return replace(entry.at(Stage.BACKOFF, due_ms), failures=entry.failures + 1)
