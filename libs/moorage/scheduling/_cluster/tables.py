"""Whole-cluster arrays, and a journal of changes to them. A *row* is a node's index in these and in `Ledger.rows`."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from moorage.scheduling._cluster.nodes import NodeInfo

Rows = NDArray[np.intp]
Numbers = NDArray[np.int64]
K = TypeVar("K")
V = TypeVar("V")


def look_up(cache: LRUCache[K, V], key: K) -> V | None:
    """`cache.get(key)` for hot paths, where the keys are large tuples: it hashes the key once less."""
    try:
        return cache[key]
    except KeyError:
        return None


@dataclass(slots=True)
class CachedNumbers:
    """A number for each row, as of a position in a list of changes. It is brought up to date in place."""

    position: int
    numbers: Numbers


class Journal:
    """A list of the rows that changed, so that a cache can catch up without scanning every node."""

    _KEPT = 65_536
    _REPEATS = 8

    def __init__(self) -> None:
        self._rows: list[int] = []
        self.position = 0

    def mark(self, row: int) -> None:
        """Notes that the row has changed."""
        if len(self._rows) == 2 * self._KEPT:
            del self._rows[: self._KEPT]
        self._rows.append(row)
        self.position += 1

    def since(self, position: int) -> list[int] | None:
        """The rows that changed since that `position`, with repeats. None if that is too long ago to tell."""
        start = len(self._rows) - (self.position - position)
        return self._rows[start:] if start >= 0 else None

    def few_since(self, position: int, nodes: int) -> set[int] | None:
        """As `since`, but None also if an array operation on all `nodes` would be quicker than a look at each row."""
        most = 64 + nodes // 32
        changed = self.since(position) if self.position - position <= self._REPEATS * most else None
        return rows if changed is not None and len(rows := set(changed)) <= most else None


class NodeFigures:
    """A cache of figures: integers that are computed from one node, and again only when that node changes."""

    _KEYS_KEPT = 512

    def __init__(self, rows: list[NodeInfo], table: "NodeTable", changes: Journal) -> None:
        self._rows, self._table, self._changes = rows, table, changes
        self._kept: LRUCache[Hashable, CachedNumbers] = LRUCache(self._KEYS_KEPT)
        self._domain_ids: dict[str, dict[str, int]] = {}

    def of(self, key: Hashable, figure: Callable[[NodeInfo], int], absent: int = 0) -> Numbers:
        """By row, `figure` of the node, or `absent` without a Node. Equal keys must mean equal functions."""
        kept = look_up(self._kept, key)
        if (
            kept
            and len(kept.numbers) == len(self._table)
            and (changed := self._changes.since(kept.position)) is not None
        ):
            numbers = kept.numbers
        else:
            kept, numbers, changed = None, np.full(len(self._table), absent), list(range(len(self._rows)))
        for row in dict.fromkeys(changed):
            numbers[row] = figure(self._rows[row]) if self._rows[row].exists else absent
        if kept:
            kept.position = self._changes.position
        else:
            self._kept[key] = CachedNumbers(self._changes.position, numbers)
        return numbers

    def at(self, rows: Rows, key: Hashable, figure: Callable[[NodeInfo], int]) -> Numbers:
        """As `of`, for a figure that is costly and never negative: only for these rows, and worked out for no other."""
        numbers = self.of(key, lambda _: -1)
        for row in rows[numbers[rows] < 0].tolist():
            numbers[row] = figure(self._rows[row])
        return numbers[rows]

    def domains(self, label: str) -> Numbers:
        """By row, an id of the node's topology domain: equal for equal values of the label, and zero without it."""
        ids = self._domain_ids.get(label, {})
        if label not in self._kept or len(ids) > 2 * len(self._table):
            self._kept.pop(label, None)
            self._domain_ids = {key: each for key, each in self._domain_ids.items() if key in self._kept}
            ids = self._domain_ids[label] = {}
        return self.of(
            label, lambda n: ids.setdefault(n.node.labels[label], len(ids) + 1) if label in n.node.labels else 0
        )


class NodeTable:
    """The allocatable and free amounts of each resource, by row. Its length is its capacity, not the count of nodes."""

    def __init__(self) -> None:
        self.exists = np.zeros(16, dtype=np.bool_)
        self._allocatable: dict[str, Numbers] = {}
        self._free: dict[str, Numbers] = {}

    def __len__(self) -> int:
        return len(self.exists)

    def allocatable(self, resource: str, rows: Rows) -> Numbers:
        return _read(self._allocatable, resource, rows)

    def free(self, resource: str, rows: Rows) -> Numbers:
        return _read(self._free, resource, rows)

    def write_node(self, state: NodeInfo) -> None:
        if state.row >= len(self):
            self._grow()
        self.exists[state.row] = state.exists
        for resource in state.node.allocatable.keys() - self._allocatable.keys():
            self._allocatable[resource] = np.zeros(len(self), dtype=np.int64)
            self._free[resource] = np.zeros(len(self), dtype=np.int64)
        for resource, column in self._allocatable.items():
            column[state.row] = state.node.allocatable.get(resource, 0)
            self._free[resource][state.row] = state.free(resource)

    def write_usage(self, state: NodeInfo, resources: Iterable[str] | None = None) -> None:
        """`resources` are those whose use has changed. None stands for all."""
        for resource in state.node.allocatable if resources is None else resources:
            if resource in state.node.allocatable:
                self._free[resource][state.row] = state.free(resource)

    def _grow(self) -> None:
        extra = (0, len(self))
        self.exists = np.pad(self.exists, extra)
        for columns in (self._allocatable, self._free):
            columns.update({resource: np.pad(column, extra) for resource, column in columns.items()})


def _read(columns: dict[str, Numbers], resource: str, rows: Rows) -> Numbers:
    column = columns.get(resource)
    return np.zeros(len(rows), dtype=np.int64) if column is None else column[rows]
