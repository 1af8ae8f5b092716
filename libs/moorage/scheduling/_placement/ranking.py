"""Finds the best nodes for a pod without scoring every node again.

Pods for which all plugins have equal keys share one array of total scores, in which only changed nodes are scored
again, and only once for each node class. A `CostlyPlugin` enters it with its ceiling, and really runs only for a node
that comes out on top. The result is the one that running every plugin on every node would give.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from moorage._compat import keep_old_members
from moorage.model.placements import NodeScore, Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.node_classes import class_of
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, look_up
from moorage.scheduling._framework.plugin import ClusterPlugin, CostlyPlugin, Mask, Plugin, is_built_in
from moorage.scheduling._placement.evaluation import Evaluator, scaled
from moorage.scheduling._placement.fixed_scores import OUT, FixedScores

_KEPT_SCORES = 8_000_000
_KEPT_CACHES = 1024
_KEPT_PARTS = 128
_KEPT_CLASSES = 512

_Rule = tuple[Plugin, Hashable]
"""A plugin that applies to a pod, with its key."""


class Best(NamedTuple):
    """The best nodes for a pod."""

    scores: tuple[NodeScore, ...]
    """Their scores, best first. Empty if no node fits, or after a `fatal` refusal, which blames the pod."""
    candidates: int
    """How many nodes passed every plugin but the costly ones."""


class _Parts(NamedTuple):
    """Some plugins' weighted scores for one node, with ceilings for the costly ones."""

    total: int
    by_plugin: dict[str, int]


_REFUSED = _Parts(-1, {})


