"""The part of a ranking that pods of any size share: the verdicts of the plugins that read no usage."""

from collections.abc import Sequence

import numpy as np

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers
from moorage.scheduling._framework.plugin import TOP_SCORE, Plugin
from moorage.scheduling._placement.evaluation import Evaluator

OUT = -(2**61)
"""The total score of a refused node. It stays below zero whatever is added to it."""


class FixedScores:
    """Every node's scores from some plugins that read no usage, for pods with one set of keys."""

    def __init__(self, ledger: Ledger, evaluator: Evaluator, pod: Pod, plugins: Sequence[Plugin]) -> None:
        self._ledger, self._plugins = ledger, plugins
        self._position, self._names = ledger.node_changes.position, ledger.name_ranks
        self.relative: dict[Plugin, Numbers] = {}
        """The scores of `relative` plugins that differ between nodes, and must be scaled. Not in `total_scores`."""
        self._levels: dict[Plugin, int] = {}
        """The score of each `relative` plugin that gives all nodes the same."""
        self._weighted: dict[str, Numbers] = {}
        """By plugin and row, the other scores times their weights."""

        result = evaluator.filter_nodes(pod, only=plugins)
        rows = result.feasible
        for plugin, column in ((plugin, column) for plugin, column in result.marks if plugin.weight):
            marks = column[rows]
            if not plugin.relative:
                self._weighted[plugin.name] = plugin.weight * column
            elif len(marks) and marks.min() == marks.max():
                self._levels[plugin] = int(marks[0])
            else:
                self.relative[plugin] = column.copy()
        self._even = {plugin.name: plugin.weight * TOP_SCORE * bool(level) for plugin, level in self._levels.items()}
        totals = sum((each[rows] for each in self._weighted.values()), np.full(len(rows), sum(self._even.values())))
        self.total_scores: Numbers = np.full(len(ledger.table), OUT)
        """By row, the total score times the number of rows, plus the tie-break by name. `OUT` for a refused node."""
        self.total_scores[rows] = (totals + 1) * len(ledger.rows) - 1 - self._names[rows]

    def catch_up(self, pod: Pod) -> bool:
        """Judges the changed nodes again. Returns False if the scores must be rebuilt, or that would be quicker."""
        ledger = self._ledger
        if ledger.name_ranks is not self._names:
            return False
        if ledger.node_changes.position == self._position:
            return True
        changed = ledger.node_changes.few_since(self._position, len(ledger.rows))
        if changed is None or not all(self._judge(pod, ledger.rows[row]) for row in changed):
            return False
        self._position = ledger.node_changes.position
        return True

    def parts(self, row: int) -> dict[str, int]:
        return self._even | {name: scores.item(row) for name, scores in self._weighted.items()}

    def _judge(self, pod: Pod, node: NodeInfo) -> bool:
        """False if a score in `_levels` no longer holds."""
        row = node.row
        self.total_scores[row] = OUT
        if not node.exists:
            return True
        for plugin in self._plugins:
            if isinstance(verdict := plugin.judge(pod, node), Refusal):
                return True
            if plugin in self.relative:
                self.relative[plugin][row] = verdict
            elif plugin.name in self._weighted:
                self._weighted[plugin.name][row] = plugin.weight * verdict
            elif verdict != self._levels.get(plugin, verdict):
                return False
        self.total_scores[row] = (sum(self.parts(row).values()) + 1) * len(self._ledger.rows) - 1 - self._names[row]
        return True
