"""Finds the best set of zones that covers a need: one branch-and-bound search over all resources at once.

The search is exact within its budget of steps, which always suffices for twelve zones. Beyond the budget
it returns the best set that it knows, so whether a need can be covered at all is still answered exactly.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

from moorage.numa import counts
from moorage.numa.counts import Counts
from moorage.numa.machine import Amounts

STEP_BUDGET = 10_000


class Offer(NamedTuple):
    """What one zone can give to one pod."""

    zone: int
    """An index into the machine's zones."""
    supply: Amounts
    cpu_counts: Counts = counts.ONLY_ZERO
    conflict_alone: bool = False
    """Whether lying in this zone alone would break the pod's exclusivity."""
    conflict_spanning: bool = False
    unwelcome: bool = False
    """Whether the pod would rather avoid the zone: it has no CPUs, or its CPUs clash with the pod's CPU exclusivity."""
    cost: int = 0
    """The zone's cost under the pod's strategy. Lower is better."""
    special: bool = False
    """Whether `Need.accepts` may depend on this zone, so that the search must neither drop nor swap it."""


class Need(NamedTuple):
    """What the chosen zones must supply together."""

    amounts: Amounts
    exact_cpus: int = 0
    """A total that the zones' `cpu_counts` must make exactly."""
    accepts: Callable[[frozenset[int]], bool] | None = None
    """A further test of a set of zones. A set that passes must still pass with more zones."""


class ZoneSet(NamedTuple):
    """A candidate set of zones. Its fields are its sort key, best first.

    Width counts before exclusivity: a second zone slows all memory accesses, a neighbour only some.
    """

    width: int
    conflict: bool
    unwelcome: int
    distance: int
    cost: int
    zones: tuple[int, ...]


Distances = Sequence[Sequence[int]]


def best_zones(
    offers: Sequence[Offer], need: Need, distances: Distances, *, max_width: int, budget: int = STEP_BUDGET
) -> ZoneSet | None:
    """The best set of zones that covers the need, or None. `offers` must be in ascending order of zone."""
    useful = [offer for offer in offers if offer.special or any(map(min, offer.supply, need.amounts))]
    if alone := [rank([offer], distances) for offer in useful if covers([offer], need)]:
        return min(alone)
    if max_width == 1 or not covers(useful, need):
        return None
    search = _Search(useful, need, distances, budget)
    for width in range(2, min(max_width, len(useful)) + 1):
        search.extend(width, [], 0, need.amounts, 0)
        if search.best or search.steps_left <= 0:
            break
    if search.steps_left > 0:
        return search.best
    known = [search.best, _greedy(useful, need, distances)]
    return min((found for found in known if found and found.width <= max_width), default=None)


def covers(offers: Sequence[Offer], need: Need) -> bool:
    for index, amount in enumerate(need.amounts):
        if amount and sum(offer.supply[index] for offer in offers) < amount:
            return False
    if need.exact_cpus and not counts.has(counts.combined(o.cpu_counts for o in offers), need.exact_cpus):
        return False
    return need.accepts is None or need.accepts(frozenset(offer.zone for offer in offers))


def rank(offers: Sequence[Offer], distances: Distances) -> ZoneSet:
    zones = tuple(sorted(offer.zone for offer in offers))
    return ZoneSet(
        width=len(offers),
        conflict=offers[0].conflict_alone if len(offers) == 1 else any(o.conflict_spanning for o in offers),
        unwelcome=sum(offer.unwelcome for offer in offers),
        distance=sum(distances[a][b] + distances[b][a] for a, b in combinations(zones, 2)),
        cost=sum(offer.cost for offer in offers),
        zones=zones,
    )


