"""Wakes the owners of a Reservation, and for those that name Moorage, finds a node and keeps the status."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from moorage.events import facts
from moorage.events.base import Event
from moorage.events.decisions import ReservationStatusChanged, Step
from moorage.events.objects import ObjectDeleted, ReservationSeen
from moorage.model._reservations import Phase, Reservation, ReservationStatus
from moorage.model.pods import Pod
from moorage.model.waivers import Waiver
from moorage.scheduling._cluster.events import ClusterEvent
from moorage.scheduling._cluster.reservations import is_owner
from moorage.scheduling._handle import Handle
from moorage.scheduling._results import Placed, Unplaced

_BETWEEN_REVIEWS_MS = 1_000

_Refusals = dict[bytes, Unplaced]
"""Why the reserve pods of one review found no node, by all that the filters read of them."""


class ReservationController:
    reads = (ReservationSeen, ObjectDeleted)

    def __init__(self, handle: Handle) -> None:
        self._handle, self._progress, self._todo = handle, handle.progress, handle.progress.reservations
        self._cache = handle.ledger.reservations
        self._own = {name for name, each in self._cache.stored.items() if self._names_moorage(each)}
        for name, node in self._todo.placing.items():
            self._cache.hold(name, node)
        handle.ledger.events.subscribe(lambda _: self.review_soon(), (ClusterEvent,))

    @property
    def due_ms(self) -> int | None:
        expiry_ms, progress = self._cache.next_expiry_ms, self._progress
        timers = self._todo.review_ms, expiry_ms and progress.now_ms + expiry_ms - progress.stamp_ms
        return min(filter(None, timers), default=None)

    def on_fact(self, fact: ReservationSeen | ObjectDeleted) -> None:
        """It must see the fact before the ledger does."""
        collection, name = fact.identity()
        if collection != facts.RESERVATIONS:
            return
        before, now = self._cache.stored.get(name), fact.reservation if isinstance(fact, ReservationSeen) else None
        if not (before and now and before.version == now.version):
            self._todo.placing.pop(name, None)
        (self._own.add if now and self._names_moorage(now) else self._own.discard)(name)
        self.review_soon()
        was_open = before and now and before.status.phase == now.status.phase and before.owners == now.owners
        if now and now.status.phase == Phase.AVAILABLE and not was_open:
            self._wake_owners(now)

    def on_time(self) -> None:
        if 0 < self._cache.next_expiry_ms <= self._progress.stamp_ms:
            self.review_soon()
        self._cache.set_time(self._progress.stamp_ms)

    def review_soon(self) -> None:
        if self._own:
            self._todo.review_ms = max(self._todo.next_review_ms, 1)

    def work(self, step: Step) -> Iterator[Event | None]:
        todo, now_ms = self._todo, self._progress.now_ms
        if todo.review_ms and max(now_ms, 1) >= todo.review_ms:
            refusals: _Refusals = {}
            own = [each for name in sorted(self._own) if self._is_in_pool(each := self._cache.stored[name])]
            wanted = [(each, *self._status(each, refusals)) for each in own]
            writes = [
                ReservationStatusChanged(step, each.ref.name, each.version, status, message)
                for each, status, message in wanted
                if status != each.status
            ]
            todo.review_ms = self._progress.reissue_due(0) if writes else 0
            todo.next_review_ms = now_ms + _BETWEEN_REVIEWS_MS
            yield from (None, *writes)

    def _names_moorage(self, reservation: Reservation) -> bool:
        config = self._handle.config
        is_ours = reservation.scheduler in config.scheduler_names and Waiver.RESERVATIONS not in config.waivers
        return is_ours and not reservation.is_over

    def _is_in_pool(self, reservation: Reservation) -> bool:
        ownership, pod = self._handle.ownership, reservation.pod
        return ownership.owns_pending(pod) if pod else ownership.owns_node(reservation.status.node)

    def _wake_owners(self, reservation: Reservation) -> None:
        """An owner may wait under one signature with pods that are none, so the queueing hints would pass it over."""
        queue = self._handle.queue
        for uid in sorted(entry.uid for entry in queue):
            if not queue.is_held(uid) and is_owner(queue[uid][0], reservation):
                queue.activate_pod(uid)

    def _status(self, reservation: Reservation, refusals: _Refusals) -> tuple[ReservationStatus, str]:
        """The status that the Reservation should have, and the message that goes with it."""
        status, ledger = reservation.status, self._handle.ledger
        if reservation.has_expired(self._progress.stamp_ms):
            return replace(status, phase=Phase.FAILED.value, reason="Expired"), ""
        if reservation.pod:
            return self._placed(reservation, reservation.pod, refusals)
        if not ((node := ledger.nodes.get(status.node)) and node.exists):
            return replace(status, phase=Phase.FAILED.value, reason="Expired"), f"The node {status.node} has gone"
        if status.phase != Phase.AVAILABLE:
            return status, ""
        bound = filter(None, map(ledger.bound.get, sorted(node.pods)))
        owners = [pod for pod in bound if pod.allocation.reservation == reservation.ref]
        used = sum((Counter(pod.requests) for pod in owners), Counter[str]())
        allocated = {name: used[name] for name in sorted(status.allocatable) if used[name]}
        phase = (Phase.SUCCEEDED if reservation.allocate_once and (owners or status.owners) else Phase.AVAILABLE).value
        refs = tuple(pod.ref for pod in owners)
        return replace(status, phase=phase, allocated=allocated, owners=refs, reason=phase), ""

    def _placed(self, reservation: Reservation, pod: Pod, refusals: _Refusals) -> tuple[ReservationStatus, str]:
        name, placer = reservation.ref.name, self._handle.placer
        if name not in self._todo.placing:
            shape = msgspec.json.encode(replace(pod, ref=replace(pod.ref, uid="", name="")))
            with self._handle.quotas.enforcing(limits=False), placer.dry_run():
                verdict = refusals.get(shape) or placer.place_pod(pod)
            if not isinstance(verdict, Placed):
                refusals[shape] = verdict
                return ReservationStatus(Phase.PENDING.value, reason="Unschedulable"), verdict.condition.message
            self._todo.placing[name] = verdict.placement.node
            self._cache.hold(name, verdict.placement.node)
        available = Phase.AVAILABLE.value
        return ReservationStatus(available, self._todo.placing[name], pod.requests, reason=available), ""
