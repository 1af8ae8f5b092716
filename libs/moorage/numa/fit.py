"""Decides what one pod gets on one machine: first the zones, then each zone's share, then the CPUs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from moorage.model.cpusets import CpuSet, format_cpus, union
from moorage.model.placements import Allocation, Refusal, ZoneAmounts
from moorage.model.policies import BindPolicy, Exclusivity, Policy, Strategy
from moorage.model.quantities import CPU, MILLICORES_PER_CPU, Resources, smallest_share
from moorage.numa.demand import Demand
from moorage.numa.machine import Machine
from moorage.numa.occupancy import Occupancy, occupancy_of, pinnable, shared_pool
from moorage.numa.offers import cpus_to_avoid, need_of, offers_for
from moorage.numa.picking import pick, whole_cores
from moorage.numa.search import Need, Offer, ZoneSet, best_zones, covers, rank
from moorage.numa.shares import share_cpus, share_evenly
from moorage.numa.shortage import exclusivity_conflict, lack_of_room


class Fit(NamedTuple):
    """The zones that a pod would get. CPUs are picked later, by `allocate`, and only on the chosen node."""

    offers: tuple[Offer, ...]
    aligned: bool = True
    """Whether the pod is aligned to zones. False for a BestEffort pod that no set of zones has room for."""
    conflict: bool = False
    unwelcome: bool = False


class DeviceNeed(NamedTuple):
    """The pod's devices, as far as the zone search has to know them."""

    supply: Sequence[int]
    """For each zone, an upper bound on the devices that it can give."""
    least: int
    """A lower bound on the devices that must come from the chosen zones."""
    found_in: Callable[[frozenset[int]], bool]


@lru_cache(maxsize=8192)
def fit(demand: Demand, machine: Machine, occupancy: Occupancy) -> Fit | Refusal:
    found = _align(demand, machine, occupancy) if demand.policy is not Policy.NONE else None
    if found is None:
        found = _pin_anywhere(demand, machine, occupancy)
    elif isinstance(found, Refusal) and demand.policy is Policy.BEST_EFFORT:
        found = _pin_anywhere(demand, machine, occupancy) if demand.cpus else Fit(())
        found = found._replace(aligned=False) if isinstance(found, Fit) else found
    return _leaving_a_shared_cpu(found, demand, machine, occupancy)


def fit_with_devices(
    demand: Demand, machine: Machine, occupancy: Occupancy, devices: DeviceNeed, when_empty: DeviceNeed | None
) -> Fit | Refusal:
    """Finds zones that have both the room and the devices.

    `when_empty` is the device need on an empty machine, which `as_on_empty_machine` requires.
    """
    if demand.policy is Policy.NONE:
        found = _pin_anywhere(demand, machine, occupancy, devices)
    else:
        found = _align(demand, machine, occupancy, devices, when_empty)
    return _leaving_a_shared_cpu(found, demand, machine, occupancy)


def _leaving_a_shared_cpu(
    found: Fit | Refusal, demand: Demand, machine: Machine, occupancy: Occupancy
) -> Fit | Refusal:
    if isinstance(found, Fit) and demand.cpus and occupancy.has_unpinned_pod:
        left = shared_pool(machine, occupancy).bit_count()
        if left <= demand.cpus:
            detail = f"pinning {demand.cpus} of the last {left} shared CPUs would leave an unpinned pod none"
            return Refusal("the shared CPU pool would be empty", detail)
    return found


