"""What is taken on one machine: always a sum over its pods, never a running balance."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage.model.cpusets import CpuSet, parse_cpus
from moorage.model.placements import Allocation, ZoneAmounts
from moorage.model.policies import CpuExclusivity, NumaSpec, Qos
from moorage.model.quantities import CPU, MILLICORES_PER_CPU
from moorage.numa.machine import Amounts, Machine


class ZoneUse(NamedTuple):
    free: Amounts
    has_local_pod: bool
    """A pod that lives in this zone alone."""
    has_spanning_pod: bool


class Occupancy(NamedTuple):
    zones: tuple[ZoneUse, ...]
    pinned: CpuSet
    pinned_by_lse: CpuSet
    core_exclusive: CpuSet
    zone_exclusive: CpuSet
    has_unpinned_pod: bool


def occupancy_of(machine: Machine, pods: Iterable[tuple[NumaSpec, Allocation]]) -> Occupancy:
    free = {zone.id: dict(zip(machine.resources, zone.capacity, strict=True)) for zone in machine.zones}
    local: set[int] = set()
    spanning: set[int] = set()
    pinned = by_lse = 0
    exclusive = dict.fromkeys(CpuExclusivity, 0)
    has_unpinned = False
    for spec, allocation in pods:
        cpus = parse_cpus(allocation.cpus)
        has_unpinned |= not cpus
        if not (cpus or allocation.charges):
            continue
        pinned |= cpus
        by_lse |= cpus if spec.qos is Qos.LSE else 0
        exclusive[spec.cpu_exclusivity] |= cpus
        charges = _charges(machine, cpus, allocation)
        (local if len(charges) == 1 else spanning).update(charges)
        for zone, amounts in charges.items():
            for name in amounts.keys() & free.get(zone, {}).keys():
                free[zone][name] = max(free[zone][name] - amounts[name], 0)
    zones = tuple(ZoneUse(tuple(left.values()), zone in local, zone in spanning) for zone, left in free.items())
    core_level, zone_level = exclusive[CpuExclusivity.CORE], exclusive[CpuExclusivity.ZONE]
    return Occupancy(zones, pinned, by_lse, core_level, zone_level, has_unpinned)


def _charges(machine: Machine, cpus: CpuSet, allocation: Allocation) -> dict[int, dict[str, int]]:
    """Pinned CPUs count where they lie, whatever the charges say: Koordinator often records none."""
    charges = {charge.zone: dict(charge.resources) for charge in allocation.charges}
    for zone in machine.zones if cpus else ():
        if count := (cpus & zone.cpus).bit_count():
            charges.setdefault(zone.id, {})[CPU] = count * MILLICORES_PER_CPU
        elif zone.id in charges:
            charges[zone.id].pop(CPU, None)
    return {zone: amounts for zone, amounts in charges.items() if any(amounts.values())}


def free_by_zone(machine: Machine, occupancy: Occupancy) -> tuple[ZoneAmounts, ...]:
    return tuple(
        ZoneAmounts(zone.id, dict(zip(machine.resources, use.free, strict=True)))
        for zone, use in zip(machine.zones, occupancy.zones, strict=True)
    )


def pinnable(machine: Machine, occupancy: Occupancy) -> CpuSet:
    return machine.cpus & ~machine.reserved & ~occupancy.pinned


def shared_pool(machine: Machine, occupancy: Occupancy) -> CpuSet:
    """Where unpinned pods run."""
    return machine.cpus & ~machine.unshared & ~occupancy.pinned


def best_effort_pool(machine: Machine, occupancy: Occupancy) -> CpuSet:
    """BE pods may borrow the CPUs of LSR pods, never those of LSE pods."""
    return machine.cpus & ~machine.unshared & ~occupancy.pinned_by_lse
