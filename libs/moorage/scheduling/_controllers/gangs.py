"""Looks after gangs between attempts: finishes or releases one that is partly bound, and keeps PodGroups current.

The pods that start a gang are bound as provisional, and confirmed once it is seen whole. Only a gang whose bound pods
are all provisional is ever released, so Kubernetes itself records which gangs are safe.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace
from sortedcontainers import SortedSet

from moorage.events.base import Event
from moorage.events.decisions import EvictionRequested, GroupRefused, GroupStatusChanged, MemberConfirmed, Step
from moorage.events.facts import GroupDeleted, GroupSeen, PodDeleted, PodSeen
from moorage.events.objects import ObjectDeleted, OwnerSeen
from moorage.model.gangs import SCHEDULED, GroupApi, GroupStatus, MatchPolicy, PodGroup
from moorage.model.placements import Condition
from moorage.model.pods import Pod, PodRef
from moorage.scheduling._cluster.events import ClusterEvent, GangChanged, NodePoolChanged
from moorage.scheduling._cluster.eviction_limiter import EvictionLimiter
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._controllers.enqueue import Enqueuer
from moorage.scheduling._gangs.index import Gang, GangIndex, is_satisfied
from moorage.scheduling._gangs.members import Members
from moorage.scheduling._gangs.status import status_of
from moorage.scheduling._limits import LONGEST_RETRY_MS, RETRY_MS
from moorage.scheduling._queueing.assumed import AssumedPods
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._results import gang_topic
from moorage.scheduling._subscriptions import Subscriptions
from moorage.scheduling._timers import Timers, backoff
from moorage.scheduling.state import Confirmation, Countdown, Pause, Progress


@dataclass
class _Worklist:
    """Which of a gang's unbound pods a review has to look at. It is a cache: without one, the review looks at all."""

    changed: set[str]
    """Those that have changed since the last review."""
    urgent: bool = False
    """What the last review told the others."""
    kept: set[str] = field(default_factory=set)
    """Those that had room and no write in flight at the last review."""
    held: list[str] = field(default_factory=list)
    """Some that had a write in flight not long ago."""


