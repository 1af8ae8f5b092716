"""How many pods on each node match a selector, for affinity and spread. Counts are cached and updated in place."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from cachetools import LRUCache

from moorage._compat import keep_old_members
from moorage.model.neighbours import PodSelection, PodTerm
from moorage.model.selectors import Selector
from moorage.scheduling._cluster.nodes import Kin, PodInfo
from moorage.scheduling._cluster.tables import CachedNumbers, NodeTable, Numbers, look_up

K = TypeVar("K")
V = TypeVar("V")

_COUNTS_KEPT = 512
_CHANGES_KEPT = 4096

_Label = tuple[str, str]


class Query(NamedTuple):
    """Which pods to count."""

    selections: tuple[PodSelection, ...]
    """A pod counts if all of them include it."""
    with_terminating: bool = True
    with_nominated: bool = True


@keep_old_members
class PodCounts:
    """Indexes the ledger's pods by their labels and by their affinity terms."""

    def __init__(self, table: NodeTable) -> None:
        self.namespaces: dict[str, dict[str, str]] = {}
        self.terms: dict[PodTerm, Counter[int]] = {}
        """For each affinity term of a placed pod, how many pods have it, by row."""
        self._table = table
        self._rows: dict[Kin, Counter[int]] = {}
        self._with_label: dict[_Label, set[Kin]] = {}
        self._terms_for: dict[_Label | None, set[PodTerm]] = {}
        self._changes: list[tuple[Kin, int, int]] = []
        self._forgotten = 0
        self._counts: LRUCache[Query, CachedNumbers] = LRUCache(_COUNTS_KEPT)

    def set_namespace(self, name: str, labels: dict[str, str] | None) -> None:
        self.namespaces.pop(name, None)
        self.namespaces |= {} if labels is None else {name: labels}
        self._counts.clear()

    def count_pod(self, info: PodInfo, row: int, sign: int) -> None:
        """Adds a pod on the node of that row (`sign` is 1), or removes it (-1)."""
        if _tally(self._rows, info.kin, row, sign):
            for label in info.kin.labels:
                _index(self._with_label, label, info.kin, sign)
        for term in info.terms:
            if _tally(self.terms, term, row, sign):
                _index(self._terms_for, _needed_label(term.pods.selector), term, sign)
        if len(self._changes) == 2 * _CHANGES_KEPT:
            del self._changes[:_CHANGES_KEPT]
            self._forgotten += _CHANGES_KEPT
        self._changes.append((info.kin, row, sign))

    def includes(self, selection: PodSelection, kin: Kin) -> bool:
        return selection.includes(kin.namespace, dict(kin.labels), self.namespaces.get(kin.namespace, {}))

    def terms_about(self, kin: Kin) -> Iterator[PodTerm]:
        """The affinity terms of placed pods that select such a pod, in no particular order."""
        candidates = (term for label in (None, *kin.labels) for term in self._terms_for.get(label, ()))
        return (term for term in candidates if self.includes(term.pods, kin))

    def holders(self, term: PodTerm) -> Numbers:
        """By row, how many pods have that term."""
        counts, rows = np.zeros(len(self._table), dtype=np.int64), self.terms[term]
        counts[list(rows)] = list(rows.values())
        return counts

    def per_node(self, query: Query) -> Numbers:
        """By row, how many pods match the query. The caller must not change the array."""
        kept = look_up(self._counts, query)
        if kept is None or kept.position < self._forgotten or len(kept.numbers) != len(self._table):
            counts = np.zeros(len(self._table), dtype=np.int64)
            label = _needed_label(query.selections[0].selector)
            for kin in self._with_label.get(label, ()) if label else self._rows:
                if self._counts_in(query, kin):
                    counts[list(self._rows[kin])] += list(self._rows[kin].values())
            self._counts[query] = kept = CachedNumbers(self._forgotten + len(self._changes), counts)
        for kin, row, sign in self._changes[kept.position - self._forgotten :]:
            kept.numbers[row] += sign * self._counts_in(query, kin)
            kept.position += 1
        return kept.numbers

    def _counts_in(self, query: Query, kin: Kin) -> bool:
        if (kin.terminating and not query.with_terminating) or (kin.nominated and not query.with_nominated):
            return False
        return all(self.includes(each, kin) for each in query.selections)


def per_domain(domains: Numbers, counts: Numbers) -> Numbers:
    """Sums counts by row into counts by topology domain. Nodes in no domain count nothing."""
    totals = np.bincount(domains, weights=counts).astype(np.int64)
    totals[0] = 0
    return totals


def _needed_label(selector: Selector | None) -> _Label | None:
    """A label that every pod selected by the selector has, if there is one."""
    return next(
        ((each.key, each.values[0]) for each in selector or () if each.operator == "In" and len(each.values) == 1), None
    )


def _tally(tallies: dict[K, Counter[int]], key: K, row: int, sign: int) -> bool:
    """Adds `sign` to the key's count for the row. Returns whether the key has come or gone."""
    if is_new := key not in tallies:
        tallies[key] = Counter()
    rows = tallies[key]
    rows[row] += sign
    if not rows[row]:
        del rows[row]
    if not rows:
        del tallies[key]
    return is_new or not rows


def _index(index: dict[K, set[V]], key: K, member: V, sign: int) -> None:
    members = index.setdefault(key, set())
    (members.add if sign > 0 else members.remove)(member)
    if not members:
        del index[key]
