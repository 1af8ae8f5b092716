"""Runs the plugins' filters and scores over all nodes for one pod, and caches their marks.

A mark is a plugin's verdict on a node as an integer: the score, or a negative number for a refusal. Marks are cached by
`Plugin.key`, so pods that differ only in what a plugin does not read share its work. The cache changes no result: a
mark is dropped whenever its node changes.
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
from moorage.scheduling._cluster.tables import Journal, Numbers, Rows, look_up
from moorage.scheduling._framework.plugin import TOP_SCORE, ClusterPlugin, CostlyPlugin, Plugin

_UNJUDGED = np.iinfo(np.int64).min
_CACHED_MARKS = 8_000_000
_CACHED_KEYS = 4096


class Refused(NamedTuple):
    """The nodes that this plugin was the first to refuse, and its marks for them."""

    plugin: Plugin
    rows: Rows
    marks: Numbers


class FilterResult(NamedTuple):
    """Which nodes passed the filters for a pod, and which plugin refused each of the others."""

    pod: Pod
    feasible: Rows
    marks: list[tuple[Plugin, Numbers]]
    """Each plugin that applies to the pod, with its marks by row."""
    refused: list[Refused]
    closer: dict[int, Refusal]
    """By row, the refusals from a longer device search than the filter runs. They replace the filter's own."""
    candidates: Rows
    """The nodes that passed every plugin but the costly ones. Scores are scaled among these."""

    def refusals(self) -> list[Refusal]:
        """One refusal for each reason, without details."""
        return [plugin.refusal_for(mark) for plugin, _, marks in self.refused for mark in set(marks.tolist())]


