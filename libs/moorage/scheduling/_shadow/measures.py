"""Measures a placement, whoever made it: its zones, its rack, and the GPUs that it leaves unusable."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.dra.pools import ANY_ZONE
from moorage.events._shadow import Choice
from moorage.model._network_topology import HierarchyApi, TopologyRule
from moorage.model.claims import Result
from moorage.model.cpusets import parse_cpus
from moorage.model.placements import Allocation
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._cluster.gpus import gpus_on
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._handle import Handle
from moorage.scheduling._results import Placed

_TRIES_FOR_RACKS = 3


class IdleGpus(NamedTuple):
    stranded: int
    """Free GPUs for which the node has less than half of their even share of CPU or memory left."""
    fragmented: int
    """Free GPUs on a node where some are taken, so that a pod for all of them does not fit."""


def idle_gpus(ledger: Ledger, nodes: Iterable[str]) -> IdleGpus:
    stranded = fragmented = 0
    for node in filter(None, map(ledger.nodes.get, set(nodes))):
        total, free = gpus_on(node, ledger.claims.inventory)
        has = node.node.allocatable
        usable = (2 * total * node.free(name) // has[name] for name in (CPU, MEMORY) if has.get(name))
        stranded += max(free - min(usable, default=free), 0)
        fragmented += free * (free < total)
    return IdleGpus(stranded, fragmented)


class Racks:
    """The narrowest level of the network that groups nodes: by a label if one is given, or else by the hierarchy."""

    def __init__(self, handle: Handle, label: str) -> None:
        hierarchies, self._handle = handle.topology.hierarchies, handle
        hierarchy = (
            hierarchies.of(TopologyRule(HierarchyApi.KUEUE, False, (label,))) if label else hierarchies.to_show()
        )
        exists, self._names = handle.ledger.table.exists, hierarchy.names
        levels = (each for each in hierarchy.levels[1:-1] if label in ("", each.name))
        self._ids = next((each.ids for each in levels if len(np.unique(each.ids[exists])) < exists.sum()), None)

    def of(self, node: str) -> str:
        info = self._handle.ledger.nodes.get(node)
        return self._names[self._ids[info.row]] if self._ids is not None and info and info.exists else ""

    def fewest_for(self, pods: Sequence[Pod]) -> int:
        """In how few racks a trial finds room for all the pods. Zero if the emptiest racks do not take them."""
        if self._ids is None:
            return 0
        placer = self._handle.placer
        largest = max(pods, key=lambda pod: (len(pod.claims), sorted(pod.requests.items(), reverse=True)))
        slots = np.bincount(self._ids, np.minimum(placer.slots.free(largest), len(pods)))
        roomiest = (-slots).argsort(kind="stable")
        alike = sum(pod.requests == largest.requests for pod in pods)
        least = 1 + int((slots[roomiest].cumsum() < alike).sum())
        for count in range(least, least + _TRIES_FOR_RACKS):
            within, order = (
                np.isin(self._ids, roomiest[:count]),
                sorted(pods, key=lambda p: p.requests != largest.requests),
            )
            with placer.dry_run():
                verdicts = [placer.place_pod(pod, 0, within) for pod in order]
            if len(placed := [each for each in verdicts if isinstance(each, Placed)]) == len(pods):
                return len({self.of(each.placement.node) for each in placed})
        return 0


def placed(ledger: Ledger, pod: Pod, node: str, allocation: Allocation, devices: Iterable[Result]) -> Choice:
    """A placement with its zones."""
    units = filter(None, map(ledger.claims.inventory.unit, devices))
    zones = {unit.zone for unit in units if unit.zone is not None and unit.zone != ANY_ZONE}
    info = ledger.nodes.get(node)
    return Choice(node, cpu_zones=_cpu_zones(pod, info, allocation) if info else (), device_zones=tuple(sorted(zones)))


def _cpu_zones(pod: Pod, node: NodeInfo, allocation: Allocation) -> tuple[int, ...]:
    if not (node.machine and node.topology):
        return ()
    if cpus := parse_cpus(node.topology.kubelet.pins.get(pod.ref.uid) or allocation.cpus):
        return tuple(zone.id for zone in node.machine.zones if zone.cpus & cpus)
    if allocation.charges:
        return tuple(charge.zone for charge in allocation.charges)
    runs_anywhere = pod.numa.wants_locality and not node.topology.kubelet.picks_cpus
    return tuple(zone.id for zone in node.machine.zones if zone.cpus and runs_anywhere)
