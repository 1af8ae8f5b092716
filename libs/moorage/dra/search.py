"""Finds devices for several claims at once: depth first, over requests, their options, and then devices.

The search is complete within its budget. Once a device has led to a dead end, so would any that no request can tell
from it, so identical devices are counted and not permuted. Only the work that led to dead ends is charged to the
budget, so a search that meets none is free.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from moorage._compat import keep_old_names
from moorage.dra.candidates import Candidates, Part, value_of
from moorage.dra.cel import SelectorError
from moorage.dra.inventory import Inventory, Usage
from moorage.dra.matching import can_all_be_served
from moorage.dra.pools import Unit
from moorage.dra.tally import Tally
from moorage.model.claims import MOST_DEVICES

Limit = Callable[[Unit], bool]


class OutOfBudgetError(Exception):
    """A device search has used up its `SearchBudget`."""


class SearchBudget:
    """The work that searches may spend on dead ends, in looks: a look is one check of one device for one request."""

    def __init__(self, looks: int) -> None:
        self.left = looks

    def spend(self, looks: int) -> None:
        self.left -= looks
        if self.left < 0:
            raise OutOfBudgetError


class Pick(NamedTuple):
    """One device, chosen for one option of a request."""

    of: Candidates
    unit: Unit


class Solution(NamedTuple):
    """The devices that a search has chosen for all requests."""

    picks: tuple[Pick, ...]
    choices: tuple[int, ...]
    """For each request, the index of the option that was chosen."""


class Search:
    """A device search for some claims, which can be run many times under different limits.

    Every class that the claims name must exist.
    """

    def __init__(
        self, parts: Sequence[Part], inventory: Inventory, budget: SearchBudget, usage: Usage | None = None
    ) -> None:
        """Devices that these claims already hold count as free."""
        self.tally = Tally(inventory.usage if usage is None else usage, {part.claim for part in parts})
        self.requests = [
            [Candidates(part, option, inventory, self.tally) for option in request]
            for part in parts
            for request in part.spec.requests
        ]
        self._budget = budget
        self._attributes = sorted({constraint.attribute for part in parts for constraint in part.spec.constraints})
        self._traits: dict[Unit, Hashable] = {}
        self._open: list[list[tuple[int, Candidates, list[Unit]]]] = []
        self._open_to: dict[Unit, tuple[bool, ...]] = {}
        self._looks = 0
        self._picks: list[Pick] = []
        self._choices: list[int] = []
        self._sizes: Counter[str] = Counter()
        self._values: dict[tuple[str, int], list[frozenset[Hashable]]] = {}
        """By claim and constraint, a stack with an entry for each pick.

        An entry holds the attribute values that all picks share, or for a distinct constraint, that any pick has.
        """

    def run(self, limit: Limit | None = None, choices: Sequence[int] = ()) -> Solution | None:
        """Finds devices for every request among those that pass `limit`, or returns None.

        `choices` fixes the options of the first requests. Raises `SelectorError` and `OutOfBudgetError`.
        """
        self._open = [
            [
                (n, each, _within(each, limit))
                for n, each in enumerate(options)
                if at >= len(choices) or choices[at] == n
            ]
            for at, options in enumerate(self.requests)
        ]
        self._choices, self._open_to, self._looks = [], {}, 0
        try:
            return Solution(tuple(self._picks), tuple(self._choices)) if self._serve(0) else None
        finally:
            while self._picks:
                self._drop()

    def _serve(self, at: int) -> bool:
        if at == len(self._open):
            return True
        if at + 1 < len(self._open) and self._hopeless(at):
            return False
        for number, each, units in self._open[at]:
            if each.error:
                raise SelectorError(each.error)
            self._choices.append(number)
            if self._sizes[each.part.claim] + each.count <= MOST_DEVICES and self._pick(at, each, units, each.count):
                return True
            self._choices.pop()
        return False

    def _pick(self, at: int, each: Candidates, units: list[Unit], missing: int) -> bool:
        if not missing:
            return self._serve(at + 1)
        units = [unit for unit in units if self._admits(each, unit)]
        while _most(each, units) >= missing:
            first = units[0]
            self._add(Pick(each, first))
            if self._pick(at, each, units if each.repeats(first) else units[1:], missing - 1):
                return True
            self._drop()
            looks, self._looks = self._looks + 2 * len(units), 0
            self._budget.spend(looks)
            failed = self._identity(first)
            units = [unit for unit in units[1:] if self._identity(unit) != failed]
        return False

    def _admits(self, each: Candidates, unit: Unit) -> bool:
        self._looks += 1
        admin = each.option.admin
        if not self.tally.can_take(unit, each.matching[unit], admin=admin):
            return False
        if admin and not unit.device.shareable and each.part.claim in self._takers(unit):
            return False
        for index, constraint in each.constraints:
            taken = self._values.get((each.part.claim, index))
            if taken and taken[-1].isdisjoint(value_of(unit, constraint.attribute)) != constraint.distinct:
                return False
        return True

    def _add(self, pick: Pick) -> None:
        each, unit = pick
        self._picks.append(pick)
        self._sizes[each.part.claim] += 1
        self.tally.take(unit, each.matching[unit])
        for index, constraint in each.constraints:
            taken, own = self._values.setdefault((each.part.claim, index), []), value_of(unit, constraint.attribute)
            taken.append(own if not taken else taken[-1] | own if constraint.distinct else taken[-1] & own)

    def _drop(self) -> None:
        each, _ = self._picks.pop()
        self._sizes[each.part.claim] -= 1
        self.tally.give_back()
        for index, _ in each.constraints:
            self._values[each.part.claim, index].pop()

    def _takers(self, unit: Unit) -> list[str]:
        return [pick.of.part.claim for pick in self._picks if pick.unit is unit]

    def _identity(self, unit: Unit) -> Hashable:
        """A key that is equal for devices which can be swapped in any solution that extends the current picks."""
        if unit not in self._traits:
            self._traits[unit] = (
                tuple(each.matching[unit] if unit in each.free else None for r in self.requests for each in r),
                tuple(value_of(unit, attribute) for attribute in self._attributes),
                (unit.pool.id, tuple(sorted(unit.draws.items()))) if unit.draws else None,
                unit.capacity if unit.device.shareable else None,
            )
        if unit not in self._open_to:
            self._open_to[unit] = tuple(unit in units for options in self._open for _, _, units in options)
        return self._traits[unit], self._open_to[unit], self.tally.load(unit), tuple(self._takers(unit))

    def _hopeless(self, at: int) -> bool:
        """Whether counting alone shows that the remaining requests cannot each have enough devices of their own."""
        wants = []
        for options in self._open[at:]:
            if any(each.error for _, each, _ in options):
                break  # the search must reach that request, to report the error
            possible = [(each, [u for u in units if self._admits(each, u)]) for _, each, units in options]
            possible = [(each, units) for each, units in possible if _most(each, units) >= each.count]
            if not possible:
                return True
            if not any(each.option.admin or any(u.device.shareable for u in units) for each, units in possible):
                wants.append((min(each.count for each, _ in possible), [u for _, units in possible for u in units]))
        return not can_all_be_served(wants)


def _within(each: Candidates, limit: Limit | None) -> list[Unit]:
    if (zones := each.part.zones) is not None:
        return [unit for unit in each.free if unit.zone in zones]
    return list(filter(limit, each.free)) if limit else each.free


def _most(each: Candidates, units: list[Unit]) -> int:
    """An upper bound on how many of these devices the option can be given."""
    most = MOST_DEVICES if any(map(each.repeats, units)) else len(units)
    for _, constraint in each.constraints:
        values = Counter(element for unit in units for element in value_of(unit, constraint.attribute))
        if constraint.distinct:
            most = min(most, len(values))
        elif most == len(units) and not any(map(each.repeats, units)):
            most = max(values.values(), default=0)
    return most


keep_old_names(__name__)
