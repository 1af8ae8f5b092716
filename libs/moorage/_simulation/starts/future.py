"""Runs planners forward in virtual time, while pods end and none arrive."""

import heapq
import math
import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage._simulation.simulator import Simulator
from moorage._simulation.starts.run_times import Basis, RunTimes, never_ends
from moorage.events import decisions as d
from moorage.events.base import Event
from moorage.events.control import ClockTicked
from moorage.events.facts import GroupSeen, PodSeen
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.scheduling.planner import Planner

MOST_MOMENTS = 20_000
_OVERDUE_MS = 300_000
"""A pod that is still there so long after its end is stuck, and its end is not known."""
_SETTLING_MS = 900_000
"""How long the planners' timers still run once no pod is left to end."""


class Start(NamedTuple):
    time_ms: int
    bases: frozenset[Basis]
    """What the ends before it were taken from."""


class Future(Simulator):
    """It uses the planners up, so give it copies."""

    def __init__(self, planners: Sequence[Planner], now_ms: int, run_times: RunTimes, draw: int) -> None:
        self.starts: dict[str, Start] = {}
        self.endless = 0
        """How many pods run whose end is not known, besides those of services and daemons."""
        self.stuck: list[str] = []
        self.has_drawn = False
        """Whether any end is one of several that earlier runs allow."""
        self._run_times, self._draw, self._now_ms = run_times, draw, now_ms
        self._ends: list[tuple[int, str, tuple[Basis, ...]]] = []
        self._bases: frozenset[Basis] = frozenset()
        for pod in planners[0].ledger.bound.values():
            self._plan_end(pod)
        super().__init__((), planners[0].config, now_ms, planners)

    def run_until_started(self, uids: Collection[str], deadline: float = math.inf) -> bool:
        """Returns False if it gave up after `MOST_MOMENTS` or at the monotonic deadline, with pods left to end."""
        busy_ms = self._now_ms
        for count in range(MOST_MOMENTS):
            # The periodic retries of waiting pods are most of the work, and matter only where the ends are exact.
            for planner in self._planners.values():
                planner.handle.requeuer.refreshes = not self.has_drawn and count < MOST_MOMENTS // 4
            timers = [
                self._now_ms + max(wait, 1) for each in self._planners.values() if (wait := each.wait_ms) is not None
            ]
            due_ms = min([*timers, *(end[0] for end in self._ends[:1])], default=None)
            if (
                due_ms is None
                or self.starts.keys() >= set(uids)
                or not (self._ends or due_ms <= busy_ms + _SETTLING_MS)
            ):
                return True
            if time.monotonic() > deadline:
                break
            self._now_ms = due_ms
            while self._ends and self._ends[0][0] <= due_ms:
                _, uid, bases = heapq.heappop(self._ends)
                if pod := self.facts.pod(uid):
                    self._bases, busy_ms = self._bases.union(bases), due_ms
                    self.remove(pod)
            self._publish([ClockTicked()])
            self._run_until_idle()
        return False

    def _adapted(self, config: PlannerConfig) -> PlannerConfig:
        return config

    def _plan_end(self, pod: Pod) -> None:
        """A pod that has a deadline and has not started yet is taken to start now."""
        since_ms = (pod.started_ms or self._now_ms) if pod.deadline_seconds else (pod.bound_ms or self._now_ms)
        end_ms, bases = None, list[Basis]()
        if pod.terminating:
            end_ms = pod.deleted_ms or self._now_ms
        elif run_time := self._run_times.of(pod, self._now_ms - since_ms, self._draw):
            self.has_drawn |= run_time.basis is not Basis.DECLARED
            end_ms, bases = since_ms + run_time.ms, [run_time.basis]
        if end_ms is None:
            self.endless += not never_ends(pod)
        elif end_ms < self._now_ms - _OVERDUE_MS:
            self.stuck.append(str(pod.ref))
        else:
            heapq.heappush(self._ends, (max(end_ms, self._now_ms), pod.ref.uid, tuple(bases)))

    def _apply_decision(self, event: Event) -> Iterator[Event]:
        """A victim keeps its room for its whole grace period, and is not replaced."""
        if isinstance(event, d.EvictionRequested):
            if (pod := self.facts.pod(event.pod.uid)) and not pod.terminating:
                self._plan_end(
                    pod := replace(pod, terminating=True, deleted_ms=self._now_ms + pod.grace_seconds * 1000)
                )
                yield PodSeen(pod)
            return
        if isinstance(event, d.GroupStatusChanged):
            group = next(iter(self._planners.values())).handle.gangs.groups[
                event.api, f"{event.namespace}/{event.name}"
            ]
            yield GroupSeen(replace(group, status=event.status, version=self._version))
        elif isinstance(event, d.MemberConfirmed) and (pod := self.facts.pod(event.pod.uid)) and pod.gang:
            yield PodSeen(replace(pod, gang=replace(pod.gang, provisional=False), version=self._version))
        for fact in super()._apply_decision(event):
            if isinstance(event, d.PodPlaced) and isinstance(fact, PodSeen):
                self.starts[event.pod.uid] = Start(self._now_ms, self._bases)
                self._plan_end(fact.pod)
            yield fact
