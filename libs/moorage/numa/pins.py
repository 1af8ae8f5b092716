"""The CPUs and memory zones that each of a node's pods may use, given who is pinned where."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage.model.cpusets import CpuSet, format_cpus, parse_cpus, union
from moorage.model.desired import NodePod
from moorage.model.placements import ZoneAmounts
from moorage.model.policies import Qos
from moorage.model.quantities import CPU, MEMORY
from moorage.numa.machine import Machine


class Cpuset(NamedTuple):
    """The cpuset to apply to one pod's cgroups."""

    cpus: CpuSet
    """The CPUs that the pod may run on. Never empty."""
    zones: int = 0
    """One bit for each zone that the pod's memory is bound to. Zero leaves memory unbound."""
    pinned: bool = False
    lifts_quota: bool = False


class Pins:
    """Works out the cpuset of each pod on a node from the pods' allocations."""

    def __init__(
        self, machine: Machine, pods: Iterable[NodePod], *, binds_memory: bool = True, gpu_zones: int = 0
    ) -> None:
        """If two pods name the same CPU, the earlier one in `pods` gets it.

        `gpu_zones` has a bit for each zone that is a GPU's memory. CUDA fails in a pod that is kept out of them.
        """
        self.machine = machine
        self.pinned: dict[str, CpuSet] = {}
        self.problems: list[str] = []
        self._pods = {pod.ref.uid: pod for pod in pods}
        self._binds_memory, self._gpu_zones = binds_memory, gpu_zones
        self._sharable = machine.cpus & ~machine.unshared
        self._taken = self._taken_by_lse = 0
        for pod in self._pods.values():
            if pod.allocation.cpus:
                self._pin(pod, parse_cpus(pod.allocation.cpus))

    @property
    def shared(self) -> CpuSet:
        return self._sharable & ~self._taken

    @property
    def memory_zones(self) -> int:
        resources = self.machine.resources
        has_memory = (
            zone for zone in self.machine.zones if MEMORY in resources and zone.capacity[resources.index(MEMORY)]
        )
        return union(1 << zone.id for zone in has_memory) | self._gpu_zones

    @property
    def is_asked_for(self) -> bool:
        return any(pod.allocation.cpus or pod.allocation.charges for pod in self._pods.values())

    def cpuset_of(self, uid: str, otherwise: Qos = Qos.LS) -> Cpuset | None:
        """The pod's cpuset, or None if it is to be left alone.

        `otherwise` is the QoS class of a pod that is not listed.
        """
        pod = self._pods.get(uid)
        charges = pod.allocation.charges if pod and (uid in self.pinned or not pod.allocation.cpus) else ()
        zones = union(1 << each.zone for each in self._known(charges)) & self.memory_zones & ~self._gpu_zones
        zones = zones | self._gpu_zones if zones and pod and pod.binds_memory and self._binds_memory else 0
        if uid in self.pinned:
            return Cpuset(self.pinned[uid], zones, pinned=True, lifts_quota=not self._pods[uid].keeps_quota)
        if not (self._taken or charges):
            return None
        pool = self._sharable & ~self._taken_by_lse if (pod.qos if pod else otherwise) is Qos.BE else self.shared
        charged = {each.zone for each in charges if each.resources.get(CPU)}
        home = union(zone.cpus for zone in self.machine.zones if zone.id in charged)
        # Sharing a pinned CPU is better than having none.
        cpus = pool & home or pool or self._sharable & ~self._taken_by_lse or self.machine.cpus
        return Cpuset(cpus, zones) if zones or cpus != self.machine.cpus else None

    def _known(self, charges: Iterable[ZoneAmounts]) -> list[ZoneAmounts]:
        ids = {zone.id for zone in self.machine.zones}
        return [each for each in charges if each.zone in ids]

    def _pin(self, pod: NodePod, cpus: CpuSet) -> None:
        absent, wrong = cpus & ~self.machine.cpus, cpus & (self._taken | (0 if pod.decided else self.machine.reserved))
        if wrong or absent == cpus:
            why = "are reserved or another pod's" if wrong else "are not online"
            self.problems.append(f"{pod.ref} is not pinned: the CPUs {format_cpus(wrong or absent)} {why}")
            return
        if absent:
            self.problems.append(f"{pod.ref} lacks the CPUs {format_cpus(absent)}, which are not online")
        self.pinned[pod.ref.uid] = cpus = cpus & ~absent
        self._taken |= cpus
        self._taken_by_lse |= cpus if pod.qos is Qos.LSE else 0
