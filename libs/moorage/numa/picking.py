"""Picks the CPUs inside one zone. Ties always go to lower ids."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

from moorage.model.cpusets import CpuSet, lowest, members, union
from moorage.model.policies import BindPolicy
from moorage.numa import counts
from moorage.numa.counts import Counts
from moorage.numa.demand import Demand
from moorage.numa.machine import ZoneLayout


def cpu_counts(zone: ZoneLayout, free: CpuSet, demand: Demand) -> Counts:
    """The numbers of CPUs that the zone can give under the pod's bind policy."""
    if demand.whole_cores_only:
        return counts.of_parts(core.bit_count() for core in whole_cores(zone, free))
    if demand.one_thread_per_core:
        return (2 << sum(1 for core in zone.cores if core & free)) - 1
    return (2 << (zone.cpus & free).bit_count()) - 1


def whole_cores(zone: ZoneLayout, free: CpuSet) -> list[CpuSet]:
    return [core for core in zone.cores if core & free == core]


def off_cores_of(zone: ZoneLayout, cpus: CpuSet) -> CpuSet:
    return union(core for core in zone.cores if not core & cpus) if cpus else zone.cpus


def pick(zone: ZoneLayout, free: CpuSet, count: int, demand: Demand, avoid: CpuSet) -> CpuSet:
    """Picks `count` free CPUs of the zone, which must be able to give that many.

    If it can, it keeps off the cores of `avoid`, and then stays within one socket.
    """
    clean = free & off_cores_of(zone, avoid)
    scopes = (*zone.sockets, zone.cpus) if len(zone.sockets) > 1 else (zone.cpus,)
    pools = (cpus & scope for cpus in (clean, free) for scope in scopes)
    pool = next(pool for pool in pools if counts.has(cpu_counts(zone, pool, demand), count))
    if demand.bind_policy is BindPolicy.SPREAD:
        return union(islice(_in_rounds(zone, pool, clean), count))
    cores = whole_cores(zone, pool)
    exact = counts.up_to(counts.of_parts(core.bit_count() for core in cores), count).bit_length() - 1
    taken = _cores_adding_up(cores, exact)
    return taken | union(islice(_loose_threads(zone, pool & ~taken, clean), count - exact))


def _cores_adding_up(cores: Sequence[CpuSet], total: int) -> CpuSet:
    later = [counts.ONLY_ZERO]
    for core in reversed(cores[1:]):
        later.append(later[-1] | later[-1] << core.bit_count())
    taken = 0
    for core in cores:
        if counts.has(later.pop(), total - core.bit_count()):
            taken |= core
            total -= core.bit_count()
    return taken


def _loose_threads(zone: ZoneLayout, free: CpuSet, clean: CpuSet) -> Iterator[CpuSet]:
    """The free threads one by one, starting with partly used cores, so that whole cores stay whole."""
    for core in sorted(zone.cores, key=lambda core: (not core & clean, core & free == core, lowest(core))):
        yield from (1 << cpu for cpu in members(core & free))


def _in_rounds(zone: ZoneLayout, free: CpuSet, clean: CpuSet) -> Iterator[CpuSet]:
    """The free threads in rounds: one of each core, then a second of each.

    Idle cores go first, since a pod spreads to have cores to itself.
    """
    cores = sorted(zone.cores, key=lambda core: (not core & clean, (core & ~free).bit_count(), lowest(core)))
    for threads in zip_longest(*(members(core & free) for core in cores)):
        yield from (1 << cpu for cpu in threads if cpu is not None)
