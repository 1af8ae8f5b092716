"""The policy for a starving job: it evicts nobody, and picks the pods whose end the job will wait for."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import ClassVar

import numpy as np

from moorage.model.pods import Pod
from moorage.model.selectors import selects
from moorage.scheduling._cluster.nodes import Kin, NodeInfo, PodInfo
from moorage.scheduling._cluster.tables import Numbers
from moorage.scheduling._preemption.declared_ends import DeclaredEnds
from moorage.scheduling._preemption.policy import NO_VICTIM, Cost, EvictionPolicy
from moorage.scheduling._preemption.victims import Spending
from moorage.scheduling._quota.limits import Excess
from moorage.scheduling._quota.tree import QueueInfo

_UNKNOWN = NO_VICTIM - 1
"""The wait for a pod that has no declared end."""


class WaitForPods(EvictionPolicy):
    """Where the search compares victims' priorities, this policy gives it the seconds until their declared ends."""

    evicts: ClassVar[bool] = False

    def may_take(self, pod: Pod) -> bool:
        return pod.controller_kind != "DaemonSet" or bool(pod.declared_ms)

    def candidates(self, pod: Pod, node: NodeInfo) -> list[str]:
        """A replica that an inter-pod rule keeps the pod away from is not waited for: the two were set up so."""
        uids = super().candidates(pod, node)
        return [uid for uid in uids if not (uid in node.pods and self._is_repelled_replica(pod, uid, node.pods[uid]))]

    def victim_queues(self, excess: Excess) -> list[QueueInfo]:
        return list(excess.queue.subtree())

    def protected(self, running: list[Pod], spent: Spending | None) -> set[str]:
        """The replicas of services, which may never end."""
        return {pod.ref.uid for pod in running if pod.is_replica and not pod.declared_ms}

    def cost(self, uids: Collection[str], spent: Spending | None = None) -> Cost:
        cost = super().cost(uids, spent)
        if not cost.running:
            return cost
        return cost._replace(highest_priority=self._wait(pod.ref.uid for pod in self.victims.running(uids)))

    def lowest_priorities(self, pod: Pod) -> Numbers:
        key, ledger = tuple(sorted(pod.requests.items())), self.handle.ledger
        if key not in self._shortest_waits:  # a bound from before the job's other pods were placed is still a bound
            waits = self._shortest_waits[key] = np.full(len(ledger.table), _UNKNOWN)
            for row in self._ends.rows().tolist():
                waits[row] = self._seconds_until(self._ends.earliest_start(pod, ledger.rows[row]))
        return self._shortest_waits[key]

    def reprieve_order(self, uids: Collection[str], spent: Spending | None = None) -> list[str]:
        """The job does without the pods that end last, if it can."""
        order, running = super().reprieve_order(uids, spent), len(self.victims.running(uids))
        return sorted(order[:running], key=lambda uid: -self._wait([uid])) + order[running:]

    @cached_property
    def _ends(self) -> DeclaredEnds:
        return DeclaredEnds(self.handle.ledger, self.handle.progress.stamp_ms)

    @cached_property
    def _shortest_waits(self) -> dict[tuple[tuple[str, int], ...], Numbers]:
        return {}

    def _wait(self, uids: Iterable[str]) -> int:
        return self._seconds_until(self._ends.last(uids))

    def _seconds_until(self, end_ms: int | None) -> int:
        return _UNKNOWN if end_ms is None else min((end_ms - self.handle.progress.stamp_ms) // 1000, _UNKNOWN - 1)

    def _is_repelled_replica(self, pod: Pod, uid: str, other: PodInfo) -> bool:
        if not self.victims.pod(uid).is_replica:
            return False
        spreads = (each.selector for each in pod.constraints.spreads if each.required and each.selector is not None)
        terms = [(term, other.kin) for term in pod.terms] + [(term, Kin.of(pod)) for term in other.terms]
        includes = self.handle.ledger.pod_counts.includes
        by_spread = any(selects(selector, dict(other.kin.labels)) for selector in spreads)
        return by_spread or any(term.repels and not term.weight and includes(term.pods, kin) for term, kin in terms)