class GangController:
    reads = (PodSeen, PodDeleted, GroupSeen, GroupDeleted, OwnerSeen, ObjectDeleted)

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
        self.confirmations = gangs.confirmations
        self.pauses: Timers[Pause] = Timers()
        self.unreviewed: SortedSet[str] = SortedSet()
        """The gangs that have changed since the last step."""
        self._progress, self._config, self._events = progress, progress.started.config, events
        self._ownership, self._gangs, self._queue = ownership, gangs, queue
        self._assumed, self._limiter = assumed, limiter
        self.enqueuer: Enqueuer | None = None
        self._worklists: dict[str, _Worklist] = {}
        events.subscribe(lambda _: self.review_all(), (NodePoolChanged,))

    def on_fact(self, fact: Event) -> None:
        for gang in self._gangs.record(fact):
            self.unreviewed.add(gang)
        if isinstance(fact, PodSeen) and fact.pod.gang:
            self._note_change(fact.pod)
            if fact.pod.condition and self._ownership.owns_pending(fact.pod):
                self._look_at_status_soon(fact.pod.gang_name)

    def review_all(self) -> None:
        self.unreviewed.update(self._gangs.names())

    def is_starting(self, pod: Pod) -> bool:
        """Whether the pod is in a gang that has never been whole."""
        return self._is_starting(self._coupled_with(pod.gang_name) if pod.gang else [])

    def is_under_way(self, pod: Pod) -> bool:
        """Whether the pod's siblings have places and need it. It then keeps its room if its Binding fails."""
        gangs = self._coupled_with(pod.gang_name) if pod.gang else []
        self._note_change(pod)
        return self._is_starting(gangs) and (self._any_bound(gangs) or self._any_held(gangs, but=pod.ref.uid))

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

    def _look_at_status_soon(self, gang: str) -> None:
        if not self.pauses.get(gang) and any((api, gang) in self._gangs.groups for api in GroupApi):
            self.pauses.put(Pause(gang, self._progress.now_ms + RETRY_MS, GroupStatus()))

    def _coupled_with(self, name: str) -> list[Gang]:
        return list(map(self._gangs.under_match_policy, self._gangs.coupled_with(name)))

    def _is_starting(self, gangs: list[Gang]) -> bool:
        if is_satisfied(gangs) or any(self.confirmations.get(gang.name) for gang in gangs):
            return False
        # Under only-waiting, each batch starts as the first did.
        started = [gang for gang in gangs if self._gangs.members(gang.name).confirmed]
        batches = all(gang.match_policy is MatchPolicy.ONLY_WAITING for gang in started)
        return not started or (batches and any(self._gangs.members(gang.name).unbound for gang in gangs))

    def _is_ours(self, members: Members) -> bool:
        """One planner looks after a gang: that of its first pending pod, or else of its first pod's node."""
        if pending := next(filter(self._ownership.is_pending, members.unbound.values()), None):
            return self._ownership.owns_pending(pending)
        return self._ownership.owns_node(members[0].node if members else "")

    def _any_bound(self, gangs: list[Gang]) -> bool:
        return any(self._gangs.members(gang.name).bound for gang in gangs)

    def _any_held(self, gangs: list[Gang], but: str = "") -> bool:
        """Whether a member has a write in flight. It looks at all members only once those found last time have none."""
        is_held = self._queue.is_held
        worklists = {gang.name: self._worklist(gang.name) for gang in gangs if self._gangs.members(gang.name).unbound}
        for held in (each.held for each in worklists.values()):
            while held and (held[-1] == but or not is_held(held[-1])):
                held.pop()
            if held and self._queue[held[-1]][0].gang_name in worklists:
                return True
        for name, worklist in worklists.items():
            worklist.held = [uid for uid in self._gangs.members(name).unbound if uid != but and is_held(uid)]
        return any(each.held for each in worklists.values())

    def _worklist(self, gang: str) -> _Worklist:
        if gang not in self._worklists:
            self._worklists[gang] = _Worklist(set(self._gangs.members(gang).unbound))
        return self._worklists[gang]

    def _note_change(self, pod: Pod) -> None:
        if worklist := self._worklists.get(pod.gang_name):
            worklist.changed.add(pod.ref.uid)

    def _review(self, name: str) -> None:
        """Starts or ends the timers of a gang group that has changed, and updates its queued pods."""
        gangs, now_ms = self._coupled_with(name), self._progress.now_ms
        starting = self._is_starting(gangs)
        never_whole = starting and not any(self._gangs.members(gang.name).confirmed for gang in gangs)
        for gang in [gang.name for gang in gangs] or [name]:
            members, countdown = self._gangs.members(gang), self.countdowns.get(gang)
            has_provisional = bool(members.releasable) and self._is_ours(members)
            releasing = bool(countdown and countdown.releasing)
            if not (has_provisional and (never_whole or releasing)):
                self.countdowns.end(gang)
            elif not countdown:
                timeout_ms = max(each.timeout_ms for each in gangs) or self._config.gang_timeout_ms
                self.countdowns.put(Countdown(gang, now_ms + timeout_ms))
            if not has_provisional:
                self.confirmations.end(gang)
            elif gangs and not (starting or releasing or self.confirmations.get(gang)):
                self.confirmations.put(Confirmation(gang, now_ms))
            if members.unbound:
                self._review_queued(gang, gangs if starting else [])
            else:
                self._worklists.pop(gang, None)

    def _review_queued(self, gang: str, starting: list[Gang]) -> None:
        """Makes the pods of a partly bound gang urgent, and frees the room kept for those that no sibling needs."""
        worklist, unbound = self._worklist(gang), self._gangs.members(gang).unbound
        partly_bound = self._any_bound(starting)
        changed = worklist.changed if worklist.urgent == partly_bound else unbound
        for pod, entry in filter(None, (self._queue.get(uid) for uid in sorted(changed) if uid in unbound)):
            if entry.urgent != partly_bound:
                self._queue.put(pod, replace(entry, urgent=partly_bound))
            if not (self._queue.is_held(entry.uid) or self._assumed.is_unplaced(entry.uid)):
                worklist.kept.add(entry.uid)
        worklist.changed, worklist.urgent = set(), partly_bound
        if worklist.kept and not (partly_bound or self._any_held(starting)):
            for uid in sorted(worklist.kept):
                if uid in unbound and self._queue.get(uid) and not self._queue.is_held(uid):
                    self._assumed.forget(uid)
            worklist.kept.clear()

    def _confirm(self, step: Step, due: Confirmation) -> Iterator[Event]:
        self.confirmations.put(Confirmation(due.key, self._progress.reissue_due(due.repeats), due.repeats + 1))
        for pod in self._gangs.members(due.key).releasable.values():
            yield MemberConfirmed(step, pod.ref, pod.node)

    def _release(self, step: Step, countdown: Countdown) -> Iterator[Event]:
        """Evicts the provisional pods of a gang whose timeout has run out."""
        if not countdown.releasing and (gangs := self._coupled_with(countdown.key)):
            if is_satisfied(gangs):
                self.countdowns.end(countdown.key)
                return
            if self._any_held(gangs):  # that may yet complete it
                self.countdowns.put(replace(countdown, due_ms=self._progress.now_ms + RETRY_MS))
                return
        if self._limiter.why_not_evict:
            self.countdowns.put(replace(countdown, due_ms=self._progress.reissue_due(0)))
            return
        self.countdowns.put(Countdown(countdown.key, self._progress.reissue_due(0), releasing=True))
        members = list(self._gangs.members(countdown.key).releasable.values())
        self._limiter.count_evictions(0 if countdown.releasing else len(members))
        for pod in members:
            message = f"The gang {countdown.key} did not reach its minimum within its timeout"
            yield EvictionRequested(step, pod.ref, pod.node, message)

    def _update_status(self, step: Step, gang: str, after: Pause | None) -> Iterator[Event]:
        """Writes to one PodGroup are spaced out, ever more widely while they fail or another controller undoes them."""
        groups = list(filter(None, (self._gangs.groups.get((api, gang)) for api in GroupApi)))
        told = self._progress.told_groups
        if not (groups and any(self._gangs.members(gang).bound.total() < max(e.min_members, 1) for e in groups)):
            told.pop(gang, None)
        for group in groups:
            members, for_good = self._gangs.members(gang), self._gangs.is_satisfied_for_good(gang)
            is_admitted = not self.enqueuer or group.api is not GroupApi.VOLCANO or self.enqueuer.is_admitted(group)
            of_owner = self._gangs.owners_schedulers(group)
            status = status_of(
                group,
                members,
                self._config,
                satisfied_for_good=for_good,
                admitted=is_admitted,
                owners_schedulers=of_owner,
            )
            pool = self.enqueuer.pool_of(group) if self.enqueuer and not members else None
            if not (pool == self._config.pool if pool else self._is_ours(members)):
                continue
            if status and status != group.status:
                repeats = after.repeats + 1 if after and after.status == status else 0
                due_ms = self._progress.now_ms + backoff(RETRY_MS, LONGEST_RETRY_MS, repeats)
                self.pauses.put(Pause(gang, due_ms, status, repeats))
                told.pop(gang, None)  # the write clears the group's conditions
                named = group.api, group.namespace, group.name, group.version
                yield GroupStatusChanged(step, *named, status, group.api_version)
            elif (why := self._why_waiting(group, is_unadmitted=bool(status and not is_admitted))) and why != told.get(
                gang
            ):
                told[gang] = why
                self.pauses.put(Pause(gang, self._progress.now_ms + RETRY_MS, GroupStatus()))
                yield GroupRefused(
                    step,
                    group.api,
                    PodRef(group.uid, group.namespace, group.name),
                    group.version,
                    why,
                    group.api_version,
                )

    def _why_waiting(self, group: PodGroup, *, is_unadmitted: bool) -> Condition | None:
        """Why a group has not started, in the words of its first refused pod."""
        members = self._gangs.members(group.gang)
        if members.bound.total() >= max(group.min_members, 1) or group.status.phase == SCHEDULED:
            return None
        if is_unadmitted and self.enqueuer:
            return self.enqueuer.why_pending(group)
        entries = (queued[1] for uid in sorted(members.unbound) if (queued := self._queue.get(uid)))
        return next((each.refusal for each in entries if each.refusal), None)
