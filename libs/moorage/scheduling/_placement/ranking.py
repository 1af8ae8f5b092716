"""Finds the best nodes for a pod without scoring every node again.

Pods for which all plugins have equal keys share one array of total scores, in which only changed nodes are scored
again. A `CostlyPlugin` enters it with its ceiling, and really runs only for a node that comes out on top. The result is
the one that running every plugin on every node would give.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from moorage._compat import keep_old_members
from moorage.model.placements import NodeScore, Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, look_up
from moorage.scheduling._framework.plugin import TOP_SCORE, ClusterPlugin, CostlyPlugin, Mask, Plugin
from moorage.scheduling._placement.evaluation import Evaluator, scaled

_OUT = -(2**61)
"""The total score of a refused node. It stays below zero whatever is added to it."""
_KEPT_SCORES = 8_000_000
_KEPT_CACHES = 1024
_KEPT_PARTS = 128


class Best(NamedTuple):
    """The best nodes for a pod."""

    scores: tuple[NodeScore, ...]
    """Their scores, best first. Empty if no node fits, or after a `fatal` refusal, which blames the pod."""
    candidates: int
    """How many nodes passed every plugin but the costly ones."""


class _ScoreCache:
    """Every node's total score for pods with one set of keys, from the plugins that judge each node alone."""

    def __init__(self, ledger: Ledger, evaluator: Evaluator, pod: Pod, rules: list[tuple[Plugin, Hashable]]) -> None:
        self._ledger, self._evaluator = ledger, evaluator
        self._cheap = [plugin for plugin, _ in rules if not isinstance(plugin, CostlyPlugin)]
        self._costly = [(plugin, key) for plugin, key in rules if isinstance(plugin, CostlyPlugin)]
        self._position, self._names = ledger.all_changes.position, ledger.name_ranks
        self._described = ledger.node_changes.position
        self._of_usage = [plugin for plugin in self._cheap if plugin.reads_usage]
        self._most_changes = 0 if any(plugin.in_bulk for plugin in self._cheap) else 64 + len(ledger.rows) // 32
        self._parts: dict[int, dict[str, int]] = {}
        """By row, each plugin's weighted score, for the nodes that were scored lately."""
        self._costly_results: dict[int, Refusal | None] = {}
        """By row, the refusal of the costly plugins, or None if they have passed the node."""
        self.relative: dict[Plugin, Numbers] = {}
        """The scores of `relative` plugins that differ between nodes, and must be scaled. Not in `total_scores`."""
        self._levels: dict[Plugin, int] = {}
        """The score of each `relative` plugin that gives all nodes the same."""
        self._fixed: dict[str, Numbers] = {}
        """By plugin and row, the weighted scores that do not depend on usage."""

        fixed = evaluator.filter_nodes(pod, only=[plugin for plugin in self._cheap if not plugin.reads_usage])
        self._is_possible = np.zeros(len(ledger.table), dtype=np.bool_)
        self._is_possible[fixed.feasible] = True
        for plugin, column in ((plugin, column) for plugin, column in fixed.marks if plugin.weight):
            marks = column[fixed.feasible]
            if not plugin.relative:
                self._fixed[plugin.name] = plugin.weight * column
            elif len(marks) and marks.min() == marks.max():
                self._levels[plugin] = int(marks[0])
            else:
                self.relative[plugin] = column.copy()
        self._even = {plugin.name: plugin.weight * TOP_SCORE * bool(level) for plugin, level in self._levels.items()}
        result = evaluator.filter_nodes(pod, only=self._of_usage, among=fixed.feasible)
        rows, totals = result.feasible, np.full(len(result.feasible), sum(self._even.values()))
        for scores in (*self._fixed.values(), *(each.weight * column for each, column in result.marks if each.weight)):
            totals += scores[rows]
        for plugin, _ in self._costly:
            totals += plugin.weight * plugin.ceilings(pod, rows)
        self.total_scores: Numbers = np.full(len(ledger.table), _OUT)
        """By row, the total score and the tie-break by name in one integer. Negative for a refused node."""
        self.total_scores[rows] = (totals + 1) * len(ledger.rows) - 1 - ledger.by_name(rows)
        self.is_candidate = self.total_scores >= 0
        self.candidates = len(rows)
        for plugin, key in self._costly[:1]:
            self.total_scores[evaluator.known_refused(plugin, key)] = _OUT

    def catch_up(self, pod: Pod) -> bool:
        """Scores the changed nodes again. Returns False if the cache must be rebuilt, or that would be quicker."""
        ledger = self._ledger
        changed, self._position = ledger.all_changes.since(self._position), ledger.all_changes.position
        if len(self._parts) > _KEPT_PARTS:
            self._parts.clear()
        if changed is None or ledger.name_ranks is not self._names or len(changed) > self._most_changes:
            return False
        described, self._described = ledger.node_changes.since(self._described), ledger.node_changes.position
        anew = set(changed if described is None else described)
        return all(self._score_node(pod, row, anew=row in anew) for row in set(changed))

    def run_costly(self, pod: Pod, row: int) -> Refusal | None:
        """Runs the costly plugins on the node, and lowers its total from their ceilings to their scores.

        Returns their refusal, if any. A `fatal` one leaves the total as it is.
        """
        if row not in self._costly_results or (self._costly_results[row] is None and row not in self._parts):
            scores = []
            for plugin, key in self._costly:
                if isinstance(verdict := self._evaluator.verdict(plugin, key, pod, row), Refusal):
                    self._costly_results[row] = verdict
                    self.total_scores[row] = self.total_scores[row] if verdict.fatal else _OUT
                    return verdict
                scores.append((plugin, verdict))
            if row not in self._parts:
                self._score_node(pod, row, anew=False)
            self._costly_results[row], parts = None, self._parts[row]
            for plugin, score in scores:
                if plugin.weight and (lost := parts[plugin.name] - plugin.weight * score):
                    parts[plugin.name] -= lost
                    self.total_scores[row] -= lost * len(self._ledger.rows)
        return self._costly_results[row]

    def parts(self, row: int) -> dict[str, int]:
        return self._parts[row]

    def _describe(self, pod: Pod, node: NodeInfo) -> bool:
        """Runs the plugins that read no usage on a changed node. False if a score in `_levels` no longer holds."""
        self._is_possible[node.row] = False
        for plugin in (each for each in self._cheap if node.exists and not each.reads_usage):
            if isinstance(verdict := plugin.judge(pod, node), Refusal):
                return True
            if plugin in self.relative:
                self.relative[plugin][node.row] = verdict
            elif plugin.name in self._fixed:
                self._fixed[plugin.name][node.row] = plugin.weight * verdict
            elif verdict != self._levels.get(plugin, verdict):
                return False
        self._is_possible[node.row] = node.exists
        return True

    def _score_node(self, pod: Pod, row: int, *, anew: bool) -> bool:
        """Scores one node. `anew` if the Node itself has changed, not only its pods. False calls for a rebuild."""
        node, parts = self._ledger.rows[row], self._even.copy()
        self._costly_results.pop(row, None)
        if anew and not self._describe(pod, node):
            return False
        fits = bool(self._is_possible[row]) and node.exists
        for plugin in self._of_usage if fits else ():
            if isinstance(verdict := plugin.judge(pod, node), Refusal):
                fits = False
                break
            if plugin.weight:
                parts[plugin.name] = plugin.weight * verdict
        for name, scores in self._fixed.items():
            parts[name] = int(scores[row])
        self.candidates += fits - bool(self.is_candidate[row])
        self.is_candidate[row] = fits
        if not fits:
            self.total_scores[row] = _OUT
            return True
        for plugin, _ in self._costly:
            if plugin.weight:
                parts[plugin.name] = plugin.weight * plugin.ceiling(pod, node)
        self._parts[row] = parts
        self.total_scores[row] = (sum(parts.values()) + 1) * len(self._ledger.rows) - 1 - int(self._names[row])
        return True


