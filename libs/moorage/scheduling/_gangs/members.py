"""The pods of one gang, with running counts, so that no question about a large gang needs a look at each member."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from sortedcontainers import SortedDict

from moorage.model.gangs import MatchPolicy
from moorage.model.pods import Pod

_Key = TypeVar("_Key")


def counts_toward_minimum(pod: Pod) -> bool:
    """Whether the pod counts toward its gang's minimum: it is bound, not terminating, and has not failed."""
    return bool(pod.node) and not pod.terminating and pod.gang is not None and pod.gang.phase != "Failed"


class Members(list[Pod]):
    """A gang's pods in the order of their uids. Only `put` and `discard` may change it, since they keep the counts."""

    def __init__(self, pods: Iterable[Pod] = ()) -> None:
        self.unbound: SortedDict[str, Pod] = SortedDict()
        """By uid, the members that can still be bound."""
        self.releasable: SortedDict[str, Pod] = SortedDict()
        """By uid, the members that are provisional and still take room."""
        self.bound: Counter[str] = Counter()
        """By task, how many members count toward the minimum."""
        self.confirmed: Counter[str] = Counter()
        """By task, how many of those are not provisional."""
        self.started = 0
        """How many members are bound and not provisional, whatever has become of them since."""
        self.finished = 0
        self.with_topology = 0
        self.phases: Counter[str] = Counter()
        self.schedulers: Counter[str] = Counter()
        self.minima: Counter[int] = Counter()
        self.timeouts_ms: Counter[int] = Counter()
        self.links: Counter[tuple[str, ...]] = Counter()
        self.match_policies: Counter[MatchPolicy] = Counter()
        for pod in pods:
            self.put(pod)

    @classmethod
    def of(cls, pods: Iterable[Pod]) -> "Members":
        return pods if isinstance(pods, Members) else cls(pods)

    def put(self, pod: Pod) -> None:
        """Adds a pod that is not a member yet."""
        uid = pod.ref.uid
        self.insert(bisect_left(self, uid, key=_uid), pod)
        if pod.is_unbound:
            self.unbound[uid] = pod
        if pod.gang and pod.gang.provisional and counts_toward_minimum(pod) and not pod.finished:
            self.releasable[uid] = pod
        self._count(pod, 1)

    def get(self, uid: str) -> Pod:
        return self[bisect_left(self, uid, key=_uid)]

    def discard(self, uid: str) -> Pod:
        """Takes out a member, and returns it."""
        pod = self.pop(bisect_left(self, uid, key=_uid))
        self.unbound.pop(uid, None)
        self.releasable.pop(uid, None)
        self._count(pod, -1)
        return pod

    def _count(self, pod: Pod, change: int) -> None:
        self.finished += change * pod.finished
        self.with_topology += change * bool(pod.topology)
        _add(self.schedulers, pod.scheduler, change)
        if (said := pod.gang) is None:
            return
        _add(self.phases, said.phase, change)
        _add(self.minima, said.min_members, change)
        _add(self.timeouts_ms, said.timeout_ms, change)
        _add(self.links, said.linked, change)
        if said.match_policy:
            _add(self.match_policies, said.match_policy, change)
        if pod.node and not said.provisional:
            self.started += change
        if counts_toward_minimum(pod):
            _add(self.bound, said.task, change)
            if not said.provisional:
                _add(self.confirmed, said.task, change)


def _add(counts: Counter[_Key], key: _Key, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]


def _uid(pod: Pod) -> str:
    return pod.ref.uid
