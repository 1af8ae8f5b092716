"""Ranks the domains that could take a pod set, by their slots alone."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._topology.batches import batches_of, by_shape
from moorage.scheduling._topology.slots import Slots


class Domain(NamedTuple):
    at: int
    """The index of its level."""
    id: int
    slots: int


class DomainChoice:
    """For a set that has a hierarchy. Domains are ranked by the largest shape, and pruned by every shape."""

    def __init__(
        self, pod_set: PodSet, rows: Rows, structure: JobStructure, count: Callable[[list[Pod], Rows], Slots]
    ) -> None:
        """`rows` are those that the set's rule allows."""
        assert pod_set.hierarchy is not None
        self._hierarchy, self._rows = pod_set.hierarchy, rows
        self.top = pod_set.required.at if pod_set.required else len(pod_set.hierarchy.levels) - 1
        """The index of the highest level that is allowed."""
        self.shapes = [(pods, count(pods, rows)) for pods in by_shape(pod_set.pending, structure)]
        pods, slots = self.shapes[0]
        batch = next((each for each in batches_of(pod_set, structure) if each.pods == pods), None)
        if batch and all(isinstance(each, PodSet) and each.needs == len(each.pending) for each in batch.left):
            self.shapes[0] = pods, slots._replace(size=batch.size, required=batch.required)

    def rows_of(self, domain: Domain) -> Rows:
        return self._hierarchy.levels[domain.at].rows_in(domain.id, self._rows)

    def name_of(self, domain: Domain) -> str:
        return self._hierarchy.names[domain.id]

    def holding(self, at: int, spare: int = 0) -> Iterator[Domain]:
        """A level's domains with the slots for all but `spare`: fewest children needed, fewest slots, first name."""
        ids, counts = self._with_slots(at, spare)
        (pods, slots), levels = self.shapes[0], self._hierarchy.levels
        keys = [self._hierarchy.by_name[ids], counts]
        if at and len(ids) > 1:
            keys.append(slots.children_needed(levels[at], levels[at - 1], ids, max(len(pods) - spare, 1)))
        return (Domain(at, int(ids[each]), int(counts[each])) for each in np.lexsort(keys).tolist())

    def roomiest(self, spare: int) -> list[Domain]:
        """The domains of the highest allowed level with the slots for all but `spare`, most slots first."""
        return sorted(self.holding(self.top, spare), key=lambda each: -min(each.slots, len(self.shapes[0][0])))

    def all(self) -> list[Domain]:
        """Every domain of the highest allowed level, most slots first."""
        level = self._hierarchy.levels[self.top]
        ids = np.bincount(level.ids[self._rows]).nonzero()[0]
        counts = self.shapes[0][1].in_domains(level, ids)
        order = np.lexsort((self._hierarchy.by_name[ids], -counts))
        return [Domain(self.top, int(ids[each]), int(counts[each])) for each in order.tolist()]

    def _with_slots(self, at: int, spare: int) -> tuple[Numbers, Numbers]:
        level = self._hierarchy.levels[at]
        ids = np.bincount(np.concatenate([slots.domains(level) for _, slots in self.shapes])).nonzero()[0]
        counts = [slots.in_domains(level, ids) for _, slots in self.shapes]
        lacking = sum((len(pods) - each).clip(min=0) for (pods, _), each in zip(self.shapes, counts, strict=True))
        return ids[lacking <= spare], counts[0][lacking <= spare]
