"""What is taken on one machine: a sum over its pods. A pod can be added to it, but never taken away."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage.model.cpusets import CpuSet, parse_cpus
from moorage.model.placements import Allocation, ZoneAmounts
from moorage.model.policies import CpuExclusivity, NumaSpec
from moorage.model.quantities import CPU, MILLICORES_PER_CPU
from moorage.numa.machine import Amounts, Machine


class ZoneUse(NamedTuple):
    """What is free in one zone, and what kinds of pod use it."""

    free: Amounts
    has_local_pod: bool = False
    """Whether a pod lies in this zone alone."""
    has_spanning_pod: bool = False


class Occupancy(NamedTuple):
    """The use of each zone of a machine, and the CPUs that are pinned."""

    zones: tuple[ZoneUse, ...]
    pinned: CpuSet = 0
    core_exclusive: CpuSet = 0
    zone_exclusive: CpuSet = 0
    has_unpinned_pod: bool = False


def occupancy_of(
    machine: Machine, pods: Iterable[tuple[NumaSpec, Allocation]], others: Occupancy | None = None
) -> Occupancy:
    """The occupancy that these pods cause, on top of `others`, which is that of the machine's other pods."""
    others = others or Occupancy(tuple(ZoneUse(zone.capacity) for zone in machine.zones))
    uses = {zone.id: use for zone, use in zip(machine.zones, others.zones, strict=True)}
    _, pinned, core_level, zone_level, has_unpinned = others
    for spec, allocation in pods:
        cpus = parse_cpus(allocation.cpus)
        has_unpinned |= not cpus
        if not (cpus or allocation.charges):
            continue
        pinned |= cpus
        core_level |= cpus if spec.cpu_exclusivity is CpuExclusivity.CORE else 0
        zone_level |= cpus if spec.cpu_exclusivity is CpuExclusivity.ZONE else 0
        charges = _charges(machine, cpus, allocation)
        for zone in charges.keys() & uses.keys():
            (free, local, spanning), taken = uses[zone], charges[zone]
            left = [max(has - taken.get(name, 0), 0) for name, has in zip(machine.resources, free, strict=True)]
            uses[zone] = ZoneUse(tuple(left), local or len(charges) == 1, spanning or len(charges) > 1)
    return Occupancy(tuple(uses.values()), pinned, core_level, zone_level, has_unpinned)


def _charges(machine: Machine, cpus: CpuSet, allocation: Allocation) -> dict[int, dict[str, int]]:
    """What a pod uses of each zone.

    Pinned CPUs count in the zones where they lie, whatever the allocation's charges say: Koordinator often records
    none.
    """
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
    """The CPUs that unpinned pods run on."""
    return machine.cpus & ~machine.unshared & ~occupancy.pinned
