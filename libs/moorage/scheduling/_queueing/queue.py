"""The pods that wait for a decision, and whose turn it is.

A pod that found no room is parked with the others of its shape. When a node changes, one pod of each shape
is tried against that node, and only a shape that fits is woken; it sleeps again at its first refusal.
"""

import hashlib
from collections.abc import Iterator
from enum import StrEnum

import msgspec
from sortedcontainers import SortedList

from moorage._compat import keep_old_members
from moorage.model.placements import Condition
from moorage.model.pods import Pod
from moorage.model.values import Value

_Order = tuple[bool, int, str, int, str, str]


@keep_old_members
class Stage(StrEnum):
    ACTIVE = "ready"
    UNSCHEDULABLE = "parked"
    """Until a node that fits appears, or its time comes to have its reason brought up to date."""
    BACKOFF = "resting"
    """Until its time comes."""
    HELD = "held"
    """A write is in flight. The pod keeps its place in case that fails."""


class QueuedPodInfo(Value, frozen=True, tag="Entry"):
    uid: str
    arrival: int
    stage: Stage = Stage.ACTIVE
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

    def at(self, stage: Stage, due_ms: int = 0) -> "QueuedPodInfo":
        return msgspec.structs.replace(self, stage=stage, due_ms=due_ms, shape="", awaits=(), latest_ms=0)


def signature_of(pod: Pod, devices: bytes) -> str:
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


@keep_old_members
class SchedulingQueue:
    def __init__(self) -> None:
        self.awake: set[str] = set()
        self._entries: dict[str, tuple[Pod, QueuedPodInfo]] = {}
        self._active: SortedList[_Order] = SortedList()
        self._unschedulable: dict[str, SortedList[_Order]] = {}
        self._heads: dict[str, Pod] = {}
        """The first pod of each parked shape."""
        self._minding: dict[str, Pod] = {}
        """Those of them that mind their neighbours."""
        self._awaiting: dict[str, set[str]] = {}
        self._timers: SortedList[tuple[int, str]] = SortedList()

    def __iter__(self) -> Iterator[QueuedPodInfo]:
        return (self._entries[uid][1] for uid in sorted(self._entries))

    def __getitem__(self, uid: str) -> tuple[Pod, QueuedPodInfo]:
        return self._entries[uid]

    def get(self, uid: str) -> tuple[Pod, QueuedPodInfo] | None:
        return self._entries.get(uid)

    @property
    def has_unschedulable(self) -> bool:
        return bool(self._unschedulable)

    @property
    def due_ms(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def put(self, pod: Pod, entry: QueuedPodInfo) -> None:
        was_awake = entry.stage is Stage.UNSCHEDULABLE and entry.shape in self.awake
        self.remove(entry.uid)
        self._entries[entry.uid] = pod, entry
        if entry.stage is Stage.ACTIVE:
            self._active.add(_order(pod, entry))
        if entry.stage is Stage.UNSCHEDULABLE:
            self._unschedulable.setdefault(entry.shape, SortedList()).add(_order(pod, entry))
            self._note_head(entry.shape)
        if entry.stage in (Stage.UNSCHEDULABLE, Stage.BACKOFF):
            self._timers.add((entry.due_ms, entry.uid))
        for topic in entry.awaits:
            self._awaiting.setdefault(topic, set()).add(entry.uid)
        if was_awake:
            self.awake.add(entry.shape)

    def remove(self, uid: str) -> None:
        if uid not in self._entries:
            return
        pod, entry = self._entries.pop(uid)
        if entry.stage is Stage.ACTIVE:
            self._active.remove(_order(pod, entry))
        if entry.stage is Stage.UNSCHEDULABLE:
            shape = entry.shape
            self._unschedulable[shape].remove(_order(pod, entry))
            if self._unschedulable[shape]:
                self._note_head(shape)
            else:
                del self._unschedulable[shape], self._heads[shape]
                self._minding.pop(shape, None)
                self.awake.discard(shape)
        if entry.stage in (Stage.UNSCHEDULABLE, Stage.BACKOFF):
            self._timers.remove((entry.due_ms, uid))
        for topic in set(entry.awaits):
            self._awaiting[topic].remove(uid)
            if not self._awaiting[topic]:
                del self._awaiting[topic]

    def next(self) -> tuple[Pod, QueuedPodInfo] | None:
        """Highest priority first, then oldest. The pod stays in the queue until `put` moves it on."""
        heads = [self._unschedulable[shape][0] for shape in self.awake]
        if self._active:
            heads.append(self._active[0])
        return self._entries[min(heads)[-1]] if heads else None

    def goes_before(self, uid: str, other: str) -> bool:
        return _order(*self[uid]) < _order(*self[other])

    def asleep(self, *, minding_neighbours: bool = False) -> list[tuple[str, Pod]]:
        """One pod of each shape that is parked and not awake."""
        heads = self._minding if minding_neighbours else self._heads
        return [head for head in heads.items() if head[0] not in self.awake]

    def sleeper(self, shape: str) -> tuple[Pod, QueuedPodInfo] | None:
        """The first pod of that shape, if it is parked and not awake."""
        return (
            self._entries[self._unschedulable[shape][0][-1]]
            if shape in self._unschedulable and shape not in self.awake
            else None
        )

    def release_due(self, now_ms: int, *, in_rush: bool) -> None:
        while self._timers and self._timers[0][0] <= now_ms:
            pod, entry = self._entries[self._timers[0][1]]
            if in_rush and entry.latest_ms > now_ms:
                self.put(pod, msgspec.structs.replace(entry, due_ms=entry.latest_ms))
            else:
                self._activate_pod(entry.uid)

    def activate(self, topic: str) -> None:
        for uid in sorted(self._awaiting.get(topic, ())):
            self._activate_pod(uid)

    def _note_head(self, shape: str) -> None:
        self._heads[shape] = pod = self._entries[self._unschedulable[shape][0][-1]][0]
        if pod.has_inter_pod_constraints:
            self._minding[shape] = pod

    def _activate_pod(self, uid: str) -> None:
        pod, entry = self._entries[uid]
        self.put(pod, entry.at(Stage.ACTIVE))


def _order(pod: Pod, entry: QueuedPodInfo) -> _Order:
    return not entry.urgent, -pod.priority, pod.created, entry.arrival, pod.ref.name, entry.uid
