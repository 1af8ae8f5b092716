"""A node's topology, laid out for searching: CPU sets as integers, amounts as tuples of numbers."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

import msgspec

from moorage.model.cpusets import CpuSet, format_cpus, lowest, parse_cpus, union
from moorage.model.nodes import Topology, Zone
from moorage.model.quantities import CPU, MILLICORES_PER_CPU

Amounts = tuple[int, ...]
"""One number for each of a machine's `resources`."""


@dataclass(frozen=True, slots=True)
class ZoneLayout:
    """One zone's cores, sockets and capacity."""

    id: int
    cores: tuple[CpuSet, ...]
    sockets: tuple[CpuSet, ...]
    """The zone's CPUs by socket. There are several where firmware presents several sockets as one zone."""
    cpus: CpuSet
    capacity: Amounts


class Machine:
    """A node's zones and CPUs, in the form that the search reads.

    Machines are compared by identity: `Machine.of` gives equal hardware one instance, so that cached results are
    shared.
    """

    def __init__(self, topology: Topology) -> None:
        listed = {name for zone in topology.zones for name in zone.allocatable}
        if any(zone.cores for zone in topology.zones):
            listed.add(CPU)
        self.resources = tuple(sorted(listed))
        self.reserved = parse_cpus(topology.reserved_cpus)
        self.unshared = parse_cpus(topology.unshared_cpus)
        self.has_cpu_ids = any(zone.cores for zone in topology.zones)
        self.zones = tuple(self._lay_out(zone) for zone in topology.zones)
        self.cpus = union(zone.cpus for zone in self.zones)
        self.distances = tuple(zone.distances for zone in topology.zones)

    @staticmethod
    def of(topology: Topology, also_reserved: str = "") -> "Machine":
        """The shared instance for a topology. `also_reserved` lists further CPUs that are never pinned."""
        if also_reserved:
            reserved = parse_cpus(topology.reserved_cpus) | parse_cpus(also_reserved)
            topology = msgspec.structs.replace(topology, reserved_cpus=format_cpus(reserved))
        key = msgspec.json.encode((topology.zones, topology.reserved_cpus, topology.unshared_cpus))
        machine = _machines.get(key)
        if machine is None:
            machine = _machines[key] = Machine(topology)
        return machine

    def _lay_out(self, zone: Zone) -> ZoneLayout:
        cores = sorted((parse_cpus(core.cpus) for core in zone.cores), key=lowest)
        sockets = tuple(
            union(parse_cpus(core.cpus) for core in zone.cores if core.socket == socket)
            for socket in sorted({core.socket for core in zone.cores})
        )
        cpus = union(cores)
        capacity = dict(zone.allocatable)
        if self.has_cpu_ids:
            # Some agents leave reserved CPUs out of `allocatable` and some do not. The minimum suits both.
            usable = (cpus & ~self.reserved).bit_count() * MILLICORES_PER_CPU
            capacity[CPU] = min(capacity.get(CPU, usable), usable)
        amounts = tuple(capacity.get(name, 0) for name in self.resources)
        return ZoneLayout(zone.id, tuple(cores), sockets, cpus, amounts)


_machines: WeakValueDictionary[bytes, Machine] = WeakValueDictionary()
