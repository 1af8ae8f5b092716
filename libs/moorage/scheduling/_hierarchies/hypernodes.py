"""Builds the hierarchy that Volcano's HyperNodes describe, and leaves out what would not be a tree."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import groupby

import numpy as np

from moorage.model._network_topology import MOST_LEVELS, HierarchyObject, HyperNodeMember
from moorage.model.selectors import selects
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._hierarchies.levels import Hierarchy, Level
from moorage.scheduling._hierarchies.patterns import PatternMatches


class Selectable:
    """The nodes, or the HyperNodes, as members can select them."""

    def __init__(self, labels: Mapping[str, Mapping[str, str]], matches: PatternMatches) -> None:
        self._labels, self._matches = labels, matches
        self._by_value: dict[str, dict[str, list[str]]] = {}

    def selected_by(self, member: HyperNodeMember) -> Collection[str]:
        if member.pattern:
            return self._matches.names[member.pattern]
        if member.labels is None:
            return [member.name] if member.name in self._labels else []
        likely: Iterable[str] = self._labels
        if exact := next((each for each in member.labels if each.operator == "In"), None):
            likely = (name for value in exact.values for name in self._index(exact.key).get(value, ()))
        return [name for name in likely if selects(member.labels, self._labels[name])]

    def _index(self, key: str) -> dict[str, list[str]]:
        if key not in self._by_value:
            by_value = self._by_value[key] = {}
            for name, labels in self._labels.items():
                if key in labels:
                    by_value.setdefault(labels[key], []).append(name)
        return self._by_value[key]


class HyperNodes:
    """It keeps the matches of the patterns from one build to the next."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._of_nodes, self._of_hypernodes = ledger, PatternMatches(), PatternMatches()

    def build(self, objects: Mapping[str, HierarchyObject]) -> Hierarchy:
        hierarchy, ledger = Hierarchy(self._ledger), self._ledger
        nodes = _selectable(objects, {n.name: n.node.labels for n in ledger.rows if n.exists}, self._of_nodes)
        others = _selectable(objects, {n: o.labels for n, o in objects.items()}, self._of_hypernodes, of_nodes=False)
        left_out = {name: why for name, each in objects.items() if (why := each.problem or self._bad_pattern(each))}
        children = {
            name: sorted({child for m in each.members if not m.is_node for child in others.selected_by(m)})
            for name, each in sorted(objects.items())
            if name not in left_out
        }
        left_out |= _cycles(children)
        tiers = sorted({each.tier for name, each in objects.items() if name not in left_out})
        for name, each in objects.items():
            if name not in left_out and each.tier in tiers[MOST_LEVELS:]:
                left_out[name] = f"there are {MOST_LEVELS} tiers below it, which is the most that are read"
        hierarchy.problems |= {name: f"is left out: {why}" for name, why in left_out.items()}

        tree = _Tree(hierarchy)
        usable = sorted(
            (each for name, each in objects.items() if name not in left_out), key=lambda o: (o.tier, o.name)
        )
        for _, of_tier in groupby(usable, key=lambda each: each.tier):
            for each in (alike := list(of_tier)):
                rows = {ledger.nodes[name].row for m in each.members if m.is_node for name in nodes.selected_by(m)}
                tree.add(each, rows, [objects[name] for name in children[each.name] if name not in left_out])
            tree.end_tier(alike)
        hierarchy.add_cluster()
        return hierarchy

    def _bad_pattern(self, hypernode: HierarchyObject) -> str:
        known = self._of_nodes.problems, self._of_hypernodes.problems
        return next((each[m.pattern] for m in hypernode.members for each in known if m.pattern in each), "")


class _Tree:
    """Takes the HyperNodes by tier and then by name. Each adopts the domains and nodes that it claims whole."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy, self._nodes = hierarchy, len(hierarchy.names)
        self._tops: list[int] = hierarchy.levels[0].ids.tolist()
        """By row, the node's widest domain so far."""
        self._rows: dict[str, list[int]] = {}
        self._first_of_tier = self._nodes

    def add(self, hypernode: HierarchyObject, rows: set[int], children: list[HierarchyObject]) -> None:
        hierarchy, names, tops = self._hierarchy, self._hierarchy.names, self._tops
        for child in children:
            if child.tier < hypernode.tier:
                rows.update(self._rows[child.name])
            else:
                hierarchy.problems.setdefault(hypernode.name, f"goes without {child.name}, whose tier is not lower")
        claimed = Counter(tops[row] for row in rows)
        taken = {
            top
            for top, count in claimed.items()
            if top >= self._first_of_tier or (top >= self._nodes and count < len(self._rows[names[top]]))
        }
        if taken:
            row = min((row for row in rows if tops[row] in taken), key=names.__getitem__)
            why = f"goes without the node {names[row]}, which is in the HyperNode {names[tops[row]]}"
            hierarchy.problems.setdefault(hypernode.name, why)
        own = hierarchy.add_domain(hypernode.name)
        self._rows[hypernode.name] = [row for row in rows if tops[row] not in taken]
        for row in self._rows[hypernode.name]:
            tops[row] = own

    def end_tier(self, hypernodes: list[HierarchyObject]) -> None:
        tier, names, ids = hypernodes[0].tier, {each.tier_name for each in hypernodes}, np.array(self._tops)
        name = (len(names) == 1 and names.pop()) or f"HyperNode of tier {tier}"
        self._hierarchy.add_level(Level(name, ids, ids >= self._nodes, tier))
        self._first_of_tier = len(self._hierarchy.names)


def _selectable(
    objects: Mapping[str, HierarchyObject],
    labels: Mapping[str, Mapping[str, str]],
    matches: PatternMatches,
    *,
    of_nodes: bool = True,
) -> Selectable:
    members = (member for each in objects.values() for member in each.members if member.is_node == of_nodes)
    matches.update({each.pattern for each in members if each.pattern}, set(labels))
    return Selectable(labels, matches)


def _cycles(children: Mapping[str, list[str]]) -> dict[str, str]:
    """The HyperNodes that contain themselves, each with the reason."""
    sorter, unsorted, found = TopologicalSorter(children), set(children), {}
    with suppress(CycleError):  # what no cycle blocks can still be sorted
        sorter.prepare()
    while ready := sorter.get_ready():
        sorter.done(*ready)
        unsorted.difference_update(ready)
    for name in unsorted:
        via, unread = dict[str, str](), [name]
        while unread and name not in via:
            for child in unsorted.intersection(children[parent := unread.pop()]).difference(via):
                via[child] = parent
            unread += [child for child in children[parent] if via.get(child) == parent]
        if name in via:
            found[name] = f"it is in a cycle, as a member of {via[name]}"
    return found