class _Search:
    """Tries sets of one width in ascending order of zones, so that among equals the first found stays."""

    def __init__(self, offers: Sequence[Offer], need: Need, distances: Distances, budget: int) -> None:
        self.best: ZoneSet | None = None
        self.steps_left = budget
        self._offers = offers
        self._need = need
        self._distances = distances
        self._apart = [[distances[a.zone][b.zone] + distances[b.zone][a.zone] for b in offers] for a in offers]
        self._closest = min(self._apart[a][b] for a, b in combinations(range(len(offers)), 2))
        self._twins = [self._earlier_twin(index) for index in range(len(offers))]
        self._most_supply = [_tails(column, largest=True) for column in zip(*(o.supply for o in offers), strict=True)]
        self._least_conflicts = _tails([offer.conflict_spanning for offer in offers])
        self._least_unwelcome = _tails([offer.unwelcome for offer in offers])
        self._least_cost = _tails([offer.cost for offer in offers])

    def extend(self, width: int, chosen: list[int], start: int, missing: Amounts, distance: int) -> None:
        self.steps_left -= 1
        left = width - len(chosen)
        if any(most[start][left] < amount for most, amount in zip(self._most_supply, missing, strict=True)):
            return
        offers = [self._offers[index] for index in chosen]
        if self.best and self._best_case(offers, start, left, distance) >= self.best[:-1]:
            return
        if not left:
            if covers(offers, self._need):
                self.best = rank(offers, self._distances)
            return
        for index in range(start, len(self._offers) - left + 1):
            if self.steps_left <= 0:
                return
            if self._twins[index] is None or self._twins[index] in chosen:
                rest = tuple(a - b for a, b in zip(missing, self._offers[index].supply, strict=True))
                added = sum(self._apart[index][other] for other in chosen)
                self.extend(width, [*chosen, index], index + 1, rest, distance + added)

    def _best_case(self, offers: list[Offer], start: int, left: int, distance: int) -> tuple[int, ...]:
        """A bound on the rank: no way of adding `left` more zones from `start` onwards can do better."""
        pairs_to_come = left * len(offers) + left * (left - 1) // 2
        return (
            len(offers) + left,
            any(offer.conflict_spanning for offer in offers) or self._least_conflicts[start][left] > 0,
            sum(offer.unwelcome for offer in offers) + self._least_unwelcome[start][left],
            distance + pairs_to_come * self._closest,
            sum(offer.cost for offer in offers) + self._least_cost[start][left],
        )

    def _earlier_twin(self, index: int) -> int | None:
        """The nearest earlier zone that differs from this one only in its id, if any.

        The search takes a zone only together with that twin, so that it does not try every permutation of equal zones.
        """
        for other in () if self._offers[index].special else reversed(range(index)):
            if self._offers[other][1:] == self._offers[index][1:] and all(
                ours == theirs or third in (index, other)
                for third, (ours, theirs) in enumerate(zip(self._apart[index], self._apart[other], strict=True))
            ):
                return other
        return None


def _tails(values: Sequence[int], *, largest: bool = False) -> list[list[int]]:
    """At [start][k], the sum of the k smallest (or largest) of `values[start:]`."""
    return [list(accumulate(sorted(values[start:], reverse=largest), initial=0)) for start in range(len(values) + 1)]


def _greedy(offers: Sequence[Offer], need: Need, distances: Distances) -> ZoneSet:
    """Greedily finds a set with no zone to spare, and no exclusivity conflict if it can.

    `offers` must cover the need.
    """
    peaceful = [offer for offer in offers if not offer.conflict_spanning]
    pools = [offers, peaceful] if covers(peaceful, need) else [offers]
    return min(rank(_gather(pool, need, distances), distances) for pool in pools)


def _gather(offers: Sequence[Offer], need: Need, distances: Distances) -> list[Offer]:
    chosen: list[Offer] = []
    missing = need.amounts

    def appeal(offer: Offer) -> tuple[int, bool, int, int]:
        shares = zip(offer.supply, missing, need.amounts, strict=True)
        gain = sum(min(supply, lacking) * 1000 // whole for supply, lacking, whole in shares if whole)
        return -gain, offer.unwelcome, sum(distances[o.zone][offer.zone] for o in chosen), offer.cost

    while not covers(chosen, need):
        chosen.append(min((offer for offer in offers if offer not in chosen), key=appeal))
        missing = tuple(max(a - b, 0) for a, b in zip(missing, chosen[-1].supply, strict=True))
    for offer in chosen[::-1]:
        if covers(rest := [other for other in chosen if other is not offer], need):
            chosen = rest
    return chosen
