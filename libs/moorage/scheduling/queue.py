"""The pods that wait for a decision, and whose turn it is.

A pod that found no room is parked with the others of its shape. When a node changes, one pod of each shape
is tried against that node, and only a shape that fits is woken; it sleeps again at its first refusal.
"""

import hashlib
from collections.abc import Iterator
from enum import StrEnum

import msgspec
from sortedcontainers import SortedList

from moorage.model.placements import Condition
from moorage.model.pods import Pod
from moorage.model.values import Value

_Order = tuple[bool, int, str, int, str, str]


class Stage(StrEnum):
    READY = "ready"
    PARKED = "parked"
    """Until a node that fits appears, or its time comes to have its reason brought up to date."""
    RESTING = "resting"
    """Until its time comes."""
    HELD = "held"
    """A write is in flight. The pod keeps its place in case that fails."""


class Entry(Value, frozen=True, tag=True):
    uid: str
    arrival: int
    stage: Stage = Stage.READY
    due_ms: int = 0
    failures: int = 0
    refusals: int = 0
    refusal: Condition | None = None
    """The last one that went into the log."""
    shape: str = ""
    """While it is parked."""
    awaits: tuple[str, ...] = ()
    """The topics on which news makes it ready."""
    patient_until_ms: int = 0
    """Until then it is not told of what usually passes."""
    urgent: bool = False
    """Its gang is partly bound, so it goes before all others."""
    short_since_ms: int | None = None
    """When it first found no room."""
    resume_at: int = 0
    """How many nodes the last search for victims got through before its budget ran out."""
    learnt: bool = False
    """The strategy LeastFragmented has counted it."""
    latest_ms: int = 0
    """In a rush its time is put off until then, if all that is due is to bring its reason up to date."""

    def at(self, stage: Stage, due_ms: int = 0) -> "Entry":
        return msgspec.structs.replace(self, stage=stage, due_ms=due_ms, shape="", awaits=(), latest_ms=0)


def shape_of(pod: Pod, devices: bytes) -> str:
    """Equal for pods that fit exactly the same nodes. `devices` is the shape of what its claims ask."""
    read = (
        pod.requests,
        pod.constraints,
        pod.numa,
        pod.host_ports,
        pod.ref.namespace,
        pod.labels,
        pod.terms,
        pod.volumes,
        pod.disks,
        pod.gang_name,
        devices,
    )
    return hashlib.blake2b(msgspec.json.encode(read, order="deterministic"), digest_size=12).hexdigest()


class Queue:
    def __init__(self) -> None:
        self.awake: set[str] = set()
        self._entries: dict[str, tuple[Pod, Entry]] = {}
        self._ready: SortedList[_Order] = SortedList()
        self._parked: dict[str, SortedList[_Order]] = {}
        self._heads: dict[str, Pod] = {}
        """The first pod of each parked shape."""
        self._minding: dict[str, Pod] = {}
        """Those of them that mind their neighbours."""
        self._awaiting: dict[str, set[str]] = {}
        self._timers: SortedList[tuple[int, str]] = SortedList()

    def __iter__(self) -> Iterator[Entry]:
        return (self._entries[uid][1] for uid in sorted(self._entries))

    def __getitem__(self, uid: str) -> tuple[Pod, Entry]:
        return self._entries[uid]

    def get(self, uid: str) -> tuple[Pod, Entry] | None:
        return self._entries.get(uid)

    @property
    def has_parked(self) -> bool:
        return bool(self._parked)

    @property
    def due_ms(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def put(self, pod: Pod, entry: Entry) -> None:
        was_awake = entry.stage is Stage.PARKED and entry.shape in self.awake
        self.remove(entry.uid)
        self._entries[entry.uid] = pod, entry
        if entry.stage is Stage.READY:
            self._ready.add(_order(pod, entry))
        if entry.stage is Stage.PARKED:
            self._parked.setdefault(entry.shape, SortedList()).add(_order(pod, entry))
            self._note_head(entry.shape)
        if entry.stage in (Stage.PARKED, Stage.RESTING):
            self._timers.add((entry.due_ms, entry.uid))
        for topic in entry.awaits:
            self._awaiting.setdefault(topic, set()).add(entry.uid)
        if was_awake:
            self.awake.add(entry.shape)

    def remove(self, uid: str) -> None:
        if uid not in self._entries:
            return
        pod, entry = self._entries.pop(uid)
        if entry.stage is Stage.READY:
            self._ready.remove(_order(pod, entry))
        if entry.stage is Stage.PARKED:
            shape = entry.shape
            self._parked[shape].remove(_order(pod, entry))
            if self._parked[shape]:
                self._note_head(shape)
            else:
                del self._parked[shape], self._heads[shape]
                self._minding.pop(shape, None)
                self.awake.discard(shape)
        if entry.stage in (Stage.PARKED, Stage.RESTING):
            self._timers.remove((entry.due_ms, uid))
        for topic in set(entry.awaits):
            self._awaiting[topic].remove(uid)
            if not self._awaiting[topic]:
                del self._awaiting[topic]

    def next(self) -> tuple[Pod, Entry] | None:
        """Highest priority first, then oldest. The pod stays in the queue until `put` moves it on."""
        heads = [self._parked[shape][0] for shape in self.awake]
        if self._ready:
            heads.append(self._ready[0])
        return self._entries[min(heads)[-1]] if heads else None

    def goes_before(self, uid: str, other: str) -> bool:
        return _order(*self[uid]) < _order(*self[other])

    def asleep(self, *, minding_neighbours: bool = False) -> list[tuple[str, Pod]]:
        """One pod of each shape that is parked and not awake."""
        heads = self._minding if minding_neighbours else self._heads
        return [head for head in heads.items() if head[0] not in self.awake]

    def sleeper(self, shape: str) -> tuple[Pod, Entry] | None:
        """The first pod of that shape, if it is parked and not awake."""
        return self._entries[self._parked[shape][0][-1]] if shape in self._parked and shape not in self.awake else None

    def release_due(self, now_ms: int, *, in_rush: bool) -> None:
        while self._timers and self._timers[0][0] <= now_ms:
            pod, entry = self._entries[self._timers[0][1]]
            if in_rush and entry.latest_ms > now_ms:
                self.put(pod, msgspec.structs.replace(entry, due_ms=entry.latest_ms))
            else:
                self._make_ready(entry.uid)

    def rouse(self, topic: str) -> None:
        for uid in sorted(self._awaiting.get(topic, ())):
            self._make_ready(uid)

    def _note_head(self, shape: str) -> None:
        self._heads[shape] = pod = self._entries[self._parked[shape][0][-1]][0]
        if pod.minds_neighbours:
            self._minding[shape] = pod

    def _make_ready(self, uid: str) -> None:
        pod, entry = self._entries[uid]
        self.put(pod, entry.at(Stage.READY))


def _order(pod: Pod, entry: Entry) -> _Order:
    return not entry.urgent, -pod.priority, pod.created, entry.arrival, pod.ref.name, entry.uid
