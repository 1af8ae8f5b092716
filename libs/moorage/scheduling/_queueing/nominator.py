"""Nominations: room that is kept for pending pods until the pods in their way have gone. The ledger counts both."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from moorage.dra.pools import Pool
from moorage.model.claims import Result
from moorage.model.placements import Placement
from moorage.model.pods import Pod
from moorage.model.values import Value
from moorage.scheduling._cluster.events import AntiAffinityRemoved
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._cluster.nominee_rules import has_rules
from moorage.scheduling._queueing.queue import SchedulingQueue


class NominatedPod(Value, frozen=True):
    uid: str
    placement: Placement
    devices: tuple[Result, ...] = ()
    """The devices that are kept for it. No claim is written until the room is free."""


class Nomination(Value, frozen=True, tag="Nomination"):
    """The room that is kept for one pod, or for as many pods of a gang as its minimum needs."""

    seats: tuple[NominatedPod, ...]
    """The nominated pods."""
    awaited: tuple[str, ...]
    """The uids of the pods in the way, and of those that have gone but whose claims still hold devices."""
    evicts: bool
    """Whether the pods in the way are being evicted. Otherwise they are left to end by themselves."""
    resend_ms: int = 0
    """When to ask again for the evictions that have not begun."""
    evicted: tuple[str, ...] = ()
    """Those of `awaited` that were evicted for this job. It only counts on the others going."""
    starts_ms: int | None = None
    """For a job that waits for pods to end: the last of their declared ends, since the epoch. None if one has none."""
    displaced: tuple[str, ...] = ()
    """The uids of the pods from which this reservation, or one that it has replaced, was taken."""
    due_ms: dict[str, int] = {}
    """For each of `evicted`, the earliest time at which it can count as overdue."""
    moves: bool = False
    """Whether the evicted pods are being moved, with room kept for their replacements."""


class Lifted(NamedTuple):
    """A nomination that is out of the ledger for the length of an attempt."""

    nomination: Nomination
    pools: list[Pool]
    """The DRA pools in which it had devices."""


class Nominator:
    def __init__(self, ledger: Ledger, queue: SchedulingQueue) -> None:
        self.doomed: Counter[str] = Counter()
        """The uids of the pods that are being evicted."""
        self.starving: Nomination | None = None
        """The one nomination that does not evict: the reservation of a job that has waited long."""
        self._ledger, self._queue = ledger, queue
        self._by_pod: dict[str, Nomination] = {}

    def __iter__(self) -> Iterator[Nomination]:
        return (each for uid, each in sorted(self._by_pod.items()) if each.seats[0].uid == uid)

    def __bool__(self) -> bool:
        return bool(self._by_pod)

    @property
    def uids(self) -> Iterable[str]:
        """Of the nominated pods, in no particular order."""
        return self._by_pod.keys()

    def of(self, uid: str) -> Nomination | None:
        return self._by_pod.get(uid)

    def put(self, nomination: Nomination) -> None:
        for nominated in nomination.seats:
            self._by_pod[nominated.uid] = nomination
            self._ledger.set_pod(nominated.uid, self._info(nominated))
            self._ledger.claims.promise(nominated.uid, nominated.devices)
            self._ledger.nominee_rules.add(self._queue[nominated.uid][0])
        if nomination.evicts:
            self.doomed.update(nomination.awaited)
            self._note_victims(nomination)
        else:
            self.starving = nomination

    def withdraw(self, uid: str) -> None:
        """Ends the nomination that the pod is in, if any, and activates all its pods."""
        if nomination := self.of(uid):
            self.report_ended(Lifted(nomination, self.lift(nomination)))
            for nominated in nomination.seats:
                self._queue.activate_pod(nominated.uid)

    def lift(self, nomination: Nomination) -> list[Pool]:
        """Takes it out of the ledger without an event, since it may be put back. Returns its devices' pools."""
        pools = []
        for nominated in nomination.seats:
            del self._by_pod[nominated.uid]
            self._ledger.set_pod(nominated.uid, None)
            self._ledger.nominee_rules.discard(nominated.uid)
            pools += self._ledger.claims.promise(nominated.uid, ())
        if nomination.evicts:
            self.doomed.subtract(nomination.awaited)
            for uid in {uid for uid in nomination.awaited if self.doomed[uid] <= 0}:
                del self.doomed[uid]
            self._note_victims(nomination)
        else:
            self.starving = None
        return pools

    def lift_all(self, pods: Iterable[Pod]) -> list[Lifted]:
        """Lifts the nominations of a job's pods before its attempt. `settle` must follow the attempt."""
        found = (self.of(pod.ref.uid) for pod in pods) if self else ()
        return [Lifted(each, self.lift(each)) for each in found if each]

    def settle(self, lifted: Iterable[Lifted]) -> None:
        """Offers the room of the lifted nominations to other pods, unless they are back as they were."""
        for each in lifted:
            now = self.of(each.nomination.seats[0].uid)
            if not (now and now.seats == each.nomination.seats):
                self.report_ended(each)

    def report_ended(self, lifted: Lifted) -> None:
        for nominated in lifted.nomination.seats:
            self._ledger.report_removed(self._info(nominated))
        self._ledger.report_freed(lifted.pools)
        if any(has_rules(self._queue[each.uid][0]) for each in lifted.nomination.seats):
            self._ledger.events.publish(AntiAffinityRemoved(None))  # it may have kept pods off any node

    def _note_victims(self, nomination: Nomination) -> None:
        for uid in nomination.awaited:
            self._ledger.note_changed(uid)

    def _info(self, nominated: NominatedPod) -> PodInfo:
        pod, placement = self._queue[nominated.uid][0], nominated.placement
        return PodInfo.of(pod, placement.node, placement.allocation, placement.volumes).as_nominated()
