"""How long a pod will run: by its own word, or else as pods like it have run before."""

import hashlib
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Hashable, Iterator
from enum import StrEnum
from typing import NamedTuple

from moorage.events import facts
from moorage.events.base import Family
from moorage.events.decisions import EvictionRequested
from moorage.events.facts import ListEnded, ListStarted, PodDeleted, PodSeen
from moorage.events.subjects import pattern
from moorage.history.sources import Source
from moorage.model.pods import Pod

_MESSAGES_READ = 300_000
_FEWEST_OF_A_SHAPE = 3
_NEVER_END = ("DaemonSet", "Node")


class Basis(StrEnum):
    """What a pod's end is taken from."""

    DECLARED = "declared"
    OWNER = "owner"
    SHAPE = "shape"


class RunTime(NamedTuple):
    ms: int
    basis: Basis


class RunTimes:
    def __init__(self) -> None:
        self._past: dict[Hashable, list[int]] = defaultdict(list)

    def learn(self, pod: Pod, ran_ms: int) -> None:
        for key, _, _ in _likenesses(pod):
            insort(self._past[key], ran_ms)

    def of(self, pod: Pod, elapsed_ms: int, draw: int) -> RunTime | None:
        """One likely run time, for a pod that has run so long already. None if nothing tells.

        Giving every pod the median would have none end soon, though of many pods some always do. So each job draws one
        of the longer times, the same for the same `draw`.
        """
        if pod.deadline_seconds > 0:
            return RunTime(pod.deadline_seconds * 1000, Basis.DECLARED)
        for key, basis, fewest in _likenesses(pod):
            past = self._past.get(key, [])
            if (longer := len(past) - (first := bisect_right(past, elapsed_ms))) >= fewest:
                digest = hashlib.blake2b(f"{draw} {pod.gang_name or pod.ref}".encode(), digest_size=4).digest()
                return RunTime(past[first + int.from_bytes(digest) * longer // 2**32], basis)
        return None


async def run_times_in(source: Source, until: int) -> RunTimes:
    """Learns from the pods that have ended in the latest messages, unless Moorage evicted them."""
    after, run_times, running = max(until - _MESSAGES_READ, 0), RunTimes(), dict[str, Pod]()
    evictions = source.read(pattern(EvictionRequested), after=after, until=until)
    passed = {record.event.pod.uid async for record in evictions if isinstance(record.event, EvictionRequested)}
    is_listing = False
    async for record in source.read(pattern(Family.FACT), after=after, until=until):
        match record.event:
            case PodSeen(pod) if pod.bound_ms and not (pod.finished or pod.terminating):
                running[pod.ref.uid], ended = pod, None
            case PodSeen(pod) if pod.bound_ms:
                ended = running.pop(pod.ref.uid, None if is_listing else pod)  # a listed one ended at some other time
            case ListStarted(facts.PODS) | ListEnded(facts.PODS):
                is_listing, ended = isinstance(record.event, ListStarted), None
            case PodDeleted(ref):
                ended = running.pop(ref.uid, None)
            case _:
                continue
        if ended and ended.ref.uid not in passed:
            passed.add(ended.ref.uid)
            run_times.learn(ended, max(record.time_ms - ended.bound_ms, 0))
    return run_times


def never_ends(pod: Pod) -> bool:
    """A service's replicas and a daemon's pods end only when someone replaces them."""
    return pod.is_replica or pod.controller_kind in _NEVER_END


def _likenesses(pod: Pod) -> Iterator[tuple[Hashable, Basis, int]]:
    """The kinds of pod that it is like, the closest first, each with how many earlier runs it takes to go by them."""
    if never_ends(pod):
        return
    if pod.controller:
        yield pod.controller, Basis.OWNER, 1
    shape = tuple(sorted(pod.requests.items())), bool(pod.gang)
    yield (pod.ref.namespace, pod.queue, shape), Basis.SHAPE, _FEWEST_OF_A_SHAPE
    yield shape, Basis.SHAPE, _FEWEST_OF_A_SHAPE
