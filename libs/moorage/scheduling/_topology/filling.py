"""Places a tree of pod sets in a trial: chooses each set's domain, and fills that from the top down."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._gangs.trial import Trial, place_in_passes
from moorage.scheduling._hierarchies.levels import Hierarchy
from moorage.scheduling._topology.batches import Batch, batches_of, by_shape
from moorage.scheduling._topology.choice import Domain, DomainChoice
from moorage.scheduling._topology.slots import DomainSlots

_WORK_TO_COUNT = 8
_DOMAINS_WHEN_SPENT = 8
"""Once the budget is spent, a set inside another tries only so many domains. Slots seldom mislead more often."""


class Filler:
    """Slots only prune and rank. Where a domain takes fewer pods than it has slots, the next one gets the rest."""

    def __init__(self, trial: Trial, structure: JobStructure, slots: DomainSlots) -> None:
        self._trial, self._structure, self._slots = trial, structure, slots
        self.refused: tuple[PodSet, Rows] | None = None
        """The latest set inside another that had no place, with the rows that were open to it."""

    def choice(self, pod_set: PodSet, rows: Rows) -> DomainChoice:
        self._trial.effort.work += _WORK_TO_COUNT
        return DomainChoice(pod_set, pod_set.allowed(rows), self._structure, self._slots.free)

    def place_all(self, pod_set: PodSet, choice: DomainChoice, tried: Callable[[Domain, int], object]) -> bool:
        """Places every pending member in the lowest domain that takes them. `tried` hears how many each other took.

        Once the budget is spent, it only tries the best domain of each level.
        """
        trial, begun = self._trial, self._trial.savepoint()
        for at in range(choice.top + 1):
            for domain in choice.holding(at):
                if (count := self.fill(pod_set, domain.at, choice.rows_of(domain), spare=0)) == len(pod_set.pending):
                    return True
                tried(domain, count)
                trial.roll_back(begun)
                if trial.effort.is_spent:
                    break
        return False

    def fill(self, pod_set: PodSet, at: int, rows: Rows, spare: int) -> int:
        """Places members on these rows, which are those of a domain of the level `at`. Returns how many."""
        trial, before = self._trial, len(self._trial.placed)
        for child in (each for each in pod_set.children if each.pending and each.survivors):
            self._place_child(child, rows)
        for batch in batches_of(pod_set, self._structure):
            if pod_set.hierarchy is None:
                self._one_by_one(batch, rows)
                continue
            for level, near in self._nearest(pod_set, at, rows, batch) if pod_set.survivors else [(at, rows)]:
                self._descend(pod_set.hierarchy, level, near, batch)
            self._one_by_one(batch, rows)
        if left := trial.unplaced(pod_set.loose):  # a member may need a sibling first, or a longer search for devices
            place_in_passes(left, self._structure, spare, partial(trial.place, within=self._mask(rows)))
        return len(trial.placed) - before

    def _place_child(self, child: PodSet, rows: Rows) -> bool:
        """Places all of it if that can be, and otherwise as much as one domain takes, if that is enough."""
        trial, spare, begun = self._trial, len(child.pending) - child.needs, self._trial.savepoint()
        if child.hierarchy is None or child.survivors:
            top = len(child.hierarchy.levels) - 1 if child.hierarchy else 0
            places: Iterator[tuple[int, Rows]] = iter([(top, child.allowed(rows))])
        else:
            choice, failed = self.choice(child, rows), set[Domain]()
            if self.place_all(child, choice, lambda domain, count: failed.add(domain) if count < child.needs else None):
                return True
            others = (each for each in choice.roomiest(spare) if each not in failed)
            some = islice(others, _DOMAINS_WHEN_SPENT) if trial.effort.is_spent else others
            places = ((each.at, choice.rows_of(each)) for each in some)
        for at, inside in places:
            if self.fill(child, at, inside, spare) >= child.needs:
                return True
            trial.roll_back(begun)
        self.refused = child, rows
        return False

    def _one_by_one(self, batch: Batch, rows: Rows) -> None:
        """Gives each child that is left a try of its own, unless one just like it has had that in vain."""
        refused = set()
        for child in (each for each in batch.left if isinstance(each, PodSet)):
            kind = child.needs, tuple([self._structure.roles[pod.ref.uid] for pod in child.pending])
            if kind not in refused and not self._place_child(child, rows):
                refused.add(kind)

    def _nearest(self, pod_set: PodSet, top: int, rows: Rows, batch: Batch) -> Iterator[tuple[int, Rows]]:
        """The domains with survivors and slots, from the lowest level up. Within a level, most survivors first."""
        assert pod_set.hierarchy is not None
        names = pod_set.hierarchy.names
        for at, level in enumerate(pod_set.hierarchy.levels[: top + 1]):
            if not batch.left:
                return
            survivors = Counter(level.ids[pod_set.survivors].tolist())
            with_slots = survivors.keys() & self._slots.free(batch.pods, rows).domains(level).tolist()
            for domain in sorted(with_slots, key=lambda each: (-survivors[each], names[each])):
                if batch.left:
                    yield at, level.rows_in(domain, rows)
        if batch.left:
            yield top, rows

    def _descend(self, hierarchy: Hierarchy, at: int, rows: Rows, batch: Batch, most: int | None = None) -> None:
        """Fills the children with most slots until one can hold the rest, and gives that to the smallest that can.

        No child is visited twice, so each gets consecutive ranks. Sub-groups that no child holds go last, across them.
        """
        target = max(len(batch.left) - most, 0) if most is not None and not at else 0
        open_rows = rows
        while at and batch.left and len(open_rows):
            ids, counts = self._children(hierarchy, at - 1, open_rows, batch)
            below, is_as_counted = hierarchy.levels[at - 1], True
            while batch.left and counts.any() and is_as_counted:
                holds_rest = counts >= (before := len(batch.left))
                child = np.where(holds_rest, counts, counts.max() + 1).argmin() if holds_rest.any() else counts.argmax()
                inside = below.ids[open_rows] == ids[child]
                self._descend(hierarchy, at - 1, open_rows[inside], batch, promised := min(int(counts[child]), before))
                open_rows, counts[child], is_as_counted = open_rows[~inside], 0, before - len(batch.left) >= promised
            if is_as_counted:
                break
        while len(batch.left) > target and self._place_next(batch, at, rows):
            batch.left.popleft()

    def _place_next(self, batch: Batch, at: int, rows: Rows) -> bool:
        if isinstance(first := batch.left[0], PodSet):
            return self._place_child(first, rows)
        return not at and self._trial.place(first, self._mask(rows))

    def _children(self, hierarchy: Hierarchy, at: int, rows: Rows, batch: Batch) -> tuple[Numbers, Numbers]:
        """The domains of a level, by their best node's score and then by name, and how many of the batch each holds."""
        self._trial.effort.work += _WORK_TO_COUNT
        first, level = batch.left[0], hierarchy.levels[at]
        pod: Pod = by_shape(first.pending, self._structure)[0][0] if isinstance(first, PodSet) else first
        slots, scores = self._slots.now(pod, batch.pods, rows)
        ids = slots.domains(level)
        counts = slots._replace(size=batch.size, required=batch.required).in_domains(level, ids) // batch.size
        best = np.zeros(len(ids), dtype=np.int64)
        np.maximum.at(best, ids.searchsorted(level.ids[slots.rows]), scores)
        order = np.lexsort((hierarchy.by_name[ids], -best))
        return ids[order], counts[order]

    def _mask(self, rows: Rows) -> Mask:
        return mask_of(rows, len(self._structure.ledger.table))


def mask_of(rows: Rows, length: int) -> Mask:
    mask = np.zeros(length, dtype=np.bool_)
    mask[rows] = True
    return mask
