"""The rules of reclaim: whether a job may take these victims from other queues."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from moorage.model.quantities import Resources, add
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._quota.tree import QueueInfo, parting


class Rule(StrEnum):
    DESERVED = "deserved"
    """The job's side stays within what it deserves."""
    FAIR = "fair"
    """The job's side borrows, but less than the victim's side, even afterwards."""


class Victim(NamedTuple):
    """A pod, or a gang that goes whole."""

    leaf: QueueInfo
    amounts: Resources


Taken = dict[QueueInfo, Counter[str]]
"""What the victims so far take out of each queue's subtree."""


def rules_of(setting: str) -> tuple[Rule, ...]:
    """The rules that the setting `queues.reclaim` allows, in the order in which they are tried."""
    return {"fair": (Rule.DESERVED, Rule.FAIR), "deserved": (Rule.DESERVED,)}.get(setting, ())


def has_lender(quotas: Quotas, leaf: QueueInfo, demand: Resources, rule: Rule) -> bool:
    """Whether some sibling of a queue on the job's path could lose a pod to it. It is cheap, and may err toward yes."""
    judge = Judge(quotas, leaf, demand, rule, _Current(quotas))
    return any(judge.may_shrink(other, own) for own in leaf.path for other in judge.lenders(own))


class Judge:
    """Judges victims for one job under one rule, against the use that it was given."""

    def __init__(
        self, quotas: Quotas, leaf: QueueInfo, demand: Resources, rule: Rule, use: Mapping[QueueInfo, Resources]
    ) -> None:
        self.leaf, self._quotas, self._demand, self._rule, self._use = leaf, quotas, demand, rule, use
        self._standings = quotas.standings
        self._with_job = {own: self._standings.of(own, use[own], demand) for own in leaf.path}

    def lenders(self, own: QueueInfo) -> Iterator[QueueInfo]:
        """The siblings of a queue on the job's path whose standing now lets the job take from them."""
        if self._rule is Rule.FAIR or not self._with_job[own]:
            for standing, other in self._quotas.borrowers(own.parent):
                if standing <= self._with_job[own]:
                    return
                if other is not own and self._is_above(other, own, standing):
                    yield other

    def may_shrink(self, other: QueueInfo, own: QueueInfo) -> bool:
        """Whether the sibling would stand high enough without some one of its pods."""
        shapes, asked = self._quotas.usage.tallies[other].shapes, self._standings.governed(own, self._demand)
        return _is_reclaimable(other) and any(
            any(self._borrows(other, each, {}) for each in asked if amounts.get(each))
            and self._stays_above(other, own, {other: Counter(amounts)})
            for amounts in map(dict, shapes)
        )

    def leaves(self) -> list[QueueInfo]:
        """The queues whose own pods may be victims."""
        lenders = (other for own in self.leaf.path for other in self.lenders(own) if self.may_shrink(other, own))
        tallies = self._quotas.usage.tallies
        return [each for other in lenders for each in other.subtree() if tallies[each].pods]

    def side_of(self, leaf: QueueInfo) -> QueueInfo | None:
        """The sibling of a queue on the job's path that holds the leaf."""
        return parted[1] if (parted := parting(self.leaf, leaf)) else None

    def standing(self, queue: QueueInfo, taken: Taken) -> int:
        less = {resource: -amount for resource, amount in taken.get(queue, {}).items()}
        return self._standings.of(queue, self._use[queue], less)

    def may_leave(self, victim: Victim, taken: Taken) -> bool:
        """Whether the victim may go next, after those that `taken` sums up."""
        if not (parted := parting(self.leaf, victim.leaf)):
            return False
        own, other = parted
        queues = victim.leaf.path[: victim.leaf.path.index(other) + 1]
        held = (each for each in self._standings.governed(own, self._demand) if victim.amounts.get(each))
        return (
            all(map(_is_reclaimable, queues))
            and self._is_above(other, own, self.standing(other, {}))
            and any(all(self._borrows(queue, each, taken) for queue in queues) for each in held)
            and self._stays_above(other, own, {other: Counter(add(taken.get(other, {}), victim.amounts))})
        )

    def allows(self, victims: Iterable[Victim], gone: Taken | None = None) -> bool:
        """Whether all may go, in some order. The last may take its queue below deserved, so the small go first."""
        asked = sorted(self._demand)
        alike = Counter((each.leaf, tuple(each.amounts.items())) for each in victims)
        left, taken = [(Victim(leaf, dict(shape)), count) for (leaf, shape), count in alike.items()], gone or Taken()
        left.sort(key=lambda each: ([each[0].amounts.get(resource, 0) for resource in asked], each[0].leaf.key))
        while left:
            stuck = []
            for victim, count in left:
                take(victim, taken, count - 1)  # of equal victims, the last decides
                is_allowed = self.may_leave(victim, taken)
                take(victim, taken, 1 if is_allowed else 1 - count)
                stuck += [] if is_allowed else [(victim, count)]
            if len(stuck) == len(left):
                return False
            left = stuck
        return True

    def _borrows(self, queue: QueueInfo, resource: str, taken: Taken) -> bool:
        gone = taken[queue][resource] if queue in taken else 0
        used = self._use[queue].get(resource, 0)
        is_over_limit = used > queue.spec.limit.get(resource, used)  # lowering a limit must evict nobody
        return used - gone > (queue.uncut if is_over_limit else queue.deserved).get(resource, 0)

    def _is_above(self, other: QueueInfo, own: QueueInfo, standing: int) -> bool:
        """Whether the sibling, at this standing, is one to take from. History can only hold a reclaim back."""
        ours, history = self._with_job[own], self._quotas.history
        if not ours:
            return standing > 0
        is_higher = ours < standing and ours + history(own) < standing + history(other)
        return self._rule is Rule.FAIR and is_higher and other.spec.priority <= own.spec.priority

    def _stays_above(self, other: QueueInfo, own: QueueInfo, taken: Taken) -> bool:
        ours, history = self._with_job[own], self._quotas.history
        if not ours:
            return True
        after = self.standing(other, taken)
        return ours <= after and ours + history(own) <= after + history(other)


def take(victim: Victim, taken: Taken, times: int = 1) -> None:
    amounts = {resource: times * amount for resource, amount in victim.amounts.items()}
    for queue in victim.leaf.path if times else ():
        taken.setdefault(queue, Counter()).update(amounts)


def _is_reclaimable(queue: QueueInfo) -> bool:
    """A queue that cannot be read shows no amounts, which must not make all its pods borrowers."""
    return queue.spec.reclaimable and not queue.problem


class _Current(dict[QueueInfo, Resources]):
    """The use of each queue, read when it is first needed."""

    def __init__(self, quotas: Quotas) -> None:
        self._tallies = quotas.usage.tallies

    def __missing__(self, queue: QueueInfo) -> Resources:
        return self._tallies[queue].staying
