"""A hierarchy as arrays: for each level, the domain that each node is in."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from moorage.model._network_topology import LabelLevel
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import Mask

NODE, CLUSTER = "node", "cluster"


class Level(NamedTuple):
    name: str
    ids: Numbers
    """By row, the node's widest domain at this level or below. A node in none stands for itself, with its row."""
    covered: Mask
    """The rows of the nodes that a rule which requires this level accepts."""
    tier: int | None = None

    def rows_in(self, domain: int, rows: Rows) -> Rows:
        inside: Rows = rows[self.ids[rows] == domain]
        return inside


class Hierarchy:
    """Its levels run from the single node up to the cluster. A domain's id is its index in `names`."""

    def __init__(self, ledger: Ledger) -> None:
        """It starts with the nodes alone. `add_level` and then `add_cluster` complete it."""
        self.names = [node.name for node in ledger.rows] + [""] * (len(ledger.table) - len(ledger.rows))
        self.levels = [Level(NODE, np.arange(len(ledger.table)), ledger.table.exists.copy())]
        self.problems: dict[str, str] = {}
        """By the name of an object, why it was left out, whole or in part."""

    def add_domain(self, name: str) -> int:
        self.names.append(name)
        return len(self.names) - 1

    def add_level(self, level: Level) -> None:
        self.levels.append(level)

    def add_cluster(self) -> None:
        nodes = self.levels[0]
        self.add_level(Level(CLUSTER, np.full(len(nodes.ids), self.add_domain(f"the {CLUSTER}")), nodes.covered))

    @cached_property
    def by_name(self) -> Numbers:
        """By id, the domain's position in alphabetical order, which breaks ties."""
        positions = np.zeros(len(self.names), dtype=np.int64)
        positions[sorted(range(len(self.names)), key=self.names.__getitem__)] = np.arange(len(self.names))
        return positions

    def path_of(self, row: int) -> list[tuple[str, str]]:
        """The levels and names of the domains that a node is in, widest first."""
        ids = [int(level.ids[row]) for level in self.levels]
        inner = range(len(ids) - 2, 0, -1)
        return [(self.levels[at].name, self.names[ids[at]]) for at in inner if ids[at] != ids[at - 1]]


class Required(NamedTuple):
    """The level of which a rule requires one domain."""

    at: int
    """Its index in the hierarchy."""
    level: Level

    def covering(self, rows: Rows) -> Rows:
        covered: Rows = rows[self.level.covered[rows]]
        return covered


def of_labels(ledger: Ledger, levels: Sequence[LabelLevel]) -> Hierarchy:
    """The hierarchy that node labels draw. A domain is identified by all its values from the top."""
    hierarchy, nodes = Hierarchy(ledger), [node for node in ledger.rows if node.exists]
    values = [[_value(node.node.labels, each.keys) for node in nodes] for each in levels]
    for depth in range(len(levels), 0, -1):
        paths = {
            node.row: path for node, path in zip(nodes, zip(*values[:depth], strict=True), strict=True) if path[-1]
        }
        uses = Counter(path[-1] for path in set(paths.values()))
        domains = {
            path: hierarchy.add_domain(path[-1] if uses[path[-1]] == 1 else "/".join(filter(None, path)))
            for path in sorted(set(paths.values()))
        }
        ids, covered = hierarchy.levels[-1].ids.copy(), np.zeros(len(ledger.table), dtype=np.bool_)
        ids[list(paths)], covered[list(paths)] = [domains[path] for path in paths.values()], True
        hierarchy.add_level(Level(levels[depth - 1].name, ids, covered))
    hierarchy.add_cluster()
    return hierarchy


def _value(labels: dict[str, str], keys: tuple[str, ...]) -> str:
    for key in keys:
        if key in labels:
            return labels[key]
    return ""
