"""The scheduling queue: this planner's pending pods, and which of them is tried next.

As in kube-scheduler a pod is active, in backoff or unschedulable. Unschedulable pods are grouped by signature. After a
cluster event one pod of each signature is tried on the changed nodes (see `hints`), and only a signature that fits is
woken. Its pods then go on one by one until the first is refused, which puts the signature back to sleep.
"""

import hashlib
from collections.abc import Callable, Container, Iterable, Iterator
from enum import StrEnum

import msgspec
from sortedcontainers import SortedList

from moorage._compat import keep_old_members
from moorage.model.placements import Condition
from moorage.model.pods import Pod
from moorage.model.quantities import Resources
from moorage.model.values import Value
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._cluster.device_requests import device_requests_of
from moorage.scheduling._limits import LARGE_GANG
from moorage.scheduling._queueing.signatures import SignatureSet, leaf_in
from moorage.scheduling._results import NeededSlots

_Order = tuple[bool, int, str, int, str, str]


@keep_old_members
class Stage(StrEnum):
    """Where a pod is in the queue. The values are stored in checkpoints and are labels of a metric."""

    ACTIVE = "ready"
    UNSCHEDULABLE = "parked"
    """Refused by the nodes. It waits until its signature is woken, or its Pending reason is due for a refresh."""
    BACKOFF = "resting"
    """Refused before any node was judged, or by an error. It waits for its timer or for a topic."""
    HELD = "held"
    """Placed, with a write in flight. The pod keeps its position in case that write fails."""


_TIMED = Stage.UNSCHEDULABLE, Stage.BACKOFF


class QueuedPodInfo(Value, frozen=True, tag="Entry"):
    """What the queue keeps about one pending pod."""

    uid: str
    arrival: int
    """The log's sequence when the pod was first queued."""
    stage: Stage = Stage.ACTIVE
    due_ms: int = 0
    """When a pod in backoff, or an unschedulable one, is activated in any case."""
    failures: int = 0
    """Errors and failed Bindings in a row."""
    refusals: int = 0
    """Attempts in a row that did not place it."""
    refusal: Condition | None = None
    """The Pending reason with which it was last queued."""
    shape: str = ""
    """Its signature, while it is unschedulable."""
    awaits: tuple[str, ...] = ()
    """The topics on which a cluster event activates it."""
    patient_until_ms: int = 0
    """Until this time it is not told of a reason that usually passes by itself."""
    urgent: bool = False
    """Its gang is partly bound, so it goes before all other pods."""
    short_since_ms: int | None = None
    """When it first found no room. Starvation is measured from here."""
    resume_at: int = 0
    """How many nodes the last search for victims got through before its budget ran out."""
    learnt: bool = False
    """The plugins' `after_first_attempt` has been called for it."""
    latest_ms: int = 0
    """Under load, a retry that only refreshes the Pending reason may wait until this time."""
    needed_slots: NeededSlots | None = None
    """What its gang lacked, while it is unschedulable."""
    failed_nodes: tuple[str, ...] = ()
    """Where a provisioner, a driver or an admission policy has turned it down. Other nodes are tried first."""
    demand: Resources | None = None
    """The least that its gang would add to its queue, while it is unschedulable."""

    def at(self, stage: Stage, due_ms: int = 0) -> "QueuedPodInfo":
        """The same pod in another stage, no longer waiting for anything of the old one."""
        return msgspec.structs.replace(
            self, stage=stage, due_ms=due_ms, shape="", awaits=(), latest_ms=0, needed_slots=None, demand=None
        )


def signature(pod: Pod, claims: ClaimCache) -> str:
    """A hash that is equal for pods that fit exactly the same nodes."""
    requests = device_requests_of(pod, claims)
    return signature_of(pod, requests.shape(claims.inventory) if requests else b"")


def signature_of(pod: Pod, devices: bytes) -> str:
    """The pod's signature, given an encoding of its device requests. Checkpoints store it, so the input is fixed."""
    constraints = pod.constraints
    if constraints.reliances:  # the name of its queue decides no node
        others = tuple(each for each in constraints.reliances if not each.queue)
        constraints = msgspec.structs.replace(constraints, reliances=others)
    read = (
        pod.requests,
        constraints,
        pod.numa,
        pod.host_ports,
        pod.ref.namespace,
        pod.labels,
        pod.terms,
        pod.volumes,
        pod.disks,
        pod.gang_name,
        devices,
        *([pod.declared_ms] if pod.deadline_seconds else ()),  # it decides whether the pod may use kept room
        *([pod.protected] if pod.protected else ()),
    )
    return hashlib.blake2b(msgspec.json.encode(read, order="deterministic"), digest_size=12).hexdigest()


