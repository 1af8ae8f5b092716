"""The ledger's Reservations: which of them hold room on each node, and which a pod owns."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from moorage.model._reservations import KIND, Phase, Reservation
from moorage.model.placements import ReservationRef
from moorage.model.pods import Pod
from moorage.model.quantities import PODS
from moorage.scheduling._cluster.nodes import NodeInfo

_IGNORES = "scheduling.koordinator.sh/reservation-ignored"


def ignores_reservations(pod: Pod) -> bool:
    """Whether the pod asks to treat reserved room as free, and to be nobody's owner."""
    return pod.labels.get(_IGNORES) == "true" and pod.controller_kind != KIND


class Owned(NamedTuple):
    """The available Reservations whose owners match a pod."""

    on_node: dict[str, list[Reservation]]
    orders: list[int]
    """Their distinct orders above zero, lowest first."""
    digest: str
    """Equal for pods that own the same. Empty if there are none."""


_NONE = Owned({}, [], "")


def left_of(reservation: Reservation, node: NodeInfo) -> Counter[str]:
    """What the Reservation still holds. Its first owner takes its place among the node's pods."""
    left = Counter({PODS: 1} | reservation.status.allocatable)
    for info in node.pods.values():
        if info.allocation.reservation == reservation.ref:
            left.subtract(info.requests | {PODS: 1})
    return +left


def coverage(pod: Pod, reservation: Reservation, node: NodeInfo) -> Fraction:
    """The least share that the Reservation has left of what the pod requests, among the resources that it reserves."""
    left, reserved = left_of(reservation, node), reservation.status.allocatable
    shares = (Fraction(min(left[name], n), n) for name, n in pod.requests.items() if n and name in reserved)
    return min(shares, default=Fraction())


class _OwnerIndex:
    """What pods own, cached by all that the owners read of a pod. It lasts until a Reservation changes."""

    def __init__(self, available: list[Reservation]) -> None:
        self._available, owners = available, [owner for each in available for owner in each.owners]
        self._labels = sorted({requirement.key for owner in owners for requirement in owner.selector})
        self._named = {each for owner in owners for each in (owner.name, owner.uid) if each}
        self._cache: LRUCache[Hashable, Owned] = LRUCache(256)

    def owned_by(self, pod: Pod) -> Owned:
        is_named = pod.ref.name in self._named or pod.ref.uid in self._named
        controller = pod.controller, pod.controller_kind, pod.controller_name
        key = pod.ref if is_named else pod.ref.namespace, controller, *map(pod.labels.get, self._labels)
        if (found := self._cache.get(key)) is None:
            owned, on_node = [each for each in self._available if is_owner(pod, each)], dict[str, list[Reservation]]()
            for each in owned:
                on_node.setdefault(each.status.node, []).append(each)
            named = msgspec.json.encode([(each.ref, each.order) for each in owned])
            digest = hashlib.blake2b(named, digest_size=8).hexdigest() if owned else ""
            self._cache[key] = found = Owned(on_node, sorted({each.order for each in owned} - {0}), digest)
        return found


class ReservationCache:
    """What a Reservation has left is not kept here. It follows from the pods on its node, so trials need no undo."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        """`changed` is called with each node whose holds have changed."""
        self.stored: dict[str, Reservation] = {}
        self.on_node: dict[str, dict[str, Reservation]] = {}
        """By node and name, those that hold room: placed, not over, and not expired."""
        self.next_expiry_ms = 0
        """When the first of those that are not over will expire. Zero for never."""
        self._holding: dict[str, Reservation] = {}
        self._placing: dict[str, str] = {}
        self._stamp_ms = self._last_expiry_ms = 0
        self._spent: set[ReservationRef] = set()
        self._index: _OwnerIndex | None = None
        self._changed = changed

    def record(self, name: str, reservation: Reservation | None) -> None:
        """Takes in a fact. A new version ends the hold of a write in flight, which has then landed or never will."""
        before = self.stored.pop(name, None)
        self.stored |= {name: reservation} if reservation else {}
        if not (before and reservation and before.version == reservation.version):
            self._placing.pop(name, None)
        if before and not (reservation and reservation.ref == before.ref):
            self._spent.discard(before.ref)
        self._refresh(name)
        if before and before.expires_ms == self.next_expiry_ms != (reservation and _expiry_ms(reservation)):
            self._find_expiries()
        elif reservation and (expiry_ms := _expiry_ms(reservation)):
            self._note_expiry(expiry_ms)

    def hold(self, name: str, node: str) -> None:
        """Holds a pending Reservation's room on a node, until a fact shows what became of the write that says so."""
        self._placing[name] = node
        self._refresh(name)

    def set_time(self, stamp_ms: int) -> None:
        """Lets Reservations expire. The holds follow from the facts and this time alone, even if it goes back."""
        self._stamp_ms = stamp_ms
        if 0 < self.next_expiry_ms <= stamp_ms or stamp_ms < self._last_expiry_ms:
            self._find_expiries()
            for name in sorted(self.stored):
                self._refresh(name)

    def spend(self, name: str) -> None:
        """Ends the hold of a Reservation that serves one owner, since that has been bound. Its status may lag."""
        self._spent.add(self.stored[name].ref)
        self._refresh(name)

    def owned_by(self, pod: Pod) -> Owned:
        if not self._holding or pod.controller_kind == KIND or ignores_reservations(pod):
            return _NONE
        if self._index is None:
            self._index = _OwnerIndex([each for _, each in sorted(self._holding.items()) if _is_available(each)])
        return self._index.owned_by(pod)

    def holds_on(self, node: NodeInfo) -> list[tuple[Reservation, Counter[str]]]:
        """The node's Reservations by name, each with what it has left."""
        return [(each, left_of(each, node)) for _, each in sorted(self.on_node.get(node.name, {}).items())]

    def held_on(self, node: NodeInfo) -> Counter[str]:
        return sum((left for _, left in self.holds_on(node)), Counter[str]())

    def _refresh(self, name: str) -> None:
        before, now = self._holding.pop(name, None), self.stored.get(name)
        if now and name in self._placing:
            now = now.waiting_on(self._placing[name])
        if now and (not now.status.node or now.is_over or now.ref in self._spent or now.has_expired(self._stamp_ms)):
            now = None
        self._holding |= {name: now} if now else {}
        if before != now:
            self._index = None
            if before:
                del self.on_node[before.status.node][name]
                if not self.on_node[before.status.node]:
                    del self.on_node[before.status.node]
            if now:
                self.on_node.setdefault(now.status.node, {})[name] = now
            for node in sorted({each.status.node for each in (before, now) if each}):
                self._changed(node)

    def _find_expiries(self) -> None:
        self.next_expiry_ms = self._last_expiry_ms = 0
        for expiry_ms in filter(None, map(_expiry_ms, self.stored.values())):
            self._note_expiry(expiry_ms)

    def _note_expiry(self, expiry_ms: int) -> None:
        if expiry_ms > self._stamp_ms:
            self.next_expiry_ms = min(self.next_expiry_ms or expiry_ms, expiry_ms)
        else:
            self._last_expiry_ms = max(self._last_expiry_ms, expiry_ms)


def is_owner(pod: Pod, reservation: Reservation) -> bool:
    return any(owner.matches(pod) for owner in reservation.owners)


def _is_available(reservation: Reservation) -> bool:
    return reservation.status.phase == Phase.AVAILABLE and not (reservation.allocate_once and reservation.status.owners)


def _expiry_ms(reservation: Reservation) -> int:
    return 0 if reservation.is_over else reservation.expires_ms
