"""Scores nodes by the strategy LeastFragmented. It runs only if the configuration names that strategy."""

from collections.abc import Hashable

import numpy as np

from moorage._compat import keep_old_members
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.model.policies import Strategy
from moorage.scheduling._alignment import locality
from moorage.scheduling._cluster.device_requests import device_requests_of
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.allocation_hint import AllocationHint
from moorage.scheduling._framework.plugin import TOP_SCORE, Plugin
from moorage.scheduling._packing.packer import Packer
from moorage.scheduling._packing.profile import WorkloadProfile
from moorage.scheduling._packing.shapes import Shape, shape_of


@keep_old_members
class Packing(Plugin):
    name = "packing"
    reads_usage = True
    in_bulk = True
    weight = 1

    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        super().__init__(ledger, config)
        self._packer = Packer(ledger)

    def before_attempt(self) -> None:
        running = filter(Ownership(self.ledger, self.config).owns_bound, self.ledger.bound.values())
        self.ledger.plugin_state(WorkloadProfile).begin(running)

    def after_first_attempt(self, pod: Pod) -> None:
        self.ledger.plugin_state(WorkloadProfile).learn(pod)

    def key(self, pod: Pod) -> Hashable | None:
        return (self._shape(pod), self._packer.edition) if self._applies_to(pod) else None

    def score(self, pod: Pod, node: NodeInfo) -> int:
        if pod.numa.wants_locality and not locality.is_left_to_packing(pod, node):
            return 0
        return self._packer.score(self._shape(pod), node, _top_for(pod))

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        marks = np.zeros(len(rows), dtype=np.int64)
        ours = locality.left_to_packing(pod, self.ledger, rows) if pod.numa.wants_locality else slice(None)
        marks[ours] = self._packer.scores(self._shape(pod), rows[ours], _top_for(pod))
        return marks

    def allocation_hint(self, pod: Pod, node: NodeInfo) -> AllocationHint | None:
        """The zones and devices that would fragment the node least. Every plugin gets this as its `lean`.

        A node that aligns every pod leaves the zone to its NUMA strategy, also for a pod that asks for no locality.
        """
        in_zones = (pod.numa.wants_locality or node.imposes_rules) and locality.is_left_to_packing(pod, node)
        if not (node.exists and (in_zones or (self._applies_to(pod) and not pod.numa.wants_locality))):
            return None
        if not (in_zones or pod.claims or pod.extended):
            return None
        hint = self._packer.allocation_hint(self._shape(pod), node)
        return hint if in_zones else hint._replace(zones=())

    def _applies_to(self, pod: Pod) -> bool:
        if pod.numa.wants_locality:
            return (pod.numa.strategy or self.config.numa_strategy) is Strategy.LEAST_FRAGMENTED
        return self.config.node_strategy is Strategy.LEAST_FRAGMENTED

    def _shape(self, pod: Pod) -> Shape:
        requests = device_requests_of(pod, self.ledger.claims)
        return shape_of(pod, requests.open if requests else (), self.ledger.claims.inventory)


def _top_for(pod: Pod) -> int:
    """The highest score for this pod. As with the other NUMA strategies, a node where it needs fewer zones must win."""
    return locality.STRATEGY_SCORE if pod.numa.wants_locality else TOP_SCORE
