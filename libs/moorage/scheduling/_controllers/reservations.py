"""Wakes the owners of a Reservation, and for those that name Moorage, finds a node and keeps the status."""

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from moorage.events import facts
from moorage.events.base import Event
from moorage.events.decisions import ReservationStatusChanged, Step
from moorage.events.facts import PodSeen
from moorage.events.objects import ObjectDeleted, ReservationSeen
from moorage.model._reservations import Phase, Reservation, ReservationStatus
from moorage.model.pods import Pod
from moorage.model.waivers import Waiver
from moorage.scheduling._cluster.events import ClusterEvent
from moorage.scheduling._cluster.reservations import is_owner
from moorage.scheduling._handle import Handle
from moorage.scheduling._results import Placed, Unplaced

_REVIEWED_FREELY = 8
_PAUSE_MS_EACH = 4
"""Beyond so many Reservations, each review is followed by a pause of so long for each."""

_Refusals = dict[bytes, Unplaced]
"""Why the reserve pods of one review found no node, by all that the filters read of them."""


class ReservationController:
    reads = (ReservationSeen, ObjectDeleted, PodSeen)

    def __init__(self, handle: Handle) -> None:
        self._handle, self._progress, self._todo = handle, handle.progress, handle.progress.reservations
        self._cache = handle.ledger.reservations
        self._own = {name for name, each in self._cache.stored.items() if self._names_moorage(each)}
        for name, node in self._todo.placing.items():
            self._cache.hold(name, node)
        for name in self._todo.spent:
            self._cache.spend(name)
        handle.ledger.events.subscribe(lambda _: self._review_soon(), (ClusterEvent,))

    @property
    def due_ms(self) -> int | None:
        expiry_ms, progress = self._cache.next_expiry_ms, self._progress
        until_expiry = expiry_ms and progress.now_ms + expiry_ms - progress.stamp_ms
        return min(filter(None, (self._todo.review_ms, self._todo.repeat_ms, until_expiry)), default=None)

    def take_over(self, writes: Iterable[ReservationStatusChanged]) -> None:
        """Holds the room of earlier planners' writes that can still land, and goes on with the same nodes."""
        for write in writes:
            if (stored := self._cache.stored.get(write.name)) and stored.pod and stored.version == write.version:
                self._hold(write.name, write.status.node)
        for pod in list(self._handle.ledger.bound.values()) if self._cache.stored else ():
            self._note_use(pod)
        self._review_soon()

    def on_fact(self, fact: ReservationSeen | ObjectDeleted | PodSeen) -> None:
        """It must see a fact about a Reservation before the ledger does."""
        if isinstance(fact, PodSeen):
            self._note_use(fact.pod)
            return
        collection, name = fact.identity()
        if collection != facts.RESERVATIONS:
            return
        before, now = self._cache.stored.get(name), fact.reservation if isinstance(fact, ReservationSeen) else None
        if not (before and now and before.version == now.version):
            self._todo.placing.pop(name, None)
            self._todo.asked.pop(name, None)
        if not (now and now.ref.uid == self._todo.spent.get(name)):
            self._todo.spent.pop(name, None)
        (self._own.add if now and self._names_moorage(now) else self._own.discard)(name)
        self._review_soon()
        was_open = before and now and before.status.phase == now.status.phase and before.owners == now.owners
        if now and now.status.phase == Phase.AVAILABLE and not was_open:
            self._wake_owners(now)

    def on_time(self) -> None:
        if 0 < self._cache.next_expiry_ms <= self._progress.stamp_ms:
            self._review_soon()
        self._cache.set_time(self._progress.stamp_ms)

    def work(self, step: Step) -> Iterator[Event | None]:
        """It runs before any pod's attempt, so that room which is freed goes to a Reservation first."""
        todo, now_ms = self._todo, self._progress.now_ms
        repeats = 0 < todo.repeat_ms <= now_ms
        if not (repeats or 0 < todo.review_ms <= max(now_ms, 1)):
            return
        yield None
        refusals: _Refusals = {}
        own, is_behind = (
            [each for name in sorted(self._own) if self._is_in_pool(each := self._cache.stored[name])],
            False,
        )
        for each in own:
            if (status := self._status(each, refusals)) != each.status:
                is_behind, is_news = True, replace(status, message=each.status.message) != each.status
                if repeats or (is_news and each.ref.name not in todo.asked):
                    todo.asked[each.ref.name] = each.version
                    yield ReservationStatusChanged(step, each.ref.name, each.version, status)
        repeat_ms = self._progress.reissue_due(0) if repeats or not todo.repeat_ms else todo.repeat_ms
        todo.review_ms, todo.repeat_ms = 0, repeat_ms * is_behind
        todo.next_review_ms = now_ms + _PAUSE_MS_EACH * len(own) * (len(own) > _REVIEWED_FREELY)

    def _review_soon(self) -> None:
        if self._own:
            self._todo.review_ms = max(self._todo.next_review_ms, 1)

    def _hold(self, name: str, node: str) -> None:
        self._todo.placing[name] = node
        self._cache.hold(name, node)

    def _note_use(self, pod: Pod) -> None:
        used = self._cache.stored.get(ref.name) if (ref := pod.allocation.reservation) else None
        if used and used.allocate_once and (used.ref, used.status.node) == (ref, pod.node):
            self._todo.spent[used.ref.name] = used.ref.uid
            self._cache.spend(used.ref.name)

    def _names_moorage(self, reservation: Reservation) -> bool:
        config = self._handle.config
        is_ours = reservation.scheduler in config.scheduler_names and Waiver.RESERVATIONS not in config.waivers
        return is_ours and not reservation.is_over

    def _is_in_pool(self, reservation: Reservation) -> bool:
        ownership, pod = self._handle.ownership, reservation.pod
        node = reservation.status.node or reservation.wanted_node
        return ownership.owns_pending(pod) if pod and not node else ownership.owns_node(node)

    def _wake_owners(self, reservation: Reservation) -> None:
        """An owner may wait under one signature with pods that are none, so the queueing hints would pass it over."""
        queue = self._handle.queue
        for uid in sorted(entry.uid for entry in queue):
            if not queue.is_held(uid) and is_owner(queue[uid][0], reservation):
                queue.activate_pod(uid)

    def _status(self, reservation: Reservation, refusals: _Refusals) -> ReservationStatus:
        """The status that the Reservation should have."""
        status, ledger = reservation.status, self._handle.ledger
        is_spent = reservation.ref.name in self._todo.spent or (reservation.allocate_once and status.owners)
        if reservation.has_expired(self._progress.stamp_ms) and not is_spent:
            return replace(status, phase=Phase.FAILED.value, reason="Expired", message="")
        if reservation.pod:
            return self._placed(reservation, reservation.pod, refusals)
        if not ((node := ledger.nodes.get(status.node)) and node.exists):
            return replace(status, phase=Phase.FAILED.value, reason="Expired", message="Its node has gone")
        if status.phase != Phase.AVAILABLE:
            return status
        bound = filter(None, map(ledger.bound.get, sorted(node.pods)))
        owners = [pod for pod in bound if pod.allocation.reservation == reservation.ref]
        used = sum((Counter(pod.requests) for pod in owners), Counter[str]())
        allocated = {name: used[name] for name in sorted(status.allocatable) if used[name]}
        phase, refs = (Phase.SUCCEEDED if is_spent else Phase.AVAILABLE).value, tuple(pod.ref for pod in owners)
        return replace(status, phase=phase, allocated=allocated, owners=refs, reason=phase, message=reservation.problem)

    def _placed(self, reservation: Reservation, pod: Pod, refusals: _Refusals) -> ReservationStatus:
        name, placer = reservation.ref.name, self._handle.placer
        if name not in self._todo.placing:
            shape = msgspec.json.encode(replace(pod, ref=replace(pod.ref, uid="", name="")))
            with self._handle.quotas.enforcing(limits=False), placer.dry_run():
                verdict = refusals.get(shape) or placer.place_pod(pod)
            if not isinstance(verdict, Placed):
                refusals[shape] = verdict
                return ReservationStatus(Phase.PENDING.value, reason="Unschedulable", message=verdict.condition.message)
            self._hold(name, verdict.placement.node)
        available = Phase.AVAILABLE.value
        return ReservationStatus(available, self._todo.placing[name], pod.requests, reason=available)
