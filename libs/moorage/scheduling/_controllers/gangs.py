"""Looks after gangs between attempts: finishes or releases one that is partly bound, and keeps PodGroups current.

The pods that start a gang are bound as provisional, and confirmed once it is seen whole. Only a gang whose bound pods
are all provisional is ever released, so Kubernetes itself records which gangs are safe.
"""

from collections.abc import Iterator

from msgspec.structs import replace
from sortedcontainers import SortedSet

from moorage.events.base import Event
from moorage.events.decisions import EvictionRequested, GroupStatusChanged, MemberConfirmed, Step
from moorage.events.facts import GroupDeleted, GroupSeen, PodDeleted, PodSeen
from moorage.model.gangs import GroupApi
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import ClusterEvent, GangChanged, NodePoolChanged
from moorage.scheduling._cluster.eviction_limiter import EvictionLimiter
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._gangs.index import Gang, GangIndex, counts_toward_minimum, is_satisfied, members_of
from moorage.scheduling._gangs.status import status_of
from moorage.scheduling._limits import LONGEST_RETRY_MS, RETRY_MS
from moorage.scheduling._queueing.assumed import AssumedPods
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._results import gang_topic
from moorage.scheduling._subscriptions import Subscriptions
from moorage.scheduling._timers import Timers, backoff
from moorage.scheduling.state import Confirmation, Countdown, Pause, Progress