def scaled(plugin: Plugin, marks: Numbers) -> Numbers:
    """The plugin's scores times its weight, after scaling those of a `relative` plugin."""
    return plugin.weight * (marks * TOP_SCORE // int(marks.max(initial=1)) if plugin.relative else marks)


class _Column:
    """One plugin's cached marks for one key, by row."""

    def __init__(self, journal: Journal, size: int) -> None:
        self.size = size
        self._journal = journal
        self._position = journal.position
        self._marks: Numbers = np.full(size, _UNJUDGED, dtype=np.int64)

    def current(self) -> Numbers:
        """The marks, after resetting those of the nodes that have changed."""
        if self._position == self._journal.position:
            return self._marks
        changed = self._journal.since(self._position)
        self._position = self._journal.position
        if changed is None:
            self._marks = np.full(self.size, _UNJUDGED, dtype=np.int64)
        else:
            self._marks[changed] = _UNJUDGED
        return self._marks


@keep_old_members
class Evaluator:
    """Filters and scores nodes with the plugins, running the costly ones last."""

    def __init__(self, ledger: Ledger, plugins: Sequence[Plugin]) -> None:
        self._ledger = ledger
        self._plugins = sorted(plugins, key=lambda plugin: isinstance(plugin, CostlyPlugin))
        self._columns: LRUCache[tuple[str, Hashable], _Column] = LRUCache(
            _CACHED_MARKS, getsizeof=lambda column: max(column.size, _CACHED_MARKS // _CACHED_KEYS)
        )

    def filter_nodes(self, pod: Pod, only: Sequence[Plugin] | None = None, among: Rows | None = None) -> FilterResult:
        """Runs the filters, or `only` these plugins, on all nodes, or on the rows `among`."""
        candidates = rows = self._ledger.table.exists.nonzero()[0] if among is None else among
        columns, refused = [], []
        for plugin in self._plugins if only is None else only:
            if (key := plugin.key(pod)) is None:
                continue
            column = self._column(plugin, key)
            marks = column[rows]
            if len(rows) and marks.min() < 0:
                if len(unjudged := rows[marks == _UNJUDGED]):
                    column[unjudged] = plugin.mark(pod, unjudged)
                    marks = column[rows]
                if (out := marks < 0).any():
                    refused.append(Refused(plugin, rows[out], marks[out]))
                    rows = rows[~out]
            columns.append((plugin, column))
            candidates = candidates if isinstance(plugin, CostlyPlugin) else rows
        return FilterResult(pod, rows, columns, refused, {}, candidates)

    def verdict(self, plugin: Plugin, key: Hashable, pod: Pod, row: int) -> Refusal | int:
        """One plugin's cached verdict on one node. A refusal comes without its detail."""
        column = self._column(plugin, key)
        if (mark := column.item(row)) == _UNJUDGED:
            found = plugin.judge(pod, self._ledger.rows[row])
            column[row] = mark = plugin.mark_for(found) if isinstance(found, Refusal) else found
        return plugin.refusal_for(mark) if mark < 0 else mark

    def known_refused(self, plugin: Plugin, key: Hashable) -> Rows:
        """The rows that the plugin has already refused, except by `fatal` refusals, which blame the pod."""
        column = self._column(plugin, key)
        rows: Rows = ((column < 0) & (column != _UNJUDGED)).nonzero()[0]
        fatal = [mark for mark in set(column[rows].tolist()) if plugin.refusal_for(mark).fatal]
        return rows[~np.isin(column[rows], fatal)] if fatal else rows

    def fits(self, pod: Pod, node: NodeInfo) -> bool:
        """Whether the pod certainly passes every filter on this node."""
        return self.first_refusal(pod, node) is None

    def first_refusal(self, pod: Pod, node: NodeInfo) -> tuple[Plugin, Refusal] | None:
        """Runs the filters on one node, without the cache, until one refuses."""
        for plugin in self._plugins:
            if plugin.key(pod) is not None and (refusal := plugin.filter(pod, node)):
                return plugin, refusal
        return None

    def ranked(self, result: FilterResult) -> Rows:
        """The indices into `result.feasible`, best node first."""
        return (-self._total_scores(result)[0]).argsort()

    def totals(self, result: FilterResult) -> Numbers:
        """The total score of each of `result.feasible`."""
        return self._total_scores(result)[1]

    def best(self, result: FilterResult, count: int) -> tuple[NodeScore, ...]:
        """The scores of the best `count` feasible nodes, best first."""
        rows = result.feasible
        total_score, totals, scores = self._total_scores(result)
        best = []
        for _ in range(min(count, len(rows))):
            at = total_score.argmax()
            total_score[at] = _UNJUDGED
            parts = {name: int(marks[at]) for name, marks in sorted(scores.items())}
            best.append(NodeScore(self._ledger.rows[rows[at]].name, int(totals[at]), parts))
        return tuple(best)

    def _total_scores(self, result: FilterResult) -> tuple[Numbers, Numbers, dict[str, Numbers]]:
        """For the feasible nodes: a sort key (the total, then the name), the totals, and each plugin's part."""
        rows, among, scores = result.feasible, result.candidates, {}
        for plugin, column in result.marks:
            if isinstance(plugin, CostlyPlugin) and plugin.weight:
                scores[plugin.name] = scaled(plugin, column[rows])
            elif plugin.weight and len(rows):
                marks = plugin.rank(result.pod, among) if isinstance(plugin, ClusterPlugin) else column[among]
                scores[plugin.name] = scaled(plugin, marks)[among.searchsorted(rows)]
        totals = sum(scores.values(), np.zeros(len(rows), dtype=np.int64))
        return totals * len(self._ledger.rows) - self._ledger.by_name(rows), totals, scores

    def _column(self, plugin: Plugin, key: Hashable) -> Numbers:
        size = len(self._ledger.table)
        if isinstance(plugin, ClusterPlugin):
            return np.full(size, _UNJUDGED, dtype=np.int64)
        column = look_up(self._columns, (plugin.name, key))
        if column is None or column.size != size:
            journal = self._ledger.all_changes if plugin.reads_usage else self._ledger.node_changes
            self._columns[plugin.name, key] = column = _Column(journal, size)
        return column.current()
