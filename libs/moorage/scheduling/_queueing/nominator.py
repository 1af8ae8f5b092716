"""Room that is kept for pods while the pods in their way are still there. Both count in the ledger meanwhile."""

from collections import Counter
from collections.abc import Iterator

from moorage.dra.pools import Pool
from moorage.model.claims import Result
from moorage.model.placements import Placement
from moorage.model.values import Value
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._queueing.queue import SchedulingQueue


class NominatedPod(Value, frozen=True):
    uid: str
    placement: Placement
    devices: tuple[Result, ...] = ()


class Nomination(Value, frozen=True, tag="Nomination"):
    """For one pod, or for as many of a gang as it needs."""

    seats: tuple[NominatedPod, ...]
    awaited: tuple[str, ...]
    """The uids of the pods in the way, and of those that have gone but whose claims still hold devices."""
    evicts: bool
    """Otherwise the pods in the way are left to end by themselves."""
    resend_ms: int = 0
    """When to ask again for the evictions that have not begun."""


class Nominator:
    def __init__(self, ledger: Ledger, queue: SchedulingQueue) -> None:
        self.doomed: Counter[str] = Counter()
        """The uids of the pods that are being evicted."""
        self.starving: Nomination | None = None
        """The one that does not evict."""
        self._ledger, self._queue = ledger, queue
        self._by_pod: dict[str, Nomination] = {}

    def __iter__(self) -> Iterator[Nomination]:
        return (each for uid, each in sorted(self._by_pod.items()) if each.seats[0].uid == uid)

    def __bool__(self) -> bool:
        return bool(self._by_pod)

    def of(self, uid: str) -> Nomination | None:
        return self._by_pod.get(uid)

    def put(self, nomination: Nomination) -> None:
        for seat in nomination.seats:
            self._by_pod[seat.uid] = nomination
            pod, placed = self._queue[seat.uid][0], seat.placement
            tenant = PodInfo.of(pod, placed.node, placed.allocation, placed.volumes)
            self._ledger.set_pod(seat.uid, tenant.as_nominated())
            self._ledger.claims.promise(seat.uid, seat.devices)
        if nomination.evicts:
            self.doomed.update(nomination.awaited)
        else:
            self.starving = nomination

    def lift(self, nomination: Nomination) -> list[Pool]:
        """Wakes nobody, since it may be put back as it was. Returns the pools that it had devices in."""
        pools = []
        for seat in nomination.seats:
            del self._by_pod[seat.uid]
            self._ledger.set_pod(seat.uid, None)
            pools += self._ledger.claims.promise(seat.uid, ())
        if nomination.evicts:
            self.doomed -= Counter(nomination.awaited)
        else:
            self.starving = None
        return pools
