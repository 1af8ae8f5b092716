"""Grows or shrinks a pinned pod's allocation. The pod keeps what CPUs it can, and never leaves its zones."""

from moorage.model.cpusets import format_cpus, members, parse_cpus, union
from moorage.model.placements import Allocation, Refusal, ZoneAmounts
from moorage.model.policies import NumaSpec, Policy, Strategy
from moorage.model.quantities import CPU, MILLICORES_PER_CPU, Resources, describe_amount, smallest_share
from moorage.numa import counts
from moorage.numa.demand import Demand
from moorage.numa.machine import Machine, ZoneLayout
from moorage.numa.occupancy import Occupancy, ZoneUse, pinnable, shared_pool
from moorage.numa.offers import cpus_to_avoid
from moorage.numa.picking import cpu_counts, pick
from moorage.numa.shares import share_cpus, share_evenly

_Home = list[tuple[ZoneLayout, ZoneUse]]


def resize(
    spec: NumaSpec, held: Allocation, requests: Resources, machine: Machine, others: Occupancy
) -> Allocation | Refusal:
    old, charged = parse_cpus(held.cpus), {charge.zone for charge in held.charges}
    home = [
        (zone, use)
        for zone, use in zip(machine.zones, others.zones, strict=True)
        if zone.cpus & old or zone.id in charged
    ]
    cpus = _cpus(spec, old, requests.get(CPU, 0), home, machine, others)
    if isinstance(cpus, Refusal):
        return cpus
    charges: list[Resources] = [{} for _ in home]
    for index, name in enumerate(machine.resources):
        if name == CPU:
            shares = [(cpus & zone.cpus).bit_count() * MILLICORES_PER_CPU for zone, _ in home]
        else:
            shares = share_evenly(requests.get(name, 0), [use.free[index] for _, use in home], smallest_share(name))
        if spec.policy.is_strict and sum(shares) < requests.get(name, 0):
            room, asked = (describe_amount(name, amount) for amount in (sum(shares), requests[name]))
            return Refusal(f"too little {name}", f"its zones have room for {room}; it asks for {asked}")
        for charge, share in zip(charges, shares, strict=True):
            charge |= {name: share} if share else {}
    return Allocation(
        format_cpus(cpus), tuple(ZoneAmounts(z.id, c) for (z, _), c in zip(home, charges, strict=True) if c)
    )


def _cpus(spec: NumaSpec, old: int, millicores: int, home: _Home, machine: Machine, others: Occupancy) -> int | Refusal:
    """The pod's new CPU set.

    It shrinks to the fewest CPUs that cover the request, and grows only to exactly the request.
    """
    count = max(-(-millicores // MILLICORES_PER_CPU), 1)
    growing, cpu = count > old.bit_count(), machine.resources.index(CPU)
    if growing and millicores % MILLICORES_PER_CPU:
        return Refusal("whole CPUs only", f"it asks for {describe_amount(CPU, millicores)}")
    if old & (others.pinned | machine.reserved | ~machine.cpus):
        return Refusal("a conflict", "some of its CPUs are reserved, are another pod's too, or are not the node's")
    rules = spec.bind_policy, spec.bind_required, spec.cpu_exclusivity
    demand = Demand((), Policy.NONE, False, None, Strategy.MOST_ALLOCATED, count, *rules)
    kept, pool = (old, pinnable(machine, others) & ~old) if growing else (0, old)
    if growing and demand.one_thread_per_core:
        pool &= ~union(core for zone, _ in home for core in zone.cores if core & old)
    offers = [cpu_counts(zone, pool, demand) for zone, _ in home]
    if growing:
        room = (use.free[cpu] // MILLICORES_PER_CPU - (old & zone.cpus).bit_count() for zone, use in home)
        offers = [counts.up_to(offer, max(most, 0)) for offer, most in zip(offers, room, strict=True)]
    missing, possible = count - kept.bit_count(), counts.combined(offers)
    if not growing:
        missing = next((each for each in members(possible) if each >= missing), missing)
    if not counts.has(possible, missing):
        if missing < possible.bit_length():
            return Refusal("whole cores only", f"no whole cores add up to {count} CPUs")
        return Refusal("too few CPUs", f"its zones have {possible.bit_length() - 1} more; it needs {missing}")
    shares, avoid = share_cpus(missing, offers, evenly=True), cpus_to_avoid(demand, others)
    cpus = kept | union(pick(zone, pool, share, demand, avoid) for (zone, _), share in zip(home, shares, strict=True))
    if growing and others.has_unpinned_pod and not shared_pool(machine, others) & ~cpus:
        return Refusal("the shared CPU pool would be empty", "an unpinned pod would be left no CPU")
    return cpus
