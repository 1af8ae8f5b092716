"""Turns a machine's state into what each zone can offer one pod, which is all that the search knows."""

from moorage.model.cpusets import CpuSet
from moorage.model.policies import CpuExclusivity, Strategy
from moorage.model.quantities import CPU, MEMORY, MILLICORES_PER_CPU, smallest_share
from moorage.numa import counts
from moorage.numa.demand import Demand
from moorage.numa.machine import Machine, ZoneLayout
from moorage.numa.occupancy import Occupancy, ZoneUse, pinnable
from moorage.numa.picking import cpu_counts, off_cores_of
from moorage.numa.search import Need, Offer

_FULL = 10_000
_PER_RANK = 100 * _FULL
_FILLING = (Strategy.MOST_ALLOCATED, Strategy.LEAST_FRAGMENTED)


def need_of(demand: Demand) -> Need:
    return Need(demand.amounts, demand.cpus if demand.whole_cores_only else 0)


def cpus_to_avoid(demand: Demand, occupancy: Occupancy) -> CpuSet:
    return occupancy.core_exclusive if demand.cpu_exclusivity is CpuExclusivity.CORE else 0


def offers_for(demand: Demand, machine: Machine, occupancy: Occupancy, free: CpuSet | None = None) -> list[Offer]:
    """What each zone can offer the pod. If `free` is given, only those CPUs may be pinned."""
    free = pinnable(machine, occupancy) if free is None else free
    units = [smallest_share(name) for name in machine.resources]
    offers = []
    for index, (zone, use) in enumerate(zip(machine.zones, occupancy.zones, strict=True)):
        supply = [amount - amount % unit for amount, unit in zip(use.free, units, strict=True)]
        possible = counts.ONLY_ZERO
        if demand.cpus:
            cpu = machine.resources.index(CPU)
            possible = counts.up_to(cpu_counts(zone, free, demand), supply[cpu] // MILLICORES_PER_CPU)
            supply[cpu] = (possible.bit_length() - 1) * MILLICORES_PER_CPU
        load = _load(demand, machine, zone, use)
        rank = demand.zone_ranks[index] if demand.zone_ranks else 0
        offers.append(
            Offer(
                zone=index,
                supply=tuple(supply),
                cpu_counts=possible,
                conflict_alone=demand.exclusivity is not None and use.has_spanning_pod,
                conflict_spanning=demand.exclusivity is not None and use.has_local_pod,
                unwelcome=_unwelcome(demand, machine, occupancy, zone, free),
                cost=(-load if demand.strategy in _FILLING else load) + rank * _PER_RANK,
            )
        )
    return offers


def _load(demand: Demand, machine: Machine, zone: ZoneLayout, use: ZoneUse) -> int:
    """How full of CPU and memory the zone would be with the whole pod in it."""
    return sum(
        (total - free + asked) * _FULL // total if total else _FULL
        for name, total, free, asked in zip(machine.resources, zone.capacity, use.free, demand.amounts, strict=True)
        if name in (CPU, MEMORY)
    )


def _unwelcome(demand: Demand, machine: Machine, occupancy: Occupancy, zone: ZoneLayout, free: CpuSet) -> bool:
    if not demand.cpus:
        return machine.has_cpu_ids and not zone.cpus  # memory that is local to no CPU
    if demand.cpu_exclusivity is CpuExclusivity.ZONE:
        return bool(zone.cpus & occupancy.zone_exclusive)
    if avoid := cpus_to_avoid(demand, occupancy):
        clean = free & off_cores_of(zone, avoid)
        return clean.bit_count() < min(demand.cpus, (free & zone.cpus).bit_count())
    return False