@keep_old_members
class Ranker:
    """Ranks nodes from a `_ScoreCache` for each set of keys that pods have had lately."""

    def __init__(self, ledger: Ledger, plugins: Sequence[Plugin], evaluator: Evaluator) -> None:
        self._ledger, self._evaluator = ledger, evaluator
        self._local = [plugin for plugin in plugins if not isinstance(plugin, ClusterPlugin)]
        self._cluster_plugins = [plugin for plugin in plugins if isinstance(plugin, ClusterPlugin)]
        self._caches: LRUCache[tuple[Hashable, ...], _ScoreCache] = LRUCache(
            _KEPT_SCORES, getsizeof=lambda cache: max(len(cache.total_scores), _KEPT_SCORES // _KEPT_CACHES)
        )

    def best(self, pod: Pod, count: int, within: Mask | None = None) -> Best:
        """The best `count` nodes for the pod, of those `within` a mask: highest total score first, then by name."""
        cache = self._current(pod)
        bonus, extras, candidates = self._cluster_wide(pod, cache, within)
        total_scores = cache.total_scores if bonus is None else cache.total_scores + bonus
        found: dict[int, int] = {}
        while len(found) < count and total_scores[row := int(total_scores.argmax())] >= 0:
            before = int(cache.total_scores[row])
            if (refusal := cache.run_costly(pod, row)) and refusal.fatal:
                break
            if cache.total_scores[row] == before:
                found[row], total_scores[row] = int(total_scores[row]), _OUT
            elif bonus is not None:
                total_scores[row] = cache.total_scores[row] + bonus[row]
        else:
            refusal = None
        for row, total_score in found.items():
            total_scores[row] = total_score
        scores = []
        for row in () if refusal else found:
            parts = cache.parts(row) | {name: int(each[row]) for name, each in extras.items()}
            scores.append(NodeScore(self._ledger.rows[row].name, sum(parts.values()), dict(sorted(parts.items()))))
        return Best(tuple(scores), candidates)

    def _current(self, pod: Pod) -> _ScoreCache:
        keys = tuple([plugin.key(pod) for plugin in self._local])
        if (cache := look_up(self._caches, keys)) and cache.catch_up(pod):
            return cache
        rules = [(plugin, key) for plugin, key in zip(self._local, keys, strict=True) if key is not None]
        self._caches[keys] = cache = _ScoreCache(self._ledger, self._evaluator, pod, rules)
        return cache

    def _cluster_wide(
        self, pod: Pod, cache: _ScoreCache, within: Mask | None
    ) -> tuple[Numbers | None, dict[str, Numbers], int]:
        """Runs what depends on other nodes, and so is not cached: cluster plugins, and scaling relative scores.

        Returns what to add to the totals, each plugin's part by row, and how many candidates are left.
        """
        overall = [plugin for plugin in self._cluster_plugins if plugin.key(pod) is not None]
        if not (overall or cache.relative) and within is None:
            return None, {}, cache.candidates
        allowed = cache.is_candidate if within is None else cache.is_candidate & within
        for out, _ in (exclusion for each in overall for exclusion in each.exclusions(pod)):
            allowed = allowed & ~out
        rows, extras = allowed.nonzero()[0], {}
        bonus = np.where(allowed, 0, _OUT)
        scores = [(plugin, column[rows]) for plugin, column in cache.relative.items()]
        scores += [(plugin, plugin.rank(pod, rows)) for plugin in overall if plugin.weight and len(rows)]
        for plugin, marks in scores:
            extras[plugin.name] = part = np.zeros(len(allowed), dtype=np.int64)
            part[rows] = scaled(plugin, marks)
            bonus += part * len(self._ledger.rows)
        return bonus, extras, len(rows)
