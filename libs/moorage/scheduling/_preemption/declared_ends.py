"""Declared ends: when the pods in a job's way will have gone, going by their `activeDeadlineSeconds`.

All times are in milliseconds since the epoch, like the log's stamps.
"""

from collections.abc import Iterable

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo, PodInfo
from moorage.scheduling._cluster.tables import Rows

_DECLARED = 2


class DeclaredEnds:
    def __init__(self, ledger: Ledger, stamp_ms: int) -> None:
        self._ledger, self._stamp_ms = ledger, stamp_ms

    def rows(self) -> Rows:
        """The nodes on which a pod has a declared end or is terminating. None at all, if no pod has a declared end."""
        known = self._ledger.usage_figures.of("known ends", _best_known_end)
        return np.flatnonzero(known * (known == _DECLARED).any())

    def last(self, uids: Iterable[str]) -> int | None:
        """When all these pods will have gone. None if one of them does not say."""
        ends = [self._end(info) for info in map(self._ledger.pods.get, uids) if info]
        return None if None in ends else max(filter(None, ends), default=self._stamp_ms)

    def earliest_start(self, pod: Pod, node: NodeInfo) -> int | None:
        """When declared ends will have freed the amounts that the pod requests. Other rules may make it wait longer."""
        free = {name: node.node.allocatable.get(name, 0) - node.used.get(name, 0) for name in pod.requests}
        by_devices = {each.resource for each in pod.extended} - node.node.allocatable.keys()
        ending = sorted((end, uid) for uid, info in node.pods.items() if (end := self._end(info)) is not None)
        for end, uid in ending:
            for name in free:
                free[name] += node.pods[uid].requests.get(name, 0)
            if all(free[name] >= amount for name, amount in pod.requests.items() if amount and name not in by_devices):
                return end
        return None

    def _end(self, info: PodInfo) -> int | None:
        """A pod that is terminating, or only nominated, may be gone at any moment."""
        if info.kin.terminating or info.kin.nominated:
            return self._stamp_ms
        end = info.declared_end_ms(self._stamp_ms)
        return end and max(end, self._stamp_ms)


def _best_known_end(node: NodeInfo) -> int:
    placed = (info for info in node.pods.values() if not info.kin.nominated)
    return max((_DECLARED if info.declared_ms else info.kin.terminating for info in placed), default=0)
