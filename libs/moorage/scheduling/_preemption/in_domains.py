"""Leads a victim search through the network domains of a job's pod sets, so that each set gets room in one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.tables import Rows
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._gangs.structure import JobStructure, without_claims
from moorage.scheduling._gangs.trial import place_in_passes
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._preemption.policy import NO_VICTIM, Cost, EvictionPolicy
from moorage.scheduling._preemption.victims import LOWEST
from moorage.scheduling._topology.batches import batches_of, by_shape
from moorage.scheduling._topology.choice import DomainChoice
from moorage.scheduling._topology.filling import mask_of
from moorage.scheduling._topology.slots import DomainSlots

_INNER_DOMAINS_COMPARED = 3
_INNER_DOMAINS_TRIED = 16
"""How many of its most promising domains a set inside another compares by their victims, and tries in all."""


class Seating(NamedTuple):
    """One trial of a victim search, in which the job's pods get room one after the other."""

    pods: Callable[[], list[Pod]]
    """Those that have room so far."""
    seat: Callable[[Pod, Mask], bool]
    savepoint: Callable[[], Callable[[], None]]
    """Returns the function that rolls back to now."""
    cost: Callable[[], Cost]
    is_enough: Callable[[], bool]
    is_spent: Callable[[], bool]
    """Whether the search has used its budget, so that it takes the first domain that works."""


class DomainVictims:
    def __init__(self, job: Job, structure: JobStructure, placer: Placer, policy: EvictionPolicy) -> None:
        self._job, self._structure, self._policy = job, structure, policy
        self._counter, self._slots = placer.slots, DomainSlots(structure, placer)

    def domains(self, pod_set: PodSet, rows: Rows, spare: int) -> list[tuple[int, Rows]]:
        """The rows of each required domain that would hold the set if it were empty, those that promise most first.

        With each comes its position in the order of free room, which decides between equal victims.
        """
        rows = pod_set.allowed(rows)
        if not pod_set.required or pod_set.survivors:
            return [(0, rows)]
        choice, structure = DomainChoice(pod_set, rows, self._structure, self._slots.when_empty), self._structure
        pods, when_empty = choice.shapes[0]
        free = self._counter.free(without_claims(pods[0], structure.shared_claims(pods[0])), structure.ignored, rows)
        gain, lowest = -free, self._policy.lowest_priorities(pods[0])
        gain[when_empty.rows] += when_empty.counts

        domains = list(choice.holding(choice.top, spare))
        ids, level = np.array([each.id for each in domains], dtype=np.int64), pod_set.required.level
        rows = rows[np.lexsort((lowest[rows], level.ids[rows]))]
        starts, ends = level.ids[rows].searchsorted(ids), level.ids[rows].searchsorted(ids, side="right")
        frees, gains = (np.concatenate(([0], each[rows].clip(min=0).cumsum())) for each in (free, gain))
        # The slots that victims must free in each domain, and the priority up to which they must go for that.
        lacking = (len(pods) - spare - (frees[ends] - frees[starts])).clip(min=0)
        last = gains.searchsorted(gains[starts] + lacking)
        priority = np.where(last <= ends, np.append(lowest[rows], NO_VICTIM)[last - 1], NO_VICTIM)
        order = np.lexsort((lacking, np.where(lacking > 0, priority, LOWEST)))
        return [(each, rows[starts[each] : ends[each]]) for each in order.tolist()]

    def seat_job(self, seating: Seating, rows: Rows) -> bool:
        """Makes room on these rows for the job's first pods that are enough, or else for any that are."""
        job, roll_back = self._job, seating.savepoint()
        for each in [job.with_only(job.minimum), *[job] * (len(job.minimum) < len(job.pods))]:
            assert each.pod_set is not None
            self._seat_inside(seating, each.pod_set, rows, len(each.pods) - job.least)
            if seating.is_enough():
                return True
            roll_back()
        return False

    def _seat_inside(self, seating: Seating, pod_set: PodSet, rows: Rows, spare: int) -> int:
        """Returns how many of the set's pods now have room. It gives up once more than `spare` have none."""
        before, lost = len(seating.pods()), 0
        children = [each for each in pod_set.children if each.pending and each.survivors]
        children += [each for b in batches_of(pod_set, self._structure) for each in b.left if isinstance(each, PodSet)]
        for child in children:
            if lost > spare or seating.is_enough():
                break
            lost += len(child.pending) - self._seat_child(seating, child, rows)
        if lost <= spare:
            pods = [pod for alike in by_shape(pod_set.loose, self._structure) for pod in alike]
            within = mask_of(rows, len(self._structure.ledger.table))
            place_in_passes(
                pods, self._structure, spare - lost, lambda pod: seating.seat(pod, within), seating.is_enough
            )
        return len(seating.pods()) - before

    def _seat_child(self, seating: Seating, child: PodSet, rows: Rows) -> int:
        spare, roll_back, before = (
            len(child.pending) - child.needs,
            seating.savepoint(),
            0 if seating.is_spent() else seating.cost().running,
        )
        seat = partial(self._seat_inside, seating, child, spare=spare)
        domains, found = self.domains(child, rows, spare)[:_INNER_DOMAINS_TRIED], []
        for position, inside in domains:
            if (count := seat(inside)) >= child.needs:
                if len(domains) == 1 or seating.is_spent():
                    return count
                cost = seating.cost()
                if cost.running == before and count == len(child.pending):
                    return count
                found.append(((-count, cost.key, position), inside))
            roll_back()
            if len(found) == _INNER_DOMAINS_COMPARED:
                break
        return seat(min(found, key=lambda each: each[0])[1]) if found else 0
