"""Chooses a pod's NUMA zones and devices on one node together: a device search runs for each set of zones tried."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from moorage._compat import keep_old_members
from moorage.dra.candidates import Part
from moorage.dra.closeness import neighbourhoods
from moorage.dra.inventory import Inventory
from moorage.dra.pools import ANY_ZONE, Unit
from moorage.dra.search import Limit, OutOfBudgetError, Search, SearchBudget, Solution
from moorage.dra.shortage import lack_of_devices, unsupported_use
from moorage.model.claims import MOST_DEVICES, Claim, Result
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.model.policies import Policy
from moorage.model.quantities import CPU, describe_amount
from moorage.numa.demand import Demand
from moorage.numa.fit import DeviceNeed, Fit, fit_with_devices
from moorage.numa.offers import offers_for
from moorage.numa.shortage import EXCLUSIVITY
from moorage.scheduling._alignment.locality import Zones, demand_of, zones_for
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.allocation_hint import AllocationHint

_CLOSER_LOOKS = 1024
"""The budget for moving the devices closer together, once a solution is known."""
_ZONES_NAMED = 8


class Fitted(NamedTuple):
    """The zones and devices found for a pod on one node."""

    zones: Zones | None
    solution: Solution
    required: frozenset[int] | None
    """The zones to which the NUMA policy confines the devices. None if it does not."""
    spread: int
    """How many zones the devices and the pod's own CPUs and memory lie in."""
    stray: bool
    """A device lies outside the zones of the pod's CPUs and memory, or is not known to lie inside."""


