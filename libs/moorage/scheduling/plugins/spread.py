"""Topology spread constraints, and the default soft spreading of replicas for a pod that sets none."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from moorage.model.neighbours import CONTROLLER, PodSelection, Spread
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.model.selectors import equalities, selects
from moorage.scheduling._cluster.events import ClusterEvent, NodeChanged, PodAdded, PodRemoved
from moorage.scheduling._cluster.pod_counts import Query, per_domain
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import SAME_FOR_ALL_PODS, TOP_SCORE, ClusterPlugin, Exclusion, Mask
from moorage.scheduling.plugins._resource_scores import ResourceScores

_DEFAULT_SKEWS = {"kubernetes.io/hostname": 3, "topology.kubernetes.io/zone": 5}
_PRECISION = 100


class TopologySpread(ClusterPlugin):
    name = "spread"
    events = (NodeChanged, PodAdded, PodRemoved)
    weight = 2

    @cached_property
    def _resource_scores(self) -> ResourceScores:
        return ResourceScores(self.ledger, self.config)

    def key(self, pod: Pod) -> Hashable | None:
        """A replica without constraints is spread too, unless that would undo the packing of its GPUs."""
        is_spread = pod.constraints.spreads or (pod.is_replica and not self._resource_scores.packs_gpus_of(pod))
        return SAME_FOR_ALL_PODS if is_spread else None

    def queueing_hint(self, pod: Pod, change: ClusterEvent) -> bool:
        return any(each.required for each in pod.constraints.spreads)

    def exclusions(self, pod: Pod) -> Iterator[Exclusion]:
        rules = [each for each in pod.constraints.spreads if each.required]
        for rule in rules:
            domains, _, counts, fewest = self._tally(pod, rule, rules)
            itself = rule.selector is not None and selects(rule.selector, pod.labels)
            yield domains == 0, Refusal("a topology label is missing", f"it lacks {rule.topology_key}")
            detail = (
                f"its {rule.topology_key} would be more than {rule.max_skew} ahead of the emptiest, which has {fewest}"
            )
            yield counts[domains] + itself - fewest > rule.max_skew, Refusal("topology spread", detail)

    def rank(self, pod: Pod, rows: Rows) -> Numbers:
        """Scores the emptier domains higher. As in kube-scheduler, a pod weighs more the more domains there are."""
        own = [each for each in pod.constraints.spreads if not each.required]
        replicas = equalities({CONTROLLER: pod.controller})
        rules = (
            own if pod.constraints.spreads else [Spread(key, skew, replicas) for key, skew in _DEFAULT_SKEWS.items()]
        )
        labelled, crowding = self._labelled(own)[rows], np.zeros(len(rows), dtype=np.int64)
        for rule in rules:
            domains = self.ledger.figures.domains(rule.topology_key)[rows]
            weight = round(_PRECISION * math.log(np.count_nonzero(np.bincount(domains[labelled])) + 2))
            counts = self._counts(pod, rule, self._counted(pod, rule, own))
            crowding += (domains > 0) * (counts[domains] * weight + (rule.max_skew - 1) * _PRECISION)
        most, least = (int(crowding[labelled].max()), int(crowding[labelled].min())) if labelled.any() else (0, 0)
        return labelled * (TOP_SCORE * (most + least - crowding) // most if most else np.full(len(rows), TOP_SCORE))

    def full_for(self, pod: Pod, rows: Rows, newcomer: Pod) -> Mask:
        """The nodes on which the newcomer would break a constraint of pods like `pod`, nominated for these rows."""
        full = np.zeros(len(self.ledger.table), dtype=np.bool_)
        rules = [each for each in pod.constraints.spreads if each.required]
        for rule in rules if newcomer.ref.namespace == pod.ref.namespace else ():
            if rule.selector is not None and selects(rule.selector, newcomer.labels):
                domains, counted, counts, fewest = self._tally(pod, rule, rules)
                at_limit = domains[rows][counts[domains[rows]] - fewest >= rule.max_skew]
                full |= counted & np.isin(domains, at_limit)
        return full

    def _tally(self, pod: Pod, rule: Spread, rules: Sequence[Spread]) -> tuple[Numbers, Mask, Numbers, int]:
        """The domain of each row, the rows that count, the count of each domain, and the count of the emptiest."""
        domains, counted = self.ledger.figures.domains(rule.topology_key), self._counted(pod, rule, rules)
        counts = self._counts(pod, rule, counted)
        present = (
            np.bincount(domains[self._in_own_pool(counted) if rule.within_affinity else counted], minlength=len(counts))
            > 0
        )
        certain = self._counts(pod, rule, counted, with_nominated=False) if self.ledger.nominated else counts
        fewest = int(certain[present].min()) if present.sum() >= rule.min_domains else 0
        return domains, counted, counts, fewest

    def _labelled(self, rules: Sequence[Spread]) -> Mask:
        mask = self.ledger.table.exists
        for rule in rules:
            mask = mask & (self.ledger.figures.domains(rule.topology_key) > 0)
        return mask

    def _in_own_pool(self, mask: Mask) -> Mask:
        """Narrows the mask to this node pool. Other pools' nodes make no domain, but their pods count in ours."""
        if not (pools := self.config.pools).names:
            return mask
        own = self.config.pool
        return mask & (self.ledger.figures.of(("pool", own), lambda node: pools.of_node(node.node.labels) == own) > 0)

    def _counted(self, pod: Pod, rule: Spread, rules: Sequence[Spread]) -> Mask:
        """The mask of the nodes whose pods count for the constraint."""
        figures, constraints, mask = self.ledger.figures, pod.constraints, self._labelled(rules)
        if rule.within_affinity and (constraints.node_selector or constraints.node_terms):
            key = constraints.node_selector, constraints.node_terms
            mask = mask & (figures.of(key, lambda node: constraints.allow(node.name, node.node.labels)) > 0)
        if rule.within_tolerations:
            hard = ("NoSchedule", "NoExecute")
            tolerated = figures.of(
                ("taints", constraints.tolerations),
                lambda n: all(constraints.tolerates(t) for t in n.node.taints if t.effect in hard),
            )
            mask = mask & (tolerated > 0)
        return mask

    def _counts(self, pod: Pod, rule: Spread, counted: Mask, *, with_nominated: bool = True) -> Numbers:
        """By domain, how many pods the constraint selects. An empty selector selects all, and an absent one none."""
        selection = PodSelection(rule.selector, (pod.ref.namespace,))
        query = Query((selection,), with_terminating=False, with_nominated=with_nominated)
        return per_domain(
            self.ledger.figures.domains(rule.topology_key), self.ledger.pod_counts.per_node(query) * counted
        )
