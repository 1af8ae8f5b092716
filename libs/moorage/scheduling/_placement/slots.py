"""Counts slots: at most how many pods like a given one each node can take. They prune a gang's search."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import UNLIMITED, ClusterPlugin, CostlyPlugin, Plugin
from moorage.scheduling._placement.evaluation import Evaluator, FilterResult


class SlotCounter:
    """Each method leaves out the plugins that are named in `ignored`, which can only raise the count."""

    def __init__(self, ledger: Ledger, plugins: Sequence[Plugin], evaluator: Evaluator) -> None:
        self._ledger, self._evaluator = ledger, evaluator
        filters = (each for each in plugins if each.has("filter") or each.has("verdict"))
        local = (each for each in filters if not isinstance(each, ClusterPlugin))
        self.plugins = sorted(local, key=lambda plugin: isinstance(plugin, CostlyPlugin))
        """The filters that judge each node alone. A node that they refuse stays refused as siblings are placed."""

    def filter_nodes(self, pod: Pod, ignored: Collection[str] = ()) -> FilterResult:
        return self._evaluator.filter_nodes(pod, only=self._asked(ignored))

    def free(self, pod: Pod, ignored: Collection[str] = (), among: Rows | None = None) -> Numbers:
        """By row, the slots in room that is free. Rows that are not `among` those given have none."""
        return self._count(pod, self._evaluator.filter_nodes(pod, self._asked(ignored), among), ignored, ())

    def when_empty(self, pod: Pod, ignored: Collection[str] = ()) -> Numbers:
        """By row, the slots if no pod ran there."""
        fixed = [each for each in self._asked(ignored) if not each.reads_usage]
        return self._count(pod, self._evaluator.filter_nodes(pod, only=fixed), ignored, None)

    def without(self, pod: Pod, node: NodeInfo, leaving: Collection[str], ignored: Collection[str] = ()) -> int:
        """The slots on one node once these pods have gone. It runs no filter."""
        limits = (each for each in self._asked(ignored) if each.has("slots") and each.key(pod) is not None)
        return min((each.slots(pod, node, leaving) for each in limits), default=UNLIMITED)

    def _asked(self, ignored: Collection[str]) -> list[Plugin]:
        return [each for each in self.plugins if each.name not in ignored]

    def _count(self, pod: Pod, result: FilterResult, ignored: Collection[str], leaving: tuple[()] | None) -> Numbers:
        slots = np.zeros(len(self._ledger.table), dtype=np.int64)
        slots[result.feasible] = UNLIMITED
        for plugin, rows, marks in result.refused:
            unsure = [mark for mark in set(marks.tolist()) if plugin.refusal_for(mark).unsure]
            slots[rows[np.isin(marks, unsure)]] = UNLIMITED
        for plugin in self._asked(ignored) if slots.any() else ():
            if plugin.has("slots") and (key := plugin.key(pod)) is not None:
                figure = partial(plugin.slots, pod, leaving=leaving)
                rows = slots.nonzero()[0]
                own = self._ledger.usage_figures.at(rows, ("slots", plugin.name, key, leaving), figure)
                slots[rows] = np.minimum(slots[rows], own)
        return slots
