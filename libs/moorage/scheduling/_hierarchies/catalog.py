"""All hierarchies of the cluster, kept up to date from the facts, and the one that a rule goes by."""

from collections.abc import Iterator

import numpy as np
from cachetools import LRUCache

from moorage.events import facts
from moorage.events.base import Event
from moorage.events.facts import NodeDeleted, NodeSeen
from moorage.events.objects import HierarchySeen, ObjectDeleted
from moorage.model._network_topology import (
    CLUSTER_LAYER,
    NODE_LAYER,
    HierarchyApi,
    HierarchyObject,
    LabelLevel,
    TopologyRule,
)
from moorage.model.values import InvalidValueError, quote
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._hierarchies.hypernodes import HyperNodes
from moorage.scheduling._hierarchies.levels import Hierarchy, Level, Required, of_labels

KOORDINATORS = "default"
"""The name of the one ClusterNetworkTopology that Koordinator reads."""
_API_OF = {collection: api for api, collection in facts.HIERARCHIES.items()}
_NVLINK = (LabelLevel("nvidia.com/gpu.clique", ("nvidia.com/gpu.clique",)),)
_KEPT = 32


class Hierarchies:
    """Each hierarchy is built when it is first needed, and again once a node's labels or its objects have changed."""

    reads = (HierarchySeen, ObjectDeleted, NodeSeen, NodeDeleted)

    def __init__(self, ledger: Ledger) -> None:
        self.objects: dict[HierarchyApi, dict[str, HierarchyObject]] = {api: {} for api in HierarchyApi}
        self._ledger, self._hypernodes = ledger, HyperNodes(ledger)
        self._labels: dict[str, dict[str, str]] = {}
        self._built: LRUCache[tuple[LabelLevel, ...] | None, Hierarchy] = LRUCache(_KEPT)

    def record(self, fact: Event) -> bool:
        """Takes in a fact, and returns whether a hierarchy may have changed."""
        match fact:
            case NodeSeen(node) if self._labels.get(node.name) != node.labels:
                self._labels[node.name] = node.labels
            case NodeDeleted(name):
                self._labels.pop(name, None)
            case HierarchySeen(seen) if self.objects[seen.api].get(seen.name) != seen:
                self.objects[seen.api][seen.name] = seen
            case ObjectDeleted(collection, name) if collection in _API_OF:
                self.objects[_API_OF[collection]].pop(name, None)
            case _:
                return False
        self._built.clear()
        return True

    def of(self, rule: TopologyRule) -> Hierarchy:
        if rule.api is HierarchyApi.VOLCANO:
            return self._get(None)
        if rule.api is HierarchyApi.KOORDINATOR:
            found = self.objects[rule.api].get(KOORDINATORS)
            return self._get(found.levels if found else ())
        listing = (each.levels for _, each in sorted(self.objects[rule.api].items()))
        own = LabelLevel(rule.levels[0], rule.levels)
        return self._get(next((levels for levels in listing if own in levels), (own,)))

    def required_by(self, rule: TopologyRule) -> Required | None:
        """The level that the rule requires, if any. Raises `InvalidValueError` if it names one that does not exist."""
        if not rule.required:
            return None
        levels = self.of(rule).levels
        if rule.api is HierarchyApi.VOLCANO:
            tier = self._tier_named(rule.levels[0]) if rule.tier is None else rule.tier
            allowed = [at for at, each in enumerate(levels) if each.tier is not None and each.tier <= tier]
            empty = Level(f"HyperNode of tier {tier}", levels[0].ids, np.zeros(len(levels[0].ids), dtype=np.bool_))
            return Required(allowed[-1], levels[allowed[-1]]) if allowed else Required(0, empty)
        known = {each.name: at for at, each in enumerate(levels[1:-1], 1)}
        known |= {NODE_LAYER: 0, CLUSTER_LAYER: len(levels) - 1} if rule.api is HierarchyApi.KOORDINATOR else {}
        if unknown := [name for name in rule.levels if name not in known]:
            found = self.objects[rule.api].get(KOORDINATORS)
            why = (f"cannot be read: {found.problem}" if found.problem else "has none") if found else "does not exist"
            raise InvalidValueError(f"it requires the layer {quote(unknown[0])}, but {rule.api.kind} default {why}")
        return Required(at := min(known[name] for name in rule.levels), levels[at])

    def to_show(self) -> Hierarchy:
        """The hierarchy by which to show the nodes to people: the first that has objects, or else NVLink's domains."""
        if self.objects[HierarchyApi.VOLCANO]:
            return self._get(None)
        listed = [self.objects[HierarchyApi.KOORDINATOR].get(KOORDINATORS)]
        listed += [each for _, each in sorted(self.objects[HierarchyApi.KUEUE].items())]
        return self._get(next((each.levels for each in listed if each and each.levels), _NVLINK))

    def problems(self) -> Iterator[tuple[HierarchyObject, str]]:
        """Each object that is left out, whole or in part, with a sentence that says why."""
        hypernodes = self.objects[HierarchyApi.VOLCANO]
        for name, why in sorted(self._get(None).problems.items()) if hypernodes else ():
            yield hypernodes[name], f"The {hypernodes[name]} {why}"
        for api in (HierarchyApi.KOORDINATOR, HierarchyApi.KUEUE):
            broken = (each for _, each in sorted(self.objects[api].items()) if each.problem)
            yield from ((each, f"The {each} is left out: {each.problem}") for each in broken)

    def _tier_named(self, name: str) -> int:
        tiers = [each.tier for each in self.objects[HierarchyApi.VOLCANO].values() if each.tier_name == name]
        if not tiers:
            raise InvalidValueError(f"it requires the tier {quote(name)}, but no HyperNode has that tierName")
        return min(tiers)

    def _get(self, levels: tuple[LabelLevel, ...] | None) -> Hierarchy:
        """None stands for the hierarchy of the HyperNodes."""
        found, ledger = self._built.get(levels), self._ledger
        if found is None or len(found.levels[0].ids) != len(ledger.table):
            hypernodes = self.objects[HierarchyApi.VOLCANO]
            found = self._hypernodes.build(hypernodes) if levels is None else of_labels(ledger, levels)
            self._built[levels] = found
        return found