@lru_cache(maxsize=8192)
def allocate(demand: Demand, machine: Machine, occupancy: Occupancy, found: Fit) -> Allocation:
    zones = [machine.zones[offer.zone] for offer in found.offers]
    charges: list[Resources] = [{} for _ in zones]
    cpus: CpuSet = 0
    for index, (name, amount) in enumerate(zip(machine.resources, demand.amounts, strict=True)):
        if name == CPU and demand.cpus:
            evenly = demand.policy is not Policy.NONE or demand.strategy is Strategy.DISTRIBUTE_EVENLY
            numbers = share_cpus(demand.cpus, [offer.cpu_counts for offer in found.offers], evenly=evenly)
            free, avoid = pinnable(machine, occupancy), cpus_to_avoid(demand, occupancy)
            cpus = union(pick(zone, free, n, demand, avoid) for zone, n in zip(zones, numbers, strict=True))
            shares = [number * MILLICORES_PER_CPU for number in numbers]
        else:
            shares = share_evenly(amount, [offer.supply[index] for offer in found.offers], smallest_share(name))
        for charge, share in zip(charges, shares, strict=True):
            if share:
                charge[name] = share
    charged = (ZoneAmounts(zone.id, charge) for zone, charge in zip(zones, charges, strict=True) if charge)
    return Allocation(format_cpus(cpus), tuple(charged))


def _align(
    demand: Demand,
    machine: Machine,
    occupancy: Occupancy,
    devices: DeviceNeed | None = None,
    when_empty: DeviceNeed | None = None,
) -> Fit | Refusal:
    offers = offers_for(demand, machine, occupancy)
    max_width = _widest_allowed(demand, machine, when_empty)
    best = _best(offers, need_of(demand), machine, max_width, devices)
    if best is None:
        return lack_of_room(demand, machine, offers, max_width)
    if best.conflict and demand.exclusivity is Exclusivity.REQUIRED and demand.policy is not Policy.BEST_EFFORT:
        return exclusivity_conflict(machine, offers, best)
    return Fit(tuple(offers[zone] for zone in best.zones), True, best.conflict, bool(best.unwelcome))


def _best(
    offers: list[Offer], need: Need, machine: Machine, max_width: int, devices: DeviceNeed | None
) -> ZoneSet | None:
    if devices:
        offers = [
            offer._replace(supply=(*offer.supply, count), special=count > 0 or not any(need.amounts))
            for offer, count in zip(offers, devices.supply, strict=True)
        ]
        need = Need((*need.amounts, devices.least), need.exact_cpus, devices.found_in)
    return best_zones(offers, need, machine.distances, max_width=max_width)


def _widest_allowed(demand: Demand, machine: Machine, devices: DeviceNeed | None) -> int:
    if demand.policy is Policy.SINGLE_ZONE:
        return 1
    if demand.as_on_empty_machine:
        offers = offers_for(demand, machine, occupancy_of(machine, ()))
        if best := _best(offers, need_of(demand), machine, len(offers), devices):
            return best.width
    return len(machine.zones)


def _pin_anywhere(
    demand: Demand, machine: Machine, occupancy: Occupancy, devices: DeviceNeed | None = None
) -> Fit | Refusal:
    """Chooses zones by their free CPUs alone. Whole cores in any zones are preferred to loose threads in one zone."""
    cpus_only = tuple(a if name == CPU else 0 for name, a in zip(machine.resources, demand.amounts, strict=True))
    demand = demand._replace(amounts=cpus_only, as_on_empty_machine=False)
    need = need_of(demand)
    offers = offers_for(demand, machine, occupancy)
    if demand.bind_policy is BindPolicy.WHOLE_CORES and not demand.bind_required and demand.cpus > 1:
        free = pinnable(machine, occupancy)
        intact = union(core for zone in machine.zones for core in whole_cores(zone, free))
        if covers(better := offers_for(demand, machine, occupancy, intact), need):
            offers = better
    best = _best(offers, need, machine, len(offers), devices)
    if best is None:
        return lack_of_room(demand, machine, offers, len(offers))
    if demand.strategy is Strategy.DISTRIBUTE_EVENLY and demand.policy is Policy.NONE:
        best = rank(_spread_over_all(demand, offers), machine.distances)
    return Fit(tuple(offers[zone] for zone in best.zones), True, best.conflict, bool(best.unwelcome))


def _spread_over_all(demand: Demand, offers: Sequence[Offer]) -> list[Offer]:
    shares = share_cpus(demand.cpus, [offer.cpu_counts for offer in offers], evenly=True)
    return [offer for offer, share in zip(offers, shares, strict=True) if share]
