"""The score of the plugin `resources`: the weighted mean, over resources, of a score for how full each would be."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from moorage.model._gpus import is_gpu_resource
from moorage.model._scoring import GPU, PACKING, SPREADING, TOP_SHAPE_SCORE, ResourceScoring, Shape
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.model.policies import Strategy
from moorage.model.quantities import CPU, MEMORY, PODS, add
from moorage.model.waivers import Waiver
from moorage.scheduling._cluster.gpus import gpus_asked, gpus_on
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import TOP_SCORE

_ALWAYS_SCORED = (CPU, MEMORY, PODS)
"""The count of pods is among them so that pods without requests spread too. Others count if the pod asks for them."""
_GPU_WEIGHT = 5
"""Enough to outweigh the spreading of CPUs and memory, and too little to outweigh the order of a claim's options."""
_LARGEST_AMOUNT = 2**63 - 1
_LARGEST_SCORED = 2**49
"""Amounts are capped at this, so that their product with `TOP_SCORE` fits in 64 bits."""


class _Term(NamedTuple):
    """One resource's part in the score of one pod."""

    resource: str
    amount: int
    weight: int
    scores: list[int]
    """By the share of the resource that would be left, from 0 to `TOP_SCORE`."""
    shape: Shape


class ResourceScores:
    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        self._ledger, self._settings = ledger, config.resource_scoring
        self._is_off = config.node_strategy is Strategy.LEAST_FRAGMENTED
        self._packs = config.node_strategy is Strategy.MOST_ALLOCATED
        self._reserved = {} if Waiver.RESERVATIONS in config.waivers else ledger.reservations.on_node
        """The nodes where Reservations hold room, which counts as used."""
        self._last: tuple[Pod, int, list[_Term], int] | None = None

    def packs_gpus_of(self, pod: Pod) -> bool:
        """Whether the pod asks for GPUs, and a node scores higher the fewer it has left."""
        if self._is_off or not (gpus := gpus_asked(pod, self._ledger.claims)):
            return False
        term = self._gpu_term(pod, gpus)
        return term.weight > 0 and term.scores[0] > term.scores[-1]

    def of_node(self, pod: Pod, node: NodeInfo) -> int:
        terms, weights = self._terms(pod)
        has, used, total_score, held_gpus = node.node.allocatable, node.used, 0, 0
        if node.name in self._reserved:
            held = self._ledger.reservations.held_on(node)
            used, held_gpus = add(used, held), sum(n for name, n in held.items() if is_gpu_resource(name))
        for resource, amount, weight, scores, _ in terms:
            if resource == GPU:
                total, free = gpus_on(node, self._ledger.claims.inventory)
                free -= held_gpus
            else:
                free = (total := has.get(resource, 0)) - used.get(resource, 0)
            total_score += weight * scores[share_left(free - amount, total)]
        return (total_score + (weights - 1) * self._packs) // weights

    def of_rows(self, pod: Pod, rows: Rows) -> Numbers:
        """As `of_node`. With MostAllocated both round up, so that its scores mirror those of LeastAllocated."""
        terms, weights = self._terms(pod)
        total_scores = np.zeros(len(rows), dtype=np.int64)
        for term in terms:
            total_scores += term.weight * _line(term.shape)[shares_left(self._ledger, term.resource, term.amount, rows)]
        total_scores = (total_scores + (weights - 1) * self._packs) // weights
        for at in positions_of(self._ledger, self._reserved, rows).tolist() if self._reserved else ():
            total_scores[at] = self.of_node(pod, self._ledger.rows[rows[at]])
        return total_scores

    def _terms(self, pod: Pod) -> tuple[list[_Term], int]:
        """The pod's terms, and the sum of their weights. A pod that wants locality is scored by its NUMA strategy."""
        last = self._last
        if last and last[0] is pod and not (pod.claims or pod.extended):
            return last[2], last[3]
        gpus = gpus_asked(pod, self._ledger.claims)
        if not (last and last[0] is pod and last[1] == gpus):
            terms = [] if self._is_off or pod.numa.wants_locality else self._all_terms(pod, gpus)
            self._last = last = pod, gpus, terms, sum(each.weight for each in terms) or 1
        return last[2], last[3]

    def _all_terms(self, pod: Pod, gpus: int) -> list[_Term]:
        amounts, shape = pod.requests | {PODS: 1}, PACKING if self._packs else SPREADING
        others = [n for n in self._settings if n in amounts and not (n in (*_ALWAYS_SCORED, GPU) or is_gpu_resource(n))]
        terms = [self._term(name, name, amounts.get(name, 0), 1, shape) for name in (*_ALWAYS_SCORED, *others)]
        return [*terms, self._gpu_term(pod, gpus)] if gpus else terms

    def _gpu_term(self, pod: Pod, gpus: int) -> _Term:
        """Settings for the very resource that the pod requests, such as `nvidia.com/gpu`, win over those for `gpu`."""
        named = (name for name in sorted(self._settings) if name in pod.requests and is_gpu_resource(name))
        return self._term(next(named, GPU), GPU, gpus, _GPU_WEIGHT, PACKING)

    def _term(self, setting: str, resource: str, amount: int, weight: int, shape: Shape) -> _Term:
        own = self._settings.get(setting) or ResourceScoring()
        shape = own.shape or shape
        return _Term(resource, amount, weight if own.weight is None else own.weight, _listed(shape), shape)


def share_left(left: int, total: int) -> int:
    """From 0 to `TOP_SCORE`."""
    return min(left, _LARGEST_SCORED) * TOP_SCORE // min(total, _LARGEST_SCORED) if left > 0 else 0


def shares_left(ledger: Ledger, resource: str, amount: int, rows: Rows) -> Numbers:
    """How much of the resource each node would have left after giving `amount`, from 0 to `TOP_SCORE`."""
    if resource == GPU:
        totals, free = gpu_totals(ledger, rows), _free_gpus(ledger, rows)
    else:
        totals, free = ledger.table.allocatable(resource, rows), ledger.table.free(resource, rows)
    left = np.minimum(np.maximum(free - min(amount, _LARGEST_AMOUNT), 0), _LARGEST_SCORED)
    shares: Numbers = left * TOP_SCORE // np.minimum(np.maximum(totals, 1), _LARGEST_SCORED)
    return shares


def positions_of(ledger: Ledger, names: Iterable[str], rows: Rows) -> Rows:
    """Where in `rows` the nodes of these names are."""
    return np.isin(rows, [node.row for node in map(ledger.nodes.get, names) if node]).nonzero()[0]


def gpu_totals(ledger: Ledger, rows: Rows) -> Numbers:
    return ledger.usage_figures.at(rows, "gpus", lambda node: _capped(gpus_on(node, ledger.claims.inventory).total))


def _free_gpus(ledger: Ledger, rows: Rows) -> Numbers:
    return ledger.usage_figures.at(rows, "free gpus", lambda node: _capped(gpus_on(node, ledger.claims.inventory).free))


def _capped(amount: int) -> int:
    return min(amount, _LARGEST_AMOUNT)


@lru_cache(maxsize=64)
def _line(shape: Shape) -> Numbers:
    """By the share that is left, the shape's score. It is level before the first point and after the last."""
    used = [utilization * TOP_SCORE // 100 for utilization, _ in shape]
    scores = [score * TOP_SCORE // TOP_SHAPE_SCORE for _, score in shape]
    line: Numbers = np.interp(np.arange(TOP_SCORE, -1, -1), used, scores).round().astype(np.int64)
    return line


@lru_cache(maxsize=64)
def _listed(shape: Shape) -> list[int]:
    return list(map(int, _line(shape)))