@keep_old_members
class SchedulingQueue:
    def __init__(self) -> None:
        self.leaf_of: Callable[[Pod], str] = lambda _pod: ""
        """The key of the queue in whose order the pod waits. Empty for none."""
        self.first_of_queues: Callable[[], str | None] = lambda: None
        """The uid of the pod that goes first among those of all queues."""
        self.changed_leaves: set[str] = set()
        """The keys of the queues whose `head` may be another pod now."""
        self.changed_signatures: set[str] = set()
        """The signatures of queues that have come or gone, have another first pod, or are over a limit or no longer."""
        self.awake = SignatureSet(self.changed_leaves)
        """The signatures whose unschedulable pods are to be tried."""
        self.over_limit: set[str] = set()
        """The signatures that their queue does not admit, so that no change to a node can help them."""
        self.unschedulable_plugins: dict[str, set[str]] = {}
        """By signature, plugins that between them refuse every node. Without an entry, any plugin may."""
        self._entries: dict[str, tuple[Pod, QueuedPodInfo]] = {}
        self._active: dict[str, SortedList[_Order]] = {"": SortedList()}
        """By the key of their queue. An urgent pod is under none."""
        self._active_in: dict[str, str] = {}
        self._signatures = SignatureSet(set())
        self._unschedulable: dict[str, SortedList[_Order]] = {}
        self._heads: dict[str, Pod] = {}
        """The first unschedulable pod of each signature."""
        self._head_orders: dict[str, _Order] = {}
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
        """When the next pod's timer runs out."""
        return self._timers[0][0] if self._timers else None

    def is_held(self, uid: str) -> bool:
        found = self._entries.get(uid)
        return found is not None and found[1].stage is Stage.HELD

    def failed_nodes(self, uid: str) -> tuple[str, ...]:
        return found[1].failed_nodes if (found := self._entries.get(uid)) else ()

    def backs_off_from_error(self, uid: str) -> bool:
        found = self._entries.get(uid)
        return found is not None and found[1].stage is Stage.BACKOFF and found[1].failures > 0

    def put(self, pod: Pod, entry: QueuedPodInfo) -> None:
        """Adds the pod, or replaces what is kept about it. Its signature stays awake or asleep."""
        was_awake, plugins = entry.shape in self.awake, self.unschedulable_plugins.get(entry.shape)
        was_over_limit = entry.shape in self.over_limit
        self.remove(entry.uid)
        self._entries[entry.uid] = pod, entry
        if entry.stage is Stage.ACTIVE:
            leaf = self._active_in[entry.uid] = "" if entry.urgent else self.leaf_of(pod)
            if leaf not in self._active:
                self._active[leaf] = SortedList()
            self._active[leaf].add(_order(pod, entry))
            self.changed_leaves.add(leaf)
        if entry.stage is Stage.UNSCHEDULABLE:
            self._unschedulable.setdefault(entry.shape, SortedList()).add(_order(pod, entry))
            self._note_head(entry.shape)
            self.awake.update([entry.shape] * was_awake)
            self.over_limit.update([entry.shape] * was_over_limit)
            self.unschedulable_plugins |= {entry.shape: plugins} if plugins else {}
        if entry.stage in _TIMED:
            self._timers.add((entry.due_ms, entry.uid))
        for topic in entry.awaits:
            self._awaiting.setdefault(topic, set()).add(entry.uid)

    def amend(self, entry: QueuedPodInfo) -> None:
        """As `put`, but only for a change that leaves the pod's stage, order, signature, timer and topics."""
        self._entries[entry.uid] = self._entries[entry.uid][0], entry

    def put_refused(self, pod: Pod, entry: QueuedPodInfo, plugins: Iterable[str]) -> None:
        """Puts back a pod whose attempt has failed, and its signature to sleep. No `plugins` stands for any."""
        is_first, names = entry.shape not in self._unschedulable, set(plugins)
        self.put(pod, entry)
        self.awake.discard(entry.shape)
        if not names:
            self.unschedulable_plugins.pop(entry.shape, None)
        elif is_first and entry.stage is Stage.UNSCHEDULABLE:
            self.unschedulable_plugins[entry.shape] = names
        elif entry.shape in self.unschedulable_plugins:
            self.unschedulable_plugins[entry.shape] |= names

    def remove(self, uid: str) -> None:
        if uid not in self._entries:
            return
        pod, entry = self._entries.pop(uid)
        if entry.stage is Stage.ACTIVE:
            self._active[leaf := self._active_in.pop(uid)].remove(_order(pod, entry))
            if leaf and not self._active[leaf]:
                del self._active[leaf]
            self.changed_leaves.add(leaf)
        if entry.stage is Stage.UNSCHEDULABLE:
            self._unschedulable[entry.shape].remove(_order(pod, entry))
            if self._unschedulable[entry.shape]:
                self._note_head(entry.shape)
            else:
                del self._unschedulable[entry.shape], self._heads[entry.shape], self._head_orders[entry.shape]
                self.unschedulable_plugins.pop(entry.shape, None)
                self.awake.discard(entry.shape)
                self.over_limit.discard(entry.shape)
                self._signatures.discard(entry.shape)
                self._note_change(entry.shape)
        if entry.stage in _TIMED:
            self._timers.remove((entry.due_ms, uid))
        for topic in set(entry.awaits) if entry.awaits else ():
            self._awaiting[topic].remove(uid)
            if not self._awaiting[topic]:
                del self._awaiting[topic]

    def next(self) -> tuple[Pod, QueuedPodInfo] | None:
        """The pod to try next. It stays in the queue until `put` moves it on.

        Within a queue, among the pods of none, and between these two, it is highest priority first, then oldest.
        """
        own, uid = self.head(""), self.first_of_queues()
        return self._entries[uid] if uid and not (own and self.goes_before(own[1].uid, uid)) else own

    def head(self, leaf: str) -> tuple[Pod, QueuedPodInfo] | None:
        """The pod to try next among those of one queue."""
        heads = list(map(self._head_orders.__getitem__, self.awake.by_leaf.get(leaf, ())))
        if active := self._active.get(leaf):
            heads.append(active[0])
        return self._entries[min(heads)[-1]] if heads else None

    def waiting_in(self, leaf: str) -> list[Pod]:
        """The first unschedulable pod of each of a queue's signatures, in their order."""
        heads = sorted(self._head_orders[each] for each in self._signatures.by_leaf.get(leaf, ()))
        return [self._entries[each[-1]][0] for each in heads]

    def in_order(self) -> list[Pod]:
        """All pods, in the order that those of one queue have among themselves."""
        return [pod for pod, _ in sorted(self._entries.values(), key=lambda each: _order(*each))]

    def goes_before(self, uid: str, other: str) -> bool:
        return _order(*self[uid]) < _order(*self[other])

    def sleeping(self, but: Container[str] = ()) -> list[tuple[str, Pod]]:
        """Each unschedulable signature that is not awake, with its first pod."""
        return [head for head in self._heads.items() if head[0] not in but and head[0] not in self.awake]

    def signatures_of_queues(self) -> list[str]:
        return [each for each in self._heads if leaf_in(each)]

    @property
    def signature_count(self) -> int:
        return len(self._heads)

    def has_signature(self, signature: str) -> bool:
        return signature in self._heads

    def first_pod(self, signature: str) -> Pod:
        return self._heads[signature]

    def set_over_limit(self, signature: str, *, is_over: bool) -> None:
        (self.over_limit.add if is_over else self.over_limit.discard)(signature)
        self._note_change(signature)

    def first_sleeping(self, signature: str) -> tuple[Pod, QueuedPodInfo] | None:
        """The first unschedulable pod of the signature, unless that is awake."""
        pods = None if signature in self.awake else self._unschedulable.get(signature)
        return self._entries[pods[0][-1]] if pods else None

    def release_due(self, now_ms: int, *, in_rush: bool) -> None:
        """Activates the pods whose timers have run out. `in_rush` puts off those that need only a fresh reason."""
        while self._timers and self._timers[0][0] <= now_ms:
            pod, entry = self._entries[self._timers[0][1]]
            if in_rush and entry.latest_ms > now_ms:
                self.put(pod, msgspec.structs.replace(entry, due_ms=entry.latest_ms))
            else:
                self.activate_pod(entry.uid)

    def activate(self, topic: str, stands_for_all: Callable[[Pod], object] = lambda _: False) -> None:
        """Activates the pods that await the topic. Of very many, the first is enough if its attempt is for all."""
        uids = sorted(self._awaiting.get(topic, ()))
        for uid in uids[:1] if len(uids) > LARGE_GANG and stands_for_all(self._entries[uids[0]][0]) else uids:
            self.activate_pod(uid)

    def is_awaited(self, topic: str) -> bool:
        return topic in self._awaiting

    def wake(self, topic: str) -> None:
        """As `activate`, but of the pods with one signature only the first is tried, unless that is placed."""
        for uid in sorted(self._awaiting.get(topic, ())):
            if (entry := self._entries[uid][1]).stage is Stage.UNSCHEDULABLE:
                self.awake.add(entry.shape)
            elif not entry.failures:
                self.activate_pod(uid)

    def activate_pod(self, uid: str) -> None:
        pod, entry = self._entries[uid]
        self.put(pod, entry.at(Stage.ACTIVE))

    def _note_head(self, signature: str) -> None:
        if signature not in self._heads:
            self._signatures.add(signature)
        self._head_orders[signature] = order = self._unschedulable[signature][0]
        self._heads[signature] = self._entries[order[-1]][0]
        if signature in self.awake:
            self.changed_leaves.add(leaf_in(signature))
        self._note_change(signature)

    def _note_change(self, signature: str) -> None:
        if "@" in signature:
            self.changed_signatures.add(signature)


def _order(pod: Pod, entry: QueuedPodInfo) -> _Order:
    return not entry.urgent, -pod.priority, pod.created, entry.arrival, pod.ref.name, entry.uid