@keep_old_members
class JointSearch:
    """One search for one pod on one node."""

    def __init__(
        self,
        pod: Pod,
        node: NodeInfo,
        claims: Sequence[Claim],
        given: Sequence[Result],
        inventory: Inventory,
        budget: SearchBudget,
        companions: Sequence[Part] = (),
        hint: AllocationHint | None = None,
    ) -> None:
        """`given` are the devices that the pod already has. `companions` are other pods' claims, to allocate anew."""
        self._pod, self._node, self._inventory, self._budget = pod, node, inventory, budget
        shelf = inventory.shelf(node.name, node.node.labels)
        self._hint, shelf = hint, hint.arrange(shelf) if hint else shelf
        self._parts = [Part(str(claim.ref), claim.spec, shelf) for claim in claims]
        self._search = Search([*self._parts, *companions], inventory, budget)
        self._given = {str(result): inventory.unit(result) for result in given}
        self._ids = [zone.id for zone in node.machine.zones] if node.machine else []

    def fit(self) -> Fitted | Refusal:
        """Runs the search. Raises `SelectorError` and `OutOfBudgetError`."""
        if refusal := unsupported_use(filter(None, self._given.values())):
            return refusal
        demand = demand_of(self._pod, self._node, devices=bool(self._parts or self._given), hint=self._hint)
        if isinstance(demand, Refusal):
            return demand
        anywhere = self._search.run()
        if anywhere is None:
            return lack_of_devices(self._search)
        if demand and demand.policy is not Policy.NONE and (anywhere.picks or self._given):
            aligned = self._align(demand, anywhere.choices)
            if isinstance(aligned, Refusal) and any(len(options) > 1 for options in self._search.requests):
                aligned = self._align_earliest(demand)
            if isinstance(aligned, Fitted):
                return aligned
            if demand.policy is not Policy.BEST_EFFORT:
                return aligned if aligned.reason == EXCLUSIVITY else self._misaligned(demand, aligned)
        zones = zones_for(self._pod, self._node, self._hint)
        if isinstance(zones, Refusal):
            return zones
        if zones and zones.demand.policy is Policy.NONE:
            # No rule ties the CPUs to the devices, so they follow them only where that costs no extra zone.
            with suppress(OutOfBudgetError):
                aligned = self._align(zones.demand, anywhere.choices)
                if isinstance(aligned, Fitted) and aligned.spread <= len(zones.found.offers):
                    return aligned._replace(required=None)
        return self._fitted(zones, anywhere, binding=False)

    def _align_earliest(self, demand: Demand) -> Fitted | Refusal:
        """Aligns with any options: each request in order takes its earliest with which the rest can be aligned."""
        best = self._align(demand, ())
        for at in range(len(self._search.requests)):
            if isinstance(best, Fitted):
                settled = best.solution.choices[:at]
                earlier = (self._align(demand, (*settled, n)) for n in range(best.solution.choices[at]))
                best = next((found for found in earlier if isinstance(found, Fitted)), best)
        return best

    def _align(self, demand: Demand, choices: Sequence[int], *, trusting: bool = False) -> Fitted | Refusal:
        """Finds zones that have both the room and the devices. `trusting` lets a device of unknown zone be in any."""
        machine = self._node.machine
        assert machine is not None
        when_empty = None
        if demand.as_on_empty_machine:
            when_empty = self._device_need(Search(self._parts, self._inventory, self._budget, usage={}), (), trusting)
        found = fit_with_devices(
            demand, machine, self._node.occupancy, self._device_need(self._search, choices, trusting), when_empty
        )
        if isinstance(found, Refusal):
            return found
        solution = self._search.run(self._within(self._ids_in(found), trusting), choices)
        if solution is None:  # DistributeEvenly chooses zones by their CPUs alone
            return lack_of_devices(self._search)
        return self._fitted(Zones(demand, found), solution, binding=True)

    def _device_need(self, search: Search, choices: Sequence[int], trusting: bool) -> DeviceNeed:
        """What the zone search must know: the devices in each zone, the fewest needed, and a test of a zone set."""
        own = [options for options in search.requests if options[0].part.zones is None]
        units = {unit for options in own for each in options for unit in each.free}
        repeats = any(each.option.admin for options in own for each in options)
        supply = dict.fromkeys([*self._ids, ANY_ZONE, None], 0)
        for unit in units:
            supply[self._zone(unit)] += MOST_DEVICES * len(own) if repeats or unit.device.shareable else 1
        for given in self._given.values():
            supply[self._zone(given)] += 1
        least = sum(min(each.count for each in options) for options in own) + len(self._given)
        least -= supply[ANY_ZONE] + (supply[None] if trusting else 0)
        known: dict[frozenset[int], bool] = {}

        def found_in(zones: frozenset[int]) -> bool:
            ids = frozenset(self._ids[zone] for zone in zones if supply[self._ids[zone]])
            if ids not in known:
                limit = self._within(ids, trusting)
                known[ids] = all(map(limit, self._given.values())) and search.run(limit, choices) is not None
            return known[ids]

        return DeviceNeed([supply[zone] for zone in self._ids], max(least, 0), found_in)

    def _fitted(self, zones: Zones | None, solution: Solution, *, binding: bool) -> Fitted:
        home = self._ids_in(zones.found) if zones else frozenset()
        solution = self._closest(solution, home, binding)
        used = {self._zone(unit) for unit in (*self._own(solution), *self._given.values())} - {ANY_ZONE}
        return Fitted(zones, solution, home if binding else None, len(used | home), bool(home and used - home))

    def _closest(self, solution: Solution, home: frozenset[int], binding: bool) -> Solution:
        """A solution with the same options, from the narrowest part of the machine that has the devices for them.

        `home` are the zones of the pod's CPUs and memory. If `binding`, the devices must stay in them.
        """
        if len(self._own(solution)) + len(self._given) > 1 or (home and not binding):
            left, self._budget.left = self._budget.left, _CLOSER_LOOKS
            with suppress(OutOfBudgetError):
                found = (self._search.run(scope, solution.choices) for scope in self._scopes(home, binding))
                solution = next(filter(None, found), solution)
            self._budget.left = left
        return solution

    def _scopes(self, home: frozenset[int], binding: bool) -> Iterator[Limit]:
        """The groups of nearby devices to try, those within the pod's zones first."""
        free = [unit for options in self._search.requests for each in options for unit in each.free]
        units = [*filter(None, self._given.values()), *free]
        areas: list[Limit] = [self._within(home)] if home else []
        for area in areas if binding else [*areas, lambda _: True]:
            yield from (group.__contains__ for group in neighbourhoods(list(filter(area, units))))

    def _misaligned(self, demand: Demand, by_zones: Refusal) -> Refusal:
        """Explains why the devices and the room, which the node has, cannot be aligned."""
        if isinstance(alone := zones_for(self._pod, self._node), Refusal):
            return alone
        own = [options for options in self._search.requests if options[0].part.zones is None]
        units = {str(unit): unit for options in own for each in options for unit in each.free} | self._given
        unknown = [name for name, unit in units.items() if self._zone(unit) is None]
        if unknown and isinstance(self._align(demand, (), trusting=True), Fitted):
            names = ", ".join(self._inventory.zone_attributes)
            detail = f"{demand.policy} cannot use {unknown[0]}, which names none of the node's zones in any of {names}"
            detail += "; if its driver's devices have no zone, list the driver in anyZoneDrivers"
            return Refusal("the zone of a device is unknown", detail)
        machine = self._node.machine
        if machine is None or len(self._ids) < 2:
            return by_zones
        asked = [(index, name) for index, name in enumerate(machine.resources) if demand.amounts[index]]

        def listed(amounts: Sequence[int], devices: int) -> str:
            named = [f"{describe_amount(name, amounts[i])} {'CPUs' if name == CPU else name}" for i, name in asked]
            return ", ".join([*named, f"{devices} device{'s' * (devices != 1)}"])

        offers = offers_for(demand, machine, self._node.occupancy)
        here = [sum(self._zone(unit) == zone for unit in units.values()) for zone in self._ids]
        named = sorted(sorted(range(len(offers)), key=lambda zone: -here[zone])[:_ZONES_NAMED])
        has = "; ".join(f"zone {self._ids[zone]} has {listed(offers[zone].supply, here[zone])}" for zone in named)
        needs = listed(demand.amounts, sum(min(each.count for each in options) for options in own) + len(self._given))
        scope = "one zone" if demand.policy is Policy.SINGLE_ZONE else "as few zones as on an empty machine"
        return Refusal(
            "the free devices and the room are in different zones", f"{has}; the pod needs {needs} in {scope}"
        )

    def _own(self, solution: Solution) -> list[Unit]:
        return [unit for each, unit in solution.picks if each.part.zones is None]

    def _ids_in(self, found: Fit) -> frozenset[int]:
        return frozenset(self._ids[offer.zone] for offer in found.offers)

    def _within(self, zones: frozenset[int], trusting: bool = False) -> Callable[[Unit | None], bool]:
        allowed = {*zones, ANY_ZONE, *([None] if trusting else [])}
        return lambda unit: self._zone(unit) in allowed

    def _zone(self, unit: Unit | None) -> int | None:
        """The device's zone, or None if it is unknown or the machine lacks it. With a single zone, all are in it."""
        if len(self._ids) == 1:
            return ANY_ZONE
        zone = unit.zone if unit else None
        return zone if zone == ANY_ZONE or zone in self._ids or not self._ids else None
