"""The complete search for a small gang: every member on every node, in every order that can matter."""

from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._gangs.trial import Trial
from moorage.scheduling._placement.placer import Placer

MOST_MEMBERS = 16
"""The largest minimum that is searched in this way."""
_WORK_PER_ROLE = 8


class Backtracking:
    """A depth-first search. Of members that could trade places, only the first is tried."""

    def __init__(self, trial: Trial, structure: JobStructure, ledger: Ledger, placer: Placer) -> None:
        self.resume_at: tuple[int, ...] | None = None
        """The choice to go on from at each depth, if the budget ran out."""
        self._trial, self._ledger, self._placer = trial, ledger, placer
        by_role: dict[int, list[Pod]] = {}
        for pod in structure.pods:
            by_role.setdefault(structure.roles[pod.ref.uid], []).append(pod)
        self._has_choices = any(map(_chooses_within_node, structure.pods))
        ordered = [pods for pods in by_role.values() if self._has_choices or structure.depends_on_siblings(pods[0])]
        rest = [pods for pods in by_role.values() if not (self._has_choices or structure.depends_on_siblings(pods[0]))]
        self._left = ordered + sorted(rest, key=lambda pods: int(placer.slots.free(pods[0]).sum()))
        """The members of each role that have no place yet."""
        self._ordered = len(ordered)
        """The roles from this index on only take room, so they are placed last and in one order."""
        self._is_needless = len(by_role) == 1 and not structure.depends_on_siblings(structure.pods[0])
        self._path: list[tuple[int, int]] = []
        """The role and row of each placement so far."""
        self._seen: set[Hashable] = set()

    def run(self, start: tuple[int, ...]) -> bool:
        """True if the trial now holds enough of the job. Otherwise it is as it was."""
        return not self._is_needless and self._trial.job.least <= MOST_MEMBERS and self._extend(0, start, ())

    def _extend(self, first_role: int, start: tuple[int, ...], chosen: tuple[int, ...]) -> bool:
        trial = self._trial
        if trial.is_enough:
            return True
        skipped = start[0] if start else 0
        for number, (role, row) in enumerate(self._choices(first_role)):
            if number < skipped or (state := self._state([*self._path, (role, row)])) in self._seen:
                continue
            if number > skipped and trial.effort.is_spent:
                self.resume_at = (*chosen, number)
                break
            self._seen.add(state)
            mark = trial.savepoint()
            if trial.place(self._left[role][0], np.arange(len(self._ledger.table)) == row):
                self._path.append((role, row))
                pod = self._left[role].pop(0)
                deeper = start[1:] if number == skipped else ()
                if self._extend(role if role >= self._ordered else 0, deeper, (*chosen, number)):
                    return True
                self._left[role].insert(0, pod)
                self._path.pop()
            trial.roll_back(mark)
            if self.resume_at is not None:
                break
        return False

    def _choices(self, first_role: int) -> Iterator[tuple[int, int]]:
        """Each role with each node that may take its next member, while the slots can still give the minimum."""
        trial, evaluator = self._trial, self._placer.evaluator
        roles = [role for role in range(first_role, len(self._left)) if self._left[role]]
        trial.effort.work += _WORK_PER_ROLE * len(roles)
        among = None if trial.confined is None else trial.confined.nonzero()[0]
        hopeful = {role: self._hopeful(self._left[role]) for role in roles}
        for role in roles:
            later = (pod for each, pods in hopeful.items() if each >= role or role < self._ordered for pod in pods)
            if not trial.job.is_enough([*trial.placed, *later]):
                return
            result = evaluator.filter_nodes(self._left[role][0], among=among)
            rows = result.feasible[evaluator.ranked(result)].tolist()
            if self._ledger.claims.drafts:  # a sibling's devices may be chosen again
                others = np.setdiff1d(result.candidates, result.feasible, assume_unique=True)
                rows += others[self._ledger.by_name(others).argsort()].tolist()
            yield from ((role, row) for row in rows)

    def _hopeful(self, pods: list[Pod]) -> list[Pod]:
        """As many of one role's members as have slots. Those of claims are not counted, since they may be shared."""
        return pods[: int(self._placer.slots.free(pods[0], ("devices",)).sum())]

    def _state(self, path: list[tuple[int, int]]) -> Hashable:
        """What the placements add up to. Their order on a node counts only if it can decide zones or devices."""
        return tuple(sorted(path, key=lambda each: each[1])) if self._has_choices else frozenset(Counter(path).items())


def _chooses_within_node(pod: Pod) -> bool:
    return bool(pod.claims or pod.extended or pod.volumes or pod.numa.wants_locality)