class GangController:
    reads = (PodSeen, PodDeleted, GroupSeen, GroupDeleted)

    def __init__(
        self,
        progress: Progress,
        events: Subscriptions[ClusterEvent],
        ownership: Ownership,
        gangs: GangIndex,
        queue: SchedulingQueue,
        assumed: AssumedPods,
        limiter: EvictionLimiter,
    ) -> None:
        self.countdowns: Timers[Countdown] = Timers()
        self.confirmations: Timers[Confirmation] = Timers()
        self.pauses: Timers[Pause] = Timers()
        self.unreviewed: SortedSet[str] = SortedSet()
        """The gangs that have changed since the last step."""
        self._progress, self._config, self._events = progress, progress.started.config, events
        self._ownership, self._gangs, self._queue = ownership, gangs, queue
        self._assumed, self._limiter = assumed, limiter
        events.subscribe(lambda _: self.review_all(), (NodePoolChanged,))

    def on_fact(self, fact: Event) -> None:
        for gang in self._gangs.record(fact):
            self.unreviewed.add(gang)

    def review_all(self) -> None:
        self.unreviewed.update(self._gangs.names())

    def is_starting(self, pod: Pod) -> bool:
        """Whether the pod is in a gang that has never been whole."""
        return self._is_starting(self._gangs.coupled_with(pod.gang_name) if pod.gang else [])

    def is_under_way(self, pod: Pod) -> bool:
        """Whether the pod's siblings have places and need it. It then keeps its room if its Binding fails."""
        gangs = self._gangs.coupled_with(pod.gang_name) if pod.gang else []
        return self._is_starting(gangs) and any(
            self._has_place(each) for each in members_of(gangs) if each.ref != pod.ref
        )

    def is_releasing(self, gangs: list[Gang]) -> bool:
        """Whether the bound pods of one of the gangs are being deleted, because it stayed partly bound too long."""
        return any(each and each.releasing for each in (self.countdowns.get(gang.name) for gang in gangs))

    def work(self, step: Step) -> Iterator[Event | None]:
        now_ms = self._progress.now_ms
        while pause := self.pauses.next_due(now_ms):
            self.pauses.end(pause.key)
            yield None
            yield from self._update_status(step, pause.key, pause)
        while self.unreviewed:
            gang = self.unreviewed.pop(0)
            yield None
            self._events.publish(GangChanged((), (gang_topic(gang),)))
            self._review(gang)
            if not self.pauses.get(gang):
                yield from self._update_status(step, gang, None)
        while confirmation := self.confirmations.next_due(now_ms):
            yield None
            yield from self._confirm(step, confirmation)
        while countdown := self.countdowns.next_due(now_ms):
            yield None
            yield from self._release(step, countdown)

    def _is_starting(self, gangs: list[Gang]) -> bool:
        if is_satisfied(gangs) or any(self.confirmations.get(gang.name) for gang in gangs):
            return False
        return all(map(_is_provisional, filter(counts_toward_minimum, members_of(gangs))))

    def _is_ours(self, members: list[Pod]) -> bool:
        """One planner looks after a gang: that of its first pending pod, or else of its first pod's node."""
        if pending := next(filter(self._ownership.is_pending, members), None):
            return self._ownership.owns_pending(pending)
        return self._ownership.owns_node(members[0].node if members else "")

    def _has_place(self, pod: Pod) -> bool:
        return counts_toward_minimum(pod) or self._queue.is_held(pod.ref.uid)

    def _review(self, name: str) -> None:
        """Starts or ends the timers of a gang group that has changed, and updates its queued pods."""
        gangs, now_ms = self._gangs.coupled_with(name), self._progress.now_ms
        starting = self._is_starting(gangs)
        partly_bound = starting and any(map(counts_toward_minimum, members_of(gangs)))
        keeps_room = starting and any(map(self._has_place, members_of(gangs)))
        for gang in [gang.name for gang in gangs] or [name]:
            members, countdown = self._gangs.members(gang), self.countdowns.get(gang)
            has_provisional = any(map(_is_releasable, members)) and self._is_ours(members)
            releasing = bool(countdown and countdown.releasing)
            if not (has_provisional and (starting or releasing)):
                self.countdowns.end(gang)
            elif not countdown:
                timeout_ms = max(each.timeout_ms for each in gangs) or self._config.gang_timeout_ms
                self.countdowns.put(Countdown(gang, now_ms + timeout_ms))
            if not has_provisional:
                self.confirmations.end(gang)
            elif gangs and not (starting or releasing or self.confirmations.get(gang)):
                self.confirmations.put(Confirmation(gang, now_ms))
            for pod, entry in filter(None, (self._queue.get(member.ref.uid) for member in members)):
                if entry.urgent != partly_bound:
                    self._queue.put(pod, replace(entry, urgent=partly_bound))
                if not (keeps_room or self._queue.is_held(pod.ref.uid)):
                    self._assumed.forget(pod.ref.uid)

    def _confirm(self, step: Step, due: Confirmation) -> Iterator[Event]:
        self.confirmations.put(Confirmation(due.key, self._progress.reissue_due(due.repeats), due.repeats + 1))
        for pod in filter(_is_releasable, self._gangs.members(due.key)):
            yield MemberConfirmed(step, pod.ref, pod.node)

    def _release(self, step: Step, countdown: Countdown) -> Iterator[Event]:
        """Evicts the provisional pods of a gang whose timeout has run out."""
        if not countdown.releasing and (gangs := self._gangs.coupled_with(countdown.key)):
            if is_satisfied(gangs):
                self.countdowns.end(countdown.key)
                return
            if any(self._queue.is_held(member.ref.uid) for member in members_of(gangs)):  # that may yet complete it
                self.countdowns.put(replace(countdown, due_ms=self._progress.now_ms + RETRY_MS))
                return
        if self._limiter.why_not_evict:
            self.countdowns.put(replace(countdown, due_ms=self._progress.reissue_due(0)))
            return
        self.countdowns.put(Countdown(countdown.key, self._progress.reissue_due(0), releasing=True))
        members = list(filter(_is_releasable, self._gangs.members(countdown.key)))
        self._limiter.count_evictions(0 if countdown.releasing else len(members))
        for pod in members:
            message = f"The gang {countdown.key} did not reach its minimum within its timeout"
            yield EvictionRequested(step, pod.ref, pod.node, message)

    def _update_status(self, step: Step, gang: str, after: Pause | None) -> Iterator[Event]:
        """Writes to one PodGroup are spaced out, ever more widely while they fail or another controller undoes them."""
        for group in filter(None, (self._gangs.groups.get((api, gang)) for api in GroupApi)):
            status = status_of(group, self._gangs.members(gang), self._config)
            if status and status != group.status and self._is_ours(self._gangs.members(gang)):
                repeats = after.repeats + 1 if after and after.status == status else 0
                due_ms = self._progress.now_ms + backoff(RETRY_MS, LONGEST_RETRY_MS, repeats)
                self.pauses.put(Pause(gang, due_ms, status, repeats))
                named = group.api, group.namespace, group.name, group.version
                yield GroupStatusChanged(step, *named, status, group.api_version)


def _is_provisional(pod: Pod) -> bool:
    return pod.gang is not None and pod.gang.provisional


def _is_releasable(pod: Pod) -> bool:
    """Whether the pod is provisional and still takes room."""
    return counts_toward_minimum(pod) and not pod.finished and _is_provisional(pod)
