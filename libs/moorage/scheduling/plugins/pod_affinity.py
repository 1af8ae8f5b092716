"""Inter-pod affinity and anti-affinity: the pod's own terms, and the terms of placed pods that select it."""

from collections.abc import Hashable, Iterator

import numpy as np

from moorage.model.neighbours import PodTerm
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import (
    AntiAffinityRemoved,
    ClusterEvent,
    NamespaceChanged,
    NodeChanged,
    PodAdded,
    PodRemoved,
)
from moorage.scheduling._cluster.nodes import Kin
from moorage.scheduling._cluster.pod_counts import Query, per_domain
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import SAME_FOR_ALL_PODS, TOP_SCORE, ClusterPlugin, Exclusion


class PodAffinity(ClusterPlugin):
    name = "pod-affinity"
    events = (NodeChanged, PodAdded, PodRemoved, AntiAffinityRemoved, NamespaceChanged)
    weight = 2

    def key(self, pod: Pod) -> Hashable | None:
        pod_counts = self.ledger.pod_counts
        return (
            SAME_FOR_ALL_PODS if pod.terms or (pod_counts.terms and any(pod_counts.terms_about(Kin.of(pod)))) else None
        )

    def queueing_hint(self, pod: Pod, change: ClusterEvent) -> bool:
        """A pod without rules of its own is kept off nodes only by the anti-affinity of others."""
        if isinstance(change, NodeChanged):  # a node's labels define its topology domains
            return pod.has_inter_pod_constraints or bool(self.ledger.repelling)
        return pod.has_inter_pod_constraints or not isinstance(change, PodAdded | PodRemoved)

    def exclusions(self, pod: Pod) -> Iterator[Exclusion]:
        pod_counts, kin, required = self.ledger.pod_counts, Kin.of(pod), [term for term in pod.terms if not term.weight]
        if wanted := [term for term in required if not term.repels]:
            # As in kube-scheduler, only a pod that meets all of the terms counts for any.
            counts = pod_counts.per_node(Query(tuple(term.pods for term in wanted), with_nominated=False))
            near = [self._near(term, counts) for term in wanted]
            is_first = not any(each.any() for each in near) and all(
                pod_counts.includes(term.pods, kin) for term in wanted
            )
            for term, found in zip(wanted, near, strict=True):
                out = (self.ledger.figures.domains(term.topology_key) if is_first else found) == 0
                yield out, Refusal("pod affinity not matched", f"it needs {term.pods} in the same {term.topology_key}")
        for term in (term for term in required if term.repels):
            detail = f"there are {term.pods} in the same {term.topology_key}"
            yield self._near(term, pod_counts.per_node(Query((term.pods,)))) > 0, Refusal("pod anti-affinity", detail)
        for term in sorted((t for t in pod_counts.terms_about(kin) if t.repels and not t.weight), key=repr):
            detail = f"it keeps {term.pods} out of its {term.topology_key}"
            yield (
                self._near(term, pod_counts.holders(term)) > 0,
                Refusal("anti-affinity of a pod that is already placed", detail),
            )

    def rank(self, pod: Pod, rows: Rows) -> Numbers:
        """Scores by the preferred terms. A placed pod's required affinity counts as a preference of weight one."""
        pod_counts = self.ledger.pod_counts
        pulls = [(term, pod_counts.per_node(Query((term.pods,)))) for term in pod.terms if term.weight]
        pulls += [
            (term, pod_counts.holders(term))
            for term in pod_counts.terms_about(Kin.of(pod))
            if term.weight or not term.repels
        ]
        totals = np.zeros(len(rows), dtype=np.int64)
        for term, counts in pulls:
            totals += (term.weight or 1) * (-1 if term.repels else 1) * self._near(term, counts)[rows]
        totals -= totals.min()
        return totals * TOP_SCORE // max(int(totals.max()), 1)

    def _near(self, term: PodTerm, counts: Numbers) -> Numbers:
        """By row, the sum of `counts` over the node's topology domain."""
        domains = self.ledger.figures.domains(term.topology_key)
        return per_domain(domains, counts)[domains]
