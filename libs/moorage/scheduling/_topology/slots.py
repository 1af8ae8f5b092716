"""The slots of network domains: how many members fit in each, counting whole sub-groups only."""

from typing import NamedTuple

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import ClusterPlugin
from moorage.scheduling._gangs.structure import JobStructure, without_claims
from moorage.scheduling._hierarchies.levels import Level, Required
from moorage.scheduling._placement.placer import Placer


class Slots(NamedTuple):
    """The slots of some nodes for one shape. Nodes without any are left out."""

    rows: Rows
    counts: Numbers
    size: int = 1
    """They count only in multiples of this, each of which must lie in one domain of `required`."""
    required: Required | None = None

    def in_domains(self, level: Level, domains: Numbers) -> Numbers:
        """The slots of each of these domains, whose ids are in ascending order."""
        if not (len(domains) and len(self.rows)):
            return np.zeros(len(domains), dtype=np.int64)
        ids, counts = level.ids[self.rows], self.counts
        if self.required:
            inner = self.required.level
            pairs, where = np.unique(ids << 32 | inner.ids[self.rows], return_inverse=True)
            ids, counts = pairs >> 32, _sums(where, counts * inner.covered[self.rows], len(pairs))
            counts -= counts % self.size
        at = domains.searchsorted(ids).clip(max=len(domains) - 1)
        sums = _sums(at, counts * (domains[at] == ids), len(domains))
        return sums - sums % self.size

    def domains(self, level: Level) -> Numbers:
        """The ids of the level's domains that have one of the nodes, in ascending order."""
        return np.bincount(level.ids[self.rows]).nonzero()[0]

    def children_needed(self, level: Level, below: Level, domains: Numbers, count: int) -> Numbers:
        """For each of the domains, the fewest children that hold so many. Sub-groups that fit in none are split."""
        whole, holds = self._greedily(level, below, domains, count)
        if holds.all():
            return whole
        return np.where(holds, whole, Slots(self.rows, self.counts)._greedily(level, below, domains, count)[0])

    def _greedily(self, level: Level, below: Level, domains: Numbers, count: int) -> tuple[Numbers, Numbers]:
        children, first = np.unique(below.ids[self.rows], return_index=True)
        parents, slots = level.ids[self.rows[first]], self.in_domains(below, children)
        order = np.lexsort((-slots, parents))
        parents, running = parents[order], np.concatenate(([0], slots[order].cumsum()))
        starts, ends = parents.searchsorted(domains), parents.searchsorted(domains, side="right")
        last = running.searchsorted(running[starts] + count)
        return last - starts, (last <= ends).astype(np.int64)


class DomainSlots:
    """Counts the slots of one job's members, as the ledger is at that moment."""

    def __init__(self, structure: JobStructure, placer: Placer) -> None:
        self._structure, self._counter = structure, placer.slots
        self._evaluator = placer.evaluator
        self._cluster_plugins = [each for each in placer.plugins if isinstance(each, ClusterPlugin)]

    def free(self, pods: list[Pod], rows: Rows) -> Slots:
        """For pods of one shape. No placement of their siblings can raise it."""
        pod, structure = pods[0], self._structure
        may_follow_sibling = any(not (each.weight or each.repels) for each in pod.terms) or pod.constraints.spreads
        if not may_follow_sibling and all(each.terms == pod.terms for each in pods) and not self._is_told_apart(pods):
            rows = self._evaluator.filter_nodes(pod, self._cluster_plugins, rows).feasible
        counts = self._counter.free(without_claims(pod, structure.shared_claims(pod)), structure.ignored, rows)
        return self._of(pods, rows, counts[rows])

    def when_empty(self, pods: list[Pod], rows: Rows) -> Slots:
        pod, structure = pods[0], self._structure
        counts = self._counter.when_empty(without_claims(pod, structure.shared_claims(pod)), structure.ignored)
        return self._of(pods, rows, counts[rows])

    def now(self, pod: Pod, pods: list[Pod], rows: Rows) -> tuple[Slots, Numbers]:
        """The slots of the nodes that would take the pod, which is one of `pods`, at once. And their scores."""
        result, structure = self._evaluator.filter_nodes(pod, among=rows), self._structure
        rows, scores = result.feasible, self._evaluator.totals(result)
        counts = self._counter.free(without_claims(pod, structure.shared_claims(pod)), structure.ignored, rows)[rows]
        return self._of(pods, rows, counts), scores[counts > 0]

    def _of(self, pods: list[Pod], rows: Rows, counts: Numbers) -> Slots:
        for term in (each for each in pods[0].terms if each.repels and not each.weight):
            selected = self._structure.selected(term.pods)
            if all(pod.ref.uid in selected and term in pod.terms for pod in pods):
                has_domain = self._structure.ledger.figures.domains(term.topology_key)[rows] > 0
                counts = np.where(has_domain, np.minimum(counts, 1), counts)
        return Slots(rows[counts > 0], counts[counts > 0])

    def _is_told_apart(self, pods: list[Pod]) -> bool:
        """Whether the rules of placed pods may keep the first pod off a node, and not the others."""
        has_rules = self._structure.ledger.repelling or self._structure.ledger.nominee_rules
        return bool(has_rules) and len({self._structure.roles[pod.ref.uid] for pod in pods}) > 1


def _sums(at: Rows, counts: Numbers, length: int) -> Numbers:
    return np.bincount(at, counts, length).astype(np.int64)