class _ScoreCache:
    """Every node's total score for pods with one set of keys, from the plugins that judge each node alone."""

    def __init__(self, ledger: Ledger, evaluator: Evaluator, pod: Pod, fixed: FixedScores, rules: list[_Rule]) -> None:
        """`rules` are those that read usage."""
        self.fixed = fixed
        self._ledger, self._evaluator, self._position = ledger, evaluator, ledger.all_changes.position
        self._costly = [(plugin, key) for plugin, key in rules if isinstance(plugin, CostlyPlugin)]
        cheap = [plugin for plugin, _ in rules if not isinstance(plugin, CostlyPlugin)]
        self._plugins = [*cheap, *(plugin for plugin, _ in self._costly)]
        self._is_by_class = all(plugin.by_node_class and is_built_in(plugin) for plugin in self._plugins)
        self._is_in_bulk = any(plugin.in_bulk for plugin in cheap)
        self._of_class: dict[object, _Parts] = {}
        self._changed: set[int] = set()
        """The rows that were scored again, about which the evaluator is unlikely to know anything."""
        self._scores: dict[int, NodeScore] = {}
        """By row, the scores of the nodes that the costly plugins have passed lately."""
        self._refusals: dict[int, Refusal] = {}
        """By row, the refusals of the costly plugins."""

        result = evaluator.filter_nodes(pod, only=cheap, among=(fixed.total_scores >= 0).nonzero()[0])
        rows = result.feasible
        totals = np.zeros(len(rows), dtype=np.int64)
        for plugin, column in ((plugin, column) for plugin, column in result.marks if plugin.weight):
            totals += plugin.weight * column[rows]
        for plugin in (plugin for plugin, _ in self._costly if plugin.weight):
            totals += plugin.weight * plugin.ceilings(pod, rows)
        self.total_scores: Numbers = np.full(len(ledger.table), OUT)
        """By row, the total score and the tie-break by name in one integer. Negative for a refused node."""
        self.total_scores[rows] = fixed.total_scores[rows] + totals * len(ledger.rows)
        self.is_candidate = self.total_scores >= 0
        self.candidates = len(rows)
        for plugin, key in self._costly[:1]:
            self.total_scores[evaluator.known_refused(plugin, key)] = OUT

    def catch_up(self, pod: Pod) -> bool:
        """Scores the changed nodes again. Returns False if the cache must be rebuilt, or that would be quicker."""
        ledger, size = self._ledger, len(self._ledger.rows)
        if (changed := ledger.all_changes.few_since(self._position, size)) is None or (changed and self._is_in_bulk):
            return False
        self._position = ledger.all_changes.position
        if len(self._scores) > _KEPT_PARTS:
            self._scores.clear()
        self._changed |= changed
        for row in changed:
            self._scores.pop(row, None)
            self._refusals.pop(row, None)
            fixed = self.fixed.total_scores.item(row)
            total = self._parts(pod, ledger.rows[row]).total if fixed >= 0 else -1
            self.total_scores[row] = fixed + total * size if total >= 0 else OUT
            if (total >= 0) != self.is_candidate.item(row):
                self.is_candidate[row] = total >= 0
                self.candidates += 1 if total >= 0 else -1
        return True

    def run_costly(self, pod: Pod, row: int) -> NodeScore | Refusal:
        """Runs the costly plugins on the node, and lowers its total from their ceilings to their scores.

        A `fatal` refusal leaves the total as it is.
        """
        if known := self._scores.get(row) or self._refusals.get(row):
            return known
        node, scores = self._ledger.rows[row], {}
        for plugin, key in self._costly:
            verdict = (
                plugin.judge(pod, node) if row in self._changed else self._evaluator.verdict(plugin, key, pod, row)
            )
            if isinstance(verdict, Refusal):
                self._refusals[row] = verdict
                self.total_scores[row] = self.total_scores[row] if verdict.fatal else OUT
                return verdict
            if plugin.weight:
                scores[plugin.name] = plugin.weight * verdict
        parts = self._parts(pod, node).by_plugin | scores
        self.total_scores[row] = self.fixed.total_scores.item(row) + sum(parts.values()) * len(self._ledger.rows)
        self._scores[row] = score = _node_score(node.name, parts | self.fixed.parts(row))
        return score

    def _parts(self, pod: Pod, node: NodeInfo) -> _Parts:
        if not self._is_by_class:
            return self._judge(pod, node)
        node_class = node.node_class or class_of(node, self._ledger)
        if (parts := self._of_class.get(node_class)) is None:
            if len(self._of_class) >= _KEPT_CLASSES:
                self._of_class.clear()
            parts = self._of_class[node_class] = self._judge(pod, node)
        return parts

    def _judge(self, pod: Pod, node: NodeInfo) -> _Parts:
        parts = {}
        for plugin in self._plugins:
            if isinstance(plugin, CostlyPlugin):
                verdict: Refusal | int = plugin.weight and plugin.ceiling(pod, node)
            else:
                verdict = plugin.judge(pod, node)
            if isinstance(verdict, Refusal):
                return _REFUSED
            if plugin.weight:
                parts[plugin.name] = plugin.weight * verdict
        return _Parts(sum(parts.values()), parts)


def _node_score(node: str, parts: dict[str, int]) -> NodeScore:
    return NodeScore(node, sum(parts.values()), dict(sorted(parts.items())))


def _rules(plugins: Sequence[Plugin], keys: Sequence[Hashable]) -> list[_Rule]:
    return [(plugin, key) for plugin, key in zip(plugins, keys, strict=True) if key is not None]


