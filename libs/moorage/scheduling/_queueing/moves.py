"""Moves: the room that is kept for the replacement of each moved pod, and which pods have lately replaced one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from msgspec.structs import replace

from moorage.model.claims import Result
from moorage.model.placements import Placement
from moorage.model.pods import Pod, PodRef
from moorage.model.quantities import Resources
from moorage.model.values import Value
from moorage.scheduling._cluster.events import AntiAffinityRemoved
from moorage.scheduling._cluster.ledger import Kept, Ledger
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._cluster.nominee_rules import has_rules
from moorage.scheduling._timers import Timers
from moorage.scheduling.state import Progress

KEPT_MS = 60_000
"""How long after a moved pod has gone its new place is kept."""
SETTLED_MS = 600_000
"""How long its replacement cannot be moved in turn."""


class Move(Value, frozen=True, tag="Move"):
    """It passes through up to four stages: the pod leaves, room is kept, none is kept, and it has been replaced."""

    key: str
    """The uid of the moved pod."""
    due_ms: int
    """When its stage ends."""
    source: str
    """The node that the pod is leaving. Empty once it has gone."""
    stand_in: Pod
    placement: Placement | None
    devices: tuple[Result, ...] = ()
    amounts: Resources = {}
    """What the pod counted in its queue."""
    successor: str = ""
    """The uid of the pod that has replaced it."""
    in_flight: ClassVar[bool] = False


class Moves:
    def __init__(self, progress: Progress, ledger: Ledger) -> None:
        self.timers: Timers[Move] = Timers()
        self._progress, self._ledger = progress, ledger
        self._open: dict[str, dict[str, Move]] = {}
        """By controller, and then by key, the moves that have no successor yet."""
        self._successors: dict[str, int] = {}

    def begin(
        self, pod: Pod, placement: Placement, devices: tuple[Result, ...], amounts: Resources, due_ms: int
    ) -> None:
        """Keeps room for a copy of a bound pod. `due_ms` is when to give up on the pod's leaving."""
        uid, source = pod.ref.uid, self._ledger.pods[pod.ref.uid].node
        stand_in = replace(pod, ref=PodRef(f"next {uid}", pod.ref.namespace, pod.ref.name), claims=(), extended=())
        self.put(Move(uid, due_ms, source, stand_in, placement, devices, amounts))

    def put(self, move: Move) -> None:
        self._remove(move.key)
        self.timers.put(move)
        if move.successor:
            self._successors[move.successor] = move.due_ms
        else:
            self._open.setdefault(move.stand_in.controller, {})[move.key] = move
            self._hold(move)

    def destination(self, uid: str) -> str:
        """Where room is kept for the replacement of the pod with this uid, if it is being moved."""
        move = self.timers.get(uid)
        return move.placement.node if move and move.placement else ""

    def settles_at(self, uid: str) -> int | None:
        """When a pod that has replaced a moved one can be moved in turn. None for any other pod."""
        return self._successors.get(uid)

    def awaiting(self, pod: Pod) -> list[Move]:
        """The moves that a pending pod may complete: those of its controller's pods of its size, or with its name."""
        moves = [
            each
            for each in (self._open.get(pod.controller, {}).values() if self._open else ())
            if each.stand_in.ref.name == pod.ref.name
            or (each.stand_in.requests == pod.requests and (pod.claims or pod.extended or not each.devices))
        ]
        return sorted(
            moves, key=lambda m: (m.stand_in.ref.name != pod.ref.name, not m.placement, bool(m.source), m.key)
        )

    @contextmanager
    def lifted(self, move: Move) -> Iterator[None]:
        """Takes the kept room out of the ledger for a while."""
        self._release(move)
        try:
            yield
        finally:
            self._hold(move)

    def complete(self, move: Move, successor: Pod) -> None:
        self._give_up_room(move, successor.ref.uid)

    def on_gone(self, uid: str) -> None:
        """Notes that a pod holds no room any more, which may be a moved one."""
        if (move := self.timers.get(uid)) and move.source and move.placement:
            self.put(replace(move, source="", due_ms=self._progress.now_ms + KEPT_MS))

    def work(self) -> Iterator[None]:
        while move := self.timers.next_due(self._progress.now_ms):
            if move.placement:
                self._give_up_room(move, "")
            else:
                self._remove(move.key)
            yield None

    def _give_up_room(self, move: Move, successor: str) -> None:
        info, pools = (
            self._ledger.pods.get(move.stand_in.ref.uid),
            self._ledger.claims.promise(move.stand_in.ref.uid, ()),
        )
        self.put(replace(move, due_ms=self._progress.now_ms + SETTLED_MS, placement=None, successor=successor))
        if info:
            self._ledger.report_removed(info)
            self._ledger.report_freed(pools)
            if has_rules(move.stand_in):
                self._ledger.events.publish(AntiAffinityRemoved(None))

    def _remove(self, key: str) -> None:
        if move := self.timers.end(key):
            self._release(move)
            self._successors.pop(move.successor, None)
            if self._open.get(controller := move.stand_in.controller, {}).pop(key, None) and not self._open[controller]:
                del self._open[controller]

    def _hold(self, move: Move) -> None:
        if placement := move.placement:
            ledger, pod = self._ledger, move.stand_in
            ledger.kept[pod.ref.uid] = Kept(pod, move.amounts)
            ledger.set_pod(pod.ref.uid, PodInfo.of(pod, placement.node, placement.allocation).as_nominated())
            ledger.claims.promise(pod.ref.uid, move.devices)
            ledger.nominee_rules.add(pod)

    def _release(self, move: Move) -> None:
        if self._ledger.kept.pop(uid := move.stand_in.ref.uid, None):
            self._ledger.set_pod(uid, None)
            self._ledger.claims.promise(uid, ())
            self._ledger.nominee_rules.discard(uid)
