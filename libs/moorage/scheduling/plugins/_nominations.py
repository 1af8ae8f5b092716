"""Keeps a pod from the places where it would break a rule of a nominated pod that is at least as important.

The ledger already holds a nominee's room, ports, devices and anti-affinity. This adds its topology spread, its affinity
to its own kind, and its shared claims, which another pod could take to another node.
"""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from moorage.model.config import PlannerConfig
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import AntiAffinityRemoved, ClusterEvent, NodeChanged, PodAdded, PodRemoved
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import Kin
from moorage.scheduling._cluster.nominee_rules import shared_claims
from moorage.scheduling._cluster.pod_counts import Query
from moorage.scheduling._cluster.tables import Rows
from moorage.scheduling._framework.plugin import SAME_FOR_ALL_PODS, ClusterPlugin, Exclusion, Mask
from moorage.scheduling.plugins.spread import TopologySpread


class Nominations(ClusterPlugin):
    name = "nominations"
    events = (NodeChanged, PodAdded, PodRemoved, AntiAffinityRemoved)

    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        super().__init__(ledger, config)
        self._spread = TopologySpread(ledger, config)

    def key(self, pod: Pod) -> Hashable | None:
        return SAME_FOR_ALL_PODS if self.ledger.nominee_rules and any(self._kept(pod)) else None

    def queueing_hint(self, pod: Pod, change: ClusterEvent) -> bool:
        return bool(self.ledger.nominee_rules) or isinstance(change, AntiAffinityRemoved)

    def exclusions(self, pod: Pod) -> Iterator[Exclusion]:
        yield from sorted(self._kept(pod), key=lambda each: each[1].reason)

    def _kept(self, pod: Pod) -> Iterator[Exclusion]:
        ledger = self.ledger
        for alike in ledger.nominee_rules.alike():
            if self._concerns(alike[0], pod) and len(rows := self._rows(alike, pod)):
                yield self._spread.full_for(alike[0], rows, pod), Refusal("topology spread of a nominated pod")
                yield self._too_far(alike[0], rows, pod), Refusal("pod affinity of a nominated pod")
        for key in shared_claims(pod):
            users = ledger.nominee_rules.by_claim.get(key, {})
            if users and len(self._rows(users.values(), pod)) and not ledger.claims.allocation(key):
                yield ledger.table.exists, Refusal("its claim is kept for a nominated pod", key)

    def _concerns(self, nominee: Pod, pod: Pod) -> bool:
        includes, kin = self.ledger.pod_counts.includes, Kin.of(pod)
        spreads = nominee.constraints.spreads and nominee.ref.namespace == pod.ref.namespace
        return bool(spreads) or any(includes(term.pods, kin) for term in nominee.terms if not term.repels)

    def _rows(self, nominees: Iterable[Pod], pod: Pod) -> Rows:
        """The rows of the nominees that hold their place against the pod. Those of its own job do not."""
        job = pod.gang_name or pod.ref.uid
        others = (each for each in nominees if (each.gang_name or each.ref.uid) != job)
        infos = filter(None, (self.ledger.pods.get(each.ref.uid) for each in others if each.priority >= pod.priority))
        return np.array([self.ledger.nodes[each.node].row for each in infos], dtype=np.intp)

    def _too_far(self, nominee: Pod, rows: Rows, pod: Pod) -> Mask:
        """A nominee that is the first of its kind may go anywhere, but only until another is placed."""
        pod_counts, far = self.ledger.pod_counts, np.zeros(len(self.ledger.table), dtype=np.bool_)
        wanted = [term for term in nominee.terms if not (term.weight or term.repels)]
        if wanted and all(pod_counts.includes(term.pods, Kin.of(pod)) for term in wanted):
            certain = pod_counts.per_node(Query(tuple(term.pods for term in wanted), with_nominated=False))
            for term in () if certain.any() else wanted:
                domains = self.ledger.figures.domains(term.topology_key)
                far |= (domains > 0) & ~np.isin(domains, domains[rows])
        return far
