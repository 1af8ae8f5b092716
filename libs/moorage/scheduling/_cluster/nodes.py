"""One node's entry in the ledger."""

from functools import lru_cache
from typing import NamedTuple

from moorage._compat import keep_old_members
from moorage.model.cpusets import parse_cpus
from moorage.model.neighbours import PodTerm
from moorage.model.nodes import Node, Topology
from moorage.model.placements import Allocation
from moorage.model.pods import HostPort, Pod
from moorage.model.policies import NodeRules, NumaSpec, Policy
from moorage.model.quantities import PODS, Resources
from moorage.model.storage import Disk, VolumeChoice
from moorage.numa.demand import rules_in_force
from moorage.numa.kubelet import as_kubelet_placed
from moorage.numa.machine import Machine
from moorage.numa.occupancy import Occupancy, occupancy_of


class Kin(NamedTuple):
    """All that a selector can tell of a pod."""

    namespace: str
    labels: tuple[tuple[str, str], ...]
    terminating: bool
    nominated: bool = False
    """It may yet go elsewhere, so it can keep a pod away but never let one in."""

    @classmethod
    def of(cls, pod: Pod) -> "Kin":
        return _interned(cls(pod.ref.namespace, tuple(sorted(pod.selectable.items())), pod.terminating))


@lru_cache(maxsize=4096)
def _interned(kin: Kin) -> Kin:
    """Replicas share it."""
    return kin


class PodInfo(NamedTuple):
    """What a pod takes from a node. It is the same whether the pod is bound or only held."""

    node: str
    requests: Resources
    host_ports: tuple[HostPort, ...]
    numa: NumaSpec
    allocation: Allocation
    kin: Kin
    terms: tuple[PodTerm, ...]
    volume_claims: tuple[str, ...]
    disks: tuple[Disk, ...]
    choices: tuple[VolumeChoice, ...]
    priority: int

    @classmethod
    def of(cls, pod: Pod, node: str, allocation: Allocation, choices: tuple[VolumeChoice, ...] = ()) -> "PodInfo":
        claims = tuple(f"{pod.ref.namespace}/{each.claim}" for each in pod.volumes)
        return cls(
            node,
            pod.requests,
            pod.host_ports,
            pod.numa,
            allocation,
            Kin.of(pod),
            pod.terms,
            claims,
            pod.disks,
            choices,
            pod.priority,
        )

    def as_nominated(self) -> "PodInfo":
        return self._replace(kin=self.kin._replace(nominated=True))

    @property
    def repels(self) -> bool:
        """It may be keeping a pod off other nodes than its own."""
        return any(term.repels and not term.weight for term in self.terms)


@keep_old_members
class NodeInfo:
    """It lasts while there is a Node, a topology or a tenant of that name, in whatever order they come."""

    __slots__ = (
        "_occupancy",
        "_pinned",
        "_uncounted",
        "exists",
        "machine",
        "name",
        "node",
        "pods",
        "row",
        "rules",
        "topology",
        "used",
    )

    def __init__(self, name: str, row: int) -> None:
        self.name = name
        self.row = row
        self.pods: dict[str, PodInfo] = {}
        self.used: Resources = {}
        self._pinned = 0
        self.describe(None, None)

    def describe(self, node: Node | None, topology: Topology | None) -> None:
        self.exists = node is not None
        self.node = node or Node(self.name)
        self.topology = topology
        self.rules: NodeRules = rules_in_force(self.node.rules, topology)
        self.machine = Machine.of(topology, self.node.reserved_cpus) if topology and topology.zones else None
        self._occupancy: Occupancy | None = None
        self._uncounted: list[tuple[NumaSpec, Allocation]] = []
        """The tenants that have come since `_occupancy` was worked out."""

    @property
    def imposes_rules(self) -> bool:
        return self.rules.policy is not Policy.NONE or self.rules.bind_policy is not None

    @property
    def most_pinned(self) -> int:
        """No more CPUs than this are pinned. It is quicker to tell than `occupancy`."""
        by_kubelet = self.topology.kubelet.pins.values() if self.topology else ()
        return self._pinned + sum(parse_cpus(each).bit_count() for each in by_kubelet)

    @property
    def occupancy(self) -> Occupancy:
        assert self.machine is not None, "only a node with zones has an occupancy"
        if self._occupancy is None:
            self._occupancy = self.occupancy_without("")
        elif self._uncounted:
            self._occupancy = occupancy_of(self.machine, self._uncounted, self._occupancy)
        self._uncounted.clear()
        return self._occupancy

    def occupancy_without(self, uid: str) -> Occupancy:
        """The CPUs that kubelet has picked count where they lie, and not where they were expected."""
        assert self.machine is not None
        held = {key: (info.numa, info.allocation) for key, info in self.pods.items() if key != uid}
        for key, cpus in self.topology.kubelet.pins.items() if self.topology else ():
            if key in held:
                held[key] = held[key][0], as_kubelet_placed(held[key][1], cpus, self.machine)
        return occupancy_of(self.machine, held.values())

    def free(self, resource: str) -> int:
        left = self.node.allocatable.get(resource, 0) - self.used.get(resource, 0)
        return left if left > 0 else 0

    def add_pod(self, uid: str, info: PodInfo) -> None:
        self.pods[uid] = info
        self._count(info, +1)
        if self._occupancy and self.topology and uid not in self.topology.kubelet.pins:
            self._uncounted.append((info.numa, info.allocation))
        else:
            self._occupancy = None

    def remove_pod(self, uid: str) -> None:
        self._count(self.pods.pop(uid), -1)
        self._occupancy = None

    def _count(self, info: PodInfo, sign: int) -> None:
        self._pinned += sign * parse_cpus(info.allocation.cpus).bit_count()
        for resource, amount in (*info.requests.items(), (PODS, 1)):
            if total := self.used.get(resource, 0) + sign * amount:
                self.used[resource] = total
            else:
                self.used.pop(resource, None)
