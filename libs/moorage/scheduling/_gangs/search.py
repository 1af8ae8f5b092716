"""Searches free room for a job of several pods, by ever more thorough means, within a budget of work.

1. Slots: a large job that lacks them is refused without a trial.
2. Each member on its best node, in a few orders.
3. Domain first, for members that are tied to each other.
4. Backtracking, for a small job.

The last two can be cut short, and then go on in the job's next attempt.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._gangs.backtracking import Backtracking
from moorage.scheduling._gangs.domains import DomainSearch
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._gangs.slots import needed_slots, usable_slots
from moorage.scheduling._gangs.structure import JobStructure
from moorage.scheduling._gangs.trial import Effort, Trial
from moorage.scheduling._limits import LARGE_GANG
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._results import NeededSlots, Placed, Unplaced, Verdicts

_ORDERS_TRIED = 4
_DOMAINS, _BACKTRACKING = 0, 1
"""The first number of `Effort.resume_at`."""
_MOST_RESUMPTIONS = 8
"""After so many further attempts, backtracking gives up."""


class Lack(NamedTuple):
    """Slots that a job needs and does not have."""

    pod: Pod
    needed: NeededSlots
    usable: int


class GangSearch:
    def __init__(self, job: Job, ledger: Ledger, placer: Placer, effort: Effort, failures: int) -> None:
        self.lack: Lack | None = None
        self.closest: Verdicts = {}
        """The verdicts of the order that placed most. Empty if none was tried."""
        self.confined: Mask | None = None
        """The only nodes that the job may get. None stands for all."""
        self._job, self._ledger, self._placer, self._effort, self._failures = job, ledger, placer, effort, failures
        self._structure = JobStructure(job.pods, ledger, placer.slots, effort.keys)

    @property
    def is_cut_short(self) -> bool:
        return bool(self._effort.resume_at)

    def place(self, needed_first: Callable[[list[Pod]], list[Pod]]) -> Verdicts | None:
        """Commits a placement of at least the job's minimum and returns its verdicts, or else changes nothing."""
        start, self._effort.resume_at = self._effort.resume_at, ()
        is_large = len(self._job.pods) > LARGE_GANG
        if is_large and self._lacks_slots():
            return None
        if not start and (verdicts := self._in_several_orders(needed_first)):
            return verdicts
        has_hope = (start or self._was_short_of_room()) and (is_large or not self._lacks_slots())
        if has_hope and (verdicts := self._thoroughly(start or (_DOMAINS, 0))):
            return verdicts
        self._effort.resume_at *= self._effort.may_resume
        return self._in_several_orders(needed_first) if start and not self._effort.resume_at else None

    def _lacks_slots(self) -> bool:
        for pod, needed in needed_slots(self._structure, self._job.spare):
            slots = self._placer.slots.free(pod, needed.ignored)
            if (usable := usable_slots(needed, pod, slots, self._ledger)) < needed.count:
                self.lack = Lack(pod, needed, usable)
                return True
        return False

    def _was_short_of_room(self) -> bool:
        """Other nodes are no use to a member that was refused for its quota, say, or by an error."""
        return any(isinstance(each, Unplaced) and each.condition.lacks_room for each in self.closest.values())

    def _in_several_orders(self, needed_first: Callable[[list[Pod]], list[Pod]]) -> Verdicts | None:
        """By priority and age, twice with the pods that found no room first, smallest first, and claims first."""
        order, last = self._job.pods, Verdicts()
        tried: list[list[Pod]] = []
        for number in range(_ORDERS_TRIED):
            if not any(self._are_alike(order, each) for each in tried):
                tried.append(order)
                is_enough, last = self._in_order(order)
                if is_enough:
                    return last
            if number == _ORDERS_TRIED - 2:
                order = needed_first(sorted(self._job.pods, key=_size))
            else:
                order = sorted(order, key=lambda pod: not isinstance(last.get(pod.ref.uid), Unplaced))
        if sharers := self._sharers(order):
            is_enough, last = self._in_order(order, sharers)
            return last if is_enough else None
        return None

    def _in_order(self, order: list[Pod], sharers: Sequence[list[Pod]] = ()) -> tuple[bool, Verdicts]:
        """Commits if the job gets its minimum. It stops as soon as that is out of reach."""
        with self._trial() as trial:
            for pods in sharers:
                self._placer.allocate_shared_claims(trial.statement, pods, self._failures, self.confined)
            for tried, pod in enumerate(order, 1):
                if not trial.place(pod) and tried - len(trial.placed) > self._job.spare:
                    break
            if is_enough := trial.is_enough:
                trial.statement.commit()
            elif not self.closest or len(trial.placed) > sum(isinstance(e, Placed) for e in self.closest.values()):
                self.closest = trial.verdicts
            return is_enough, trial.verdicts

    def _thoroughly(self, start: tuple[int, ...]) -> Verdicts | None:
        structure, effort = self._structure, self._effort
        stage, count, *path = start
        with self._trial() as trial:
            if stage == _DOMAINS and any(map(structure.depends_on_siblings, structure.pods)):
                domains = DomainSearch(trial, structure)
                if domains.run(count):
                    return trial.commit()
                if domains.resume_at is not None:
                    effort.resume_at = _DOMAINS, domains.resume_at
                    return None
            backtracking, resumptions = Backtracking(trial, structure, self._ledger, self._placer), count * stage
            if backtracking.run(tuple(path)):
                return trial.commit()
            if backtracking.resume_at is not None and resumptions < _MOST_RESUMPTIONS:
                effort.resume_at = _BACKTRACKING, resumptions + 1, *backtracking.resume_at
        return None

    @contextmanager
    def _trial(self) -> Iterator[Trial]:
        with self._placer.statement() as statement:
            trial = Trial(self._job, statement, self._placer, self._effort, self._failures)
            trial.confined = self.confined
            yield trial

    def _are_alike(self, order: list[Pod], other: list[Pod]) -> bool:
        roles = self._structure.roles
        return all(roles[one.ref.uid] == roles[two.ref.uid] for one, two in zip(order, other, strict=True))

    def _sharers(self, order: list[Pod]) -> list[list[Pod]]:
        """For each claim that several of the needed pods share, those pods."""
        users: dict[tuple[str, str], list[Pod]] = {}
        for pod in order[: self._job.least]:
            for each in pod.claims:
                users.setdefault((pod.ref.namespace, each.claim), []).append(pod)
        return [pods for pods in users.values() if len(pods) > 1]


def _size(pod: Pod) -> tuple[int, int, int, str]:
    return len(pod.claims), pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0), pod.ref.name