def _size(scores: FixedScores | _ScoreCache) -> int:
    return max(len(scores.total_scores), _KEPT_SCORES // _KEPT_CACHES)


@keep_old_members
class Ranker:
    """Ranks nodes from a `_ScoreCache` for each set of keys that pods have had lately."""

    def __init__(self, ledger: Ledger, plugins: Sequence[Plugin], evaluator: Evaluator) -> None:
        self._ledger, self._evaluator = ledger, evaluator
        local = [plugin for plugin in plugins if plugin.has("key") and not isinstance(plugin, ClusterPlugin)]
        self._of_node = [each for each in local if not (each.reads_usage or isinstance(each, CostlyPlugin))]
        self._of_usage = [each for each in local if each not in self._of_node]
        self._cluster_plugins = [plugin for plugin in plugins if isinstance(plugin, ClusterPlugin)]
        self._fixed: LRUCache[Hashable, FixedScores] = LRUCache(_KEPT_SCORES // 4, getsizeof=_size)
        self._caches: LRUCache[Hashable, _ScoreCache] = LRUCache(_KEPT_SCORES, getsizeof=_size)

    def best(self, pod: Pod, count: int, within: Mask | None = None) -> Best:
        """The best `count` nodes for the pod, of those `within` a mask: highest total score first, then by name."""
        cache = self._current(pod)
        bonus, extras, candidates = self._cluster_wide(pod, cache, within)
        totals = (cache.total_scores if bonus is None else cache.total_scores + bonus)[: len(self._ledger.rows) or 1]
        found: dict[int, int] = {}
        scores: list[NodeScore] = []
        while len(scores) < count and (total := totals.item(row := int(totals.argmax()))) >= 0:
            before, verdict = cache.total_scores.item(row), cache.run_costly(pod, row)
            if isinstance(verdict, Refusal) and verdict.fatal:
                scores.clear()
                break
            if isinstance(verdict, NodeScore) and cache.total_scores.item(row) == before:
                found[row], totals[row] = total, OUT
                more = {name: each.item(row) for name, each in extras.items()}
                scores.append(_node_score(verdict.node, verdict.by_plugin | more) if more else verdict)
            elif bonus is not None:
                totals[row] = cache.total_scores[row] + bonus[row]
        for row, total in found.items():
            totals[row] = total
        return Best(tuple(scores), candidates)

    def _current(self, pod: Pod) -> _ScoreCache:
        keys = tuple([plugin.key(pod) for plugin in self._of_node])
        usage_keys = tuple([plugin.key(pod) for plugin in self._of_usage])
        cache = look_up(self._caches, (keys, usage_keys))
        if cache and cache.fixed.catch_up(pod) and cache.catch_up(pod):
            return cache
        if not ((fixed := look_up(self._fixed, keys)) and fixed.catch_up(pod)):
            plugins = [plugin for plugin, _ in _rules(self._of_node, keys)]
            self._fixed[keys] = fixed = FixedScores(self._ledger, self._evaluator, pod, plugins)
        cache = _ScoreCache(self._ledger, self._evaluator, pod, fixed, _rules(self._of_usage, usage_keys))
        self._caches[keys, usage_keys] = cache
        return cache

    def _cluster_wide(
        self, pod: Pod, cache: _ScoreCache, within: Mask | None
    ) -> tuple[Numbers | None, dict[str, Numbers], int]:
        """Runs what depends on other nodes, and so is not cached: cluster plugins, and scaling relative scores.

        Returns what to add to the totals, each plugin's part by row, and how many candidates are left.
        """
        overall = [plugin for plugin in self._cluster_plugins if plugin.key(pod) is not None]
        if not (overall or cache.fixed.relative) and within is None:
            return None, {}, cache.candidates
        allowed = cache.is_candidate if within is None else cache.is_candidate & within
        for out, _ in (exclusion for each in overall for exclusion in each.exclusions(pod)):
            allowed = allowed & ~out
        rows, extras = allowed.nonzero()[0], {}
        bonus = np.where(allowed, 0, OUT)
        scores = [(plugin, column[rows]) for plugin, column in cache.fixed.relative.items()]
        scores += [(plugin, plugin.rank(pod, rows)) for plugin in overall if plugin.weight and len(rows)]
        for plugin, marks in scores:
            extras[plugin.name] = part = np.zeros(len(allowed), dtype=np.int64)
            part[rows] = scaled(plugin, marks)
            bonus += part * len(self._ledger.rows)
        return bonus, extras, len(rows)
