"""The ledger's Reservations: which of them hold room on each node, and which a pod owns."""

from collections.abc import Callable

from moorage.model._reservations import KIND, Phase, Reservation
from moorage.model.pods import Pod

_IGNORES = "scheduling.koordinator.sh/reservation-ignored"


def ignores_reservations(pod: Pod) -> bool:
    """Whether the pod asks to treat reserved room as free, and to be nobody's owner."""
    return pod.labels.get(_IGNORES) == "true"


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
        self._last_owner: tuple[Pod, tuple[Reservation, ...]] | None = None
        self._changed = changed

    def record(self, name: str, reservation: Reservation | None) -> None:
        """Takes in a fact. A new version ends the hold of a write in flight, which has then landed or never will."""
        before = self.stored.pop(name, None)
        self.stored |= {name: reservation} if reservation else {}
        if not (before and reservation and before.version == reservation.version):
            self._placing.pop(name, None)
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

    def owned_by(self, pod: Pod) -> tuple[Reservation, ...]:
        """The available Reservations whose owners match the pod, the preferred first."""
        if not self._holding or pod.controller_kind == KIND or ignores_reservations(pod):
            return ()
        if not (self._last_owner and self._last_owner[0] is pod):
            owned = (each for each in self._holding.values() if _is_available(each) and is_owner(pod, each))
            self._last_owner = pod, tuple(sorted(owned, key=lambda each: (not each.order, each.order, each.ref.name)))
        return self._last_owner[1]

    def _refresh(self, name: str) -> None:
        before, now = self._holding.pop(name, None), self.stored.get(name)
        if now and name in self._placing:
            now = now.waiting_on(self._placing[name])
        if now and (not now.status.node or now.is_over or now.has_expired(self._stamp_ms)):
            now = None
        self._holding |= {name: now} if now else {}
        if before != now:
            self._last_owner = None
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
