"""Looks after gangs between decisions: finishes or releases one that is partly bound, and keeps PodGroups current.

The pods that start a gang are bound as provisional, and confirmed once it is seen whole. Only a gang whose bound pods
are all provisional is ever released, so Kubernetes itself records which gangs are safe.
"""

from collections.abc import Iterator

from msgspec.structs import replace
from sortedcontainers import SortedSet

from moorage.events.base import Event
from moorage.events.decisions import EvictionRequested, GroupStatusChanged, MemberConfirmed, Step
from moorage.model.gangs import GroupApi
from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._actions.gang_allocation import need_of, place_party
from moorage.scheduling._gangs.index import Gang, GangIndex, counts_toward_minimum
from moorage.scheduling._gangs.status import status_of
from moorage.scheduling._handle import LONGEST_RETRY_MS, RETRY_MS, Backlog
from moorage.scheduling._preemption.search import Job
from moorage.scheduling._results import Unplaced, Verdicts, gang_topic
from moorage.scheduling._timers import Timers, backoff
from moorage.scheduling.state import Confirmation, Countdown, Pause


class GangController:
    def __init__(self, backlog: Backlog) -> None:
        self.index = GangIndex(backlog.config)
        self.countdowns: Timers[Countdown] = Timers()
        self.confirmations: Timers[Confirmation] = Timers()
        self.pauses: Timers[Pause] = Timers()
        self.unreviewed: SortedSet[str] = SortedSet()
        self._backlog = backlog

    def record(self, event: Event) -> None:
        self.unreviewed.update(self.index.record(event))

    def is_starting(self, pod: Pod) -> bool:
        """Its gang has never been whole."""
        gang_group = self.index.gang_group(pod.gang_name) if pod.gang else None
        return isinstance(gang_group, list) and self._is_starting(gang_group)

    def is_under_way(self, pod: Pod) -> bool:
        """Its siblings are bound or about to be, and need it. So its room is kept for it if its Binding fails."""
        gang_group = self.index.gang_group(pod.gang_name) if pod.gang else None
        if not (isinstance(gang_group, list) and self._is_starting(gang_group)):
            return False
        return any(self._has_place(member) for member in _members(gang_group) if member.ref != pod.ref)

    def need(self, pod: Pod) -> Job | None:
        """None if the pod's fate is its own."""
        gang_group = self.index.gang_group(pod.gang_name)
        return (
            need_of(gang_group, self._backlog) if isinstance(gang_group, list) and not _satisfied(gang_group) else None
        )

    def decide(self, pod: Pod, turn: int) -> Verdicts | None:
        """None if the gang stands already, so that the pod can go alone."""
        backlog, gang_group = self._backlog, self.index.gang_group(pod.gang_name)
        if isinstance(gang_group, Unplaced):
            backlog.free_room(pod.ref.uid)
            return {pod.ref.uid: backlog.placer.run_pre_filter(pod) or gang_group}
        topics = [gang_topic(gang.name) for gang in gang_group]
        if any(each and each.releasing for each in (self.countdowns.get(gang.name) for gang in gang_group)):
            backlog.free_room(pod.ref.uid)
            message = f"The gang {pod.gang_name} stayed partly bound for too long, and its bound pods are being deleted"
            return {pod.ref.uid: Unplaced.because(PendingReason.GANG, message, *topics)}
        if _satisfied(gang_group):
            return None
        if any(backlog.is_held(member.ref.uid) for member in _members(gang_group)):
            message = f"Other pods of the gang {pod.gang_name} are being bound"
            return {pod.ref.uid: Unplaced.because(PendingReason.GANG, message, *topics, passing=True)}
        for member in _members(gang_group):
            if backlog.queue.get(member.ref.uid):
                backlog.free_room(member.ref.uid)
        return place_party(gang_group, backlog, turn)

    def work(self, step: Step) -> Iterator[Event | None]:
        now_ms = self._backlog.progress.now_ms
        while pause := self.pauses.next_due(now_ms):
            self.pauses.end(pause.key)
            yield None
            yield from self._update_status(step, pause.key, pause)
        while self.unreviewed:
            gang = self.unreviewed.pop(0)
            yield None
            self._backlog.queue.activate(gang_topic(gang))
            self._review(gang)
            if not self.pauses.get(gang):
                yield from self._update_status(step, gang, None)
        while confirmation := self.confirmations.next_due(now_ms):
            yield None
            yield from self._confirm(step, confirmation)
        while countdown := self.countdowns.next_due(now_ms):
            yield None
            yield from self._release(step, countdown)

    def _is_starting(self, gang_group: list[Gang]) -> bool:
        if _satisfied(gang_group) or any(self.confirmations.get(gang.name) for gang in gang_group):
            return False
        return all(map(_provisional, filter(counts_toward_minimum, _members(gang_group))))

    def _is_ours(self, members: list[Pod]) -> bool:
        """One planner looks after a gang: that of its first waiting pod, or else of its first pod's node."""
        backlog = self._backlog
        if waiting := next(filter(backlog.is_unbound, members), None):
            return backlog.waits(waiting)
        return backlog.owns(members[0].node if members else "")

    def _has_place(self, pod: Pod) -> bool:
        return counts_toward_minimum(pod) or self._backlog.is_held(pod.ref.uid)

    def _review(self, name: str) -> None:
        gang_group = self.index.gang_group(name)
        gangs = gang_group if isinstance(gang_group, list) else []
        backlog, now_ms = self._backlog, self._backlog.progress.now_ms
        starting = bool(gangs) and self._is_starting(gangs)
        partly_bound = starting and any(map(counts_toward_minimum, _members(gangs)))
        keeps_room = starting and any(map(self._has_place, _members(gangs)))
        for gang in [gang.name for gang in gangs] or [name]:
            members, countdown = self.index.members(gang), self.countdowns.get(gang)
            marked = any(map(_releasable, members)) and self._is_ours(members)
            releasing = bool(countdown and countdown.releasing)
            if not (marked and (starting or releasing)):
                self.countdowns.end(gang)
            elif not countdown:
                timeout_ms = max(each.timeout_ms for each in gangs) or backlog.config.gang_timeout_ms
                self.countdowns.put(Countdown(gang, now_ms + timeout_ms))
            if not marked:
                self.confirmations.end(gang)
            elif gangs and not (starting or releasing or self.confirmations.get(gang)):
                self.confirmations.put(Confirmation(gang, now_ms))
            for pod, entry in filter(None, (backlog.queue.get(member.ref.uid) for member in members)):
                if entry.urgent != partly_bound:
                    backlog.queue.put(pod, replace(entry, urgent=partly_bound))
                if not (keeps_room or backlog.is_held(pod.ref.uid)):
                    backlog.free_room(pod.ref.uid)

    def _confirm(self, step: Step, due: Confirmation) -> Iterator[Event]:
        self.confirmations.put(Confirmation(due.key, self._backlog.reissue_due(due.repeats), due.repeats + 1))
        for pod in filter(_releasable, self.index.members(due.key)):
            yield MemberConfirmed(step, pod.ref, pod.node)

    def _release(self, step: Step, countdown: Countdown) -> Iterator[Event]:
        backlog, gang_group = self._backlog, self.index.gang_group(countdown.key)
        if not countdown.releasing and isinstance(gang_group, list):
            if _satisfied(gang_group):
                self.countdowns.end(countdown.key)
                return
            if any(backlog.is_held(member.ref.uid) for member in _members(gang_group)):  # that may yet complete it
                self.countdowns.put(replace(countdown, due_ms=backlog.progress.now_ms + RETRY_MS))
                return
        if backlog.limiter.why_not_evict:
            self.countdowns.put(replace(countdown, due_ms=backlog.reissue_due(0)))
            return
        self.countdowns.put(Countdown(countdown.key, backlog.reissue_due(0), releasing=True))
        members = list(filter(_releasable, self.index.members(countdown.key)))
        backlog.limiter.count_evictions(0 if countdown.releasing else len(members))
        for pod in members:
            message = f"The gang {countdown.key} did not reach its minimum within its timeout"
            yield EvictionRequested(step, pod.ref, pod.node, message)

    def _update_status(self, step: Step, gang: str, after: Pause | None) -> Iterator[Event]:
        """Writes to one group are spaced out, ever more widely while they fail or another controller undoes them."""
        for group in filter(None, (self.index.groups.get((api, gang)) for api in GroupApi)):
            status = status_of(group, self.index.members(gang), self._backlog.config)
            if status and status != group.status and self._is_ours(self.index.members(gang)):
                repeats = after.repeats + 1 if after and after.status == status else 0
                due_ms = self._backlog.progress.now_ms + backoff(RETRY_MS, LONGEST_RETRY_MS, repeats)
                self.pauses.put(Pause(gang, due_ms, status, repeats))
                yield GroupStatusChanged(
                    step, group.api, group.namespace, group.name, group.version, status, group.api_version
                )


def _members(gang_group: list[Gang]) -> list[Pod]:
    return [member for gang in gang_group for member in gang.members]


def _satisfied(gang_group: list[Gang]) -> bool:
    return not any(gang.shortfall(filter(counts_toward_minimum, gang.members)) for gang in gang_group)


def _provisional(pod: Pod) -> bool:
    return pod.gang is not None and pod.gang.provisional


def _releasable(pod: Pod) -> bool:
    """Only while it takes room."""
    return counts_toward_minimum(pod) and not pod.finished and _provisional(pod)
