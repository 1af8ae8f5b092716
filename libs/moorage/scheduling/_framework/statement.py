"""The statement, as in Volcano: trial placements and evictions that are committed together or undone together."""

from collections.abc import Callable, Sequence
from functools import partial
from types import TracebackType
from typing import NamedTuple

from moorage._compat import keep_old_members
from moorage.model.placements import Placement
from moorage.model.pods import Pod
from moorage.scheduling._cluster.claims import Draft
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import PodInfo
from moorage.scheduling._framework.plugin import Plugin


class Allocate(NamedTuple):
    """A placement on room that is free, so that the pod can be bound now."""

    pod: Pod
    placement: Placement


class Pipeline(NamedTuple):
    """A placement that reserves room for the pod, which must wait for evicted pods to go."""

    pod: Pod
    placement: Placement


class Evict(NamedTuple):
    """A trial eviction."""

    uid: str
    tenant: PodInfo | None
    """What the pod held on its node. None if the pod has gone, and only its claims are left."""


Operation = Allocate | Pipeline | Evict


class Savepoint(NamedTuple):
    """A state of a statement that it can be rolled back to."""

    undo: int
    operations: int
    evictions: dict[str, Evict]


@keep_old_members
class Statement:
    """A transaction on the ledger. Leaving its `with` block without `commit` undoes every change, in reverse order."""

    def __init__(self, ledger: Ledger, plugins: Sequence[Plugin], outer: "Statement | None" = None) -> None:
        """What this statement commits is undone with the `outer` one, if it has one. It must then evict nobody."""
        self._outer = outer
        self._ledger = ledger
        self._plugins = plugins
        self._operations: list[Operation] = []
        self._evictions: dict[str, Evict] = {}
        """By uid, the evictions among `_operations` that have not been taken back."""
        self._undo: list[Callable[[], object]] = []

    def __enter__(self) -> "Statement":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        while self._undo:
            self._undo.pop()()

    def savepoint(self) -> Savepoint:
        return Savepoint(len(self._undo), len(self._operations), self._evictions.copy())

    def roll_back(self, savepoint: Savepoint) -> None:
        """Undoes all that was done since the savepoint."""
        while len(self._undo) > savepoint.undo:
            self._undo.pop()()
        del self._operations[savepoint.operations :]
        self._evictions = savepoint.evictions.copy()

    def allocate(self, pod: Pod, node: str) -> Placement:
        if any(each.tenant and each.tenant.node == node for each in self._evictions.values()):
            raise ValueError(f"room on {node} that an eviction frees can only be pipelined")
        placement = self._place(pod, node)
        self._operations.append(Allocate(pod, placement))
        return placement

    def pipeline(self, pod: Pod, node: str) -> Placement:
        placement = self._place(pod, node)
        self._operations.append(Pipeline(pod, placement))
        return placement

    def evict(self, uid: str) -> None:
        """Counts the pod's room, and the claims that only it uses, as free for the rest of this statement."""
        self._operations.append(eviction := Evict(uid, self._ledger.pods.get(uid)))
        self._evictions.setdefault(uid, eviction)
        self._set(uid, None)
        self._set_leaving(uid, leaving=True)

    def reprieve(self, uid: str) -> None:
        """Takes the pod's eviction back."""
        self._set(uid, self._evictions.pop(uid).tenant)
        self._set_leaving(uid, leaving=False)

    def redraft(self, claim: str, draft: Draft) -> None:
        """Sets a claim's draft: to allocate the claim ahead of its pods, or to change the devices chosen for it."""
        self._undo.append(partial(self._ledger.claims.set_draft, claim, self._ledger.claims.set_draft(claim, draft)))

    def commit(self) -> list[Operation]:
        """Keeps the placements, and returns all operations.

        Evicted pods return to the ledger, beside the pods that wait for them: only a fact frees room.
        """
        if self._outer:
            self._outer._undo += self._undo
        self._undo.clear()
        operations, evictions, self._operations, self._evictions = self._operations, self._evictions, [], {}
        for uid, eviction in evictions.items():
            self._ledger.set_pod(uid, eviction.tenant)
            self._ledger.claims.set_leaving(uid, False)
        return [each for each in operations if not isinstance(each, Evict) or evictions.get(each.uid) is each]

    def _place(self, pod: Pod, node: str) -> Placement:
        state = self._ledger.nodes[node]
        placement = Placement(node)
        for plugin in self._plugins:
            placement = plugin.on_allocate(pod, state, placement)
            self._undo.append(partial(plugin.on_undo, pod, placement))
        self._set(pod.ref.uid, PodInfo.of(pod, node, placement.allocation, placement.volumes))
        return placement

    def _set_leaving(self, uid: str, *, leaving: bool) -> None:
        self._undo.append(partial(self._ledger.claims.set_leaving, uid, not leaving))
        self._ledger.claims.set_leaving(uid, leaving)

    def _set(self, uid: str, info: PodInfo | None) -> None:
        self._undo.append(partial(self._ledger.set_pod, uid, self._ledger.set_pod(uid, info)))
