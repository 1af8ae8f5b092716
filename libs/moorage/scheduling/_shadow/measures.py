"""Measures a placement, whoever made it: its zones, and the GPUs that it leaves unusable."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage.dra.pools import ANY_ZONE
from moorage.events._shadow import Choice
from moorage.model.claims import Result
from moorage.model.cpusets import parse_cpus
from moorage.model.placements import Allocation
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._cluster.gpus import gpus_on
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo


class IdleGpus(NamedTuple):
    stranded: int
    """Free GPUs for which the node has less than half of their even share of CPU or memory left."""
    fragmented: int
    """Free GPUs on a node where some are taken, so that a pod for all of them does not fit."""


def idle_gpus(ledger: Ledger, name: str) -> IdleGpus:
    if (node := ledger.nodes.get(name)) is None:
        return IdleGpus(0, 0)
    (total, free), has = gpus_on(node, ledger.claims.inventory), node.node.allocatable
    usable = (2 * total * node.free(resource) // has[resource] for resource in (CPU, MEMORY) if has.get(resource))
    return IdleGpus(max(free - min(usable, default=free), 0), free * (free < total))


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
