"""The ledger's entries for one node and for one pod on it."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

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
    """All that a selector can see of a pod. Replicas have the same kin, so pods are counted and matched by kin."""

    namespace: str
    labels: tuple[tuple[str, str], ...]
    terminating: bool
    nominated: bool = False
    """The pod is only nominated and may yet go elsewhere, so it can keep another pod away but never let one in."""

    @classmethod
    def of(cls, pod: Pod) -> "Kin":
        return _interned(pod.ref.namespace, tuple(sorted(pod.selectable.items())), pod.terminating)


@lru_cache(maxsize=4096)
def _interned(namespace: str, labels: tuple[tuple[str, str], ...], terminating: bool) -> Kin:
    """One shared object for equal values, to save memory among replicas."""
    return Kin(namespace, labels, terminating)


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
    declared_ms: int = 0
    started_ms: int = 0
    """When a pod with a declared run time started, or else was bound. Zero if it has yet to."""

    @classmethod
    def of(cls, pod: Pod, node: str, allocation: Allocation, choices: tuple[VolumeChoice, ...] = ()) -> "PodInfo":
        claims = tuple(f"{pod.ref.namespace}/{each.claim}" for each in pod.volumes) if pod.volumes else ()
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
            pod.declared_ms,
            (pod.started_ms or pod.bound_ms) if pod.deadline_seconds else 0,
        )

    def declared_end_ms(self, stamp_ms: int) -> int | None:
        """When the pod will have gone, by its own word. One that has not started yet counts from `stamp_ms`."""
        return (self.started_ms or stamp_ms) + self.declared_ms if self.declared_ms else None

    def as_nominated(self) -> "PodInfo":
        return self._replace(kin=self.kin._replace(nominated=True))

    @property
    def namespace(self) -> str:
        return self.kin.namespace

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.kin.labels)

    @property
    def repels(self) -> bool:
        """Whether the pod has a required anti-affinity, and so may keep pods off other nodes than its own."""
        return bool(self.terms) and any(term.repels and not term.weight for term in self.terms)


@keep_old_members
class NodeInfo:
    """A node with its pods and their usage. It lasts while a Node, a topology or a pod names it, in any order."""

    __slots__ = (
        "_layout",
        "_occupancy",
        "_pinned",
        "_uncounted",
        "exists",
        "machine",
        "name",
        "node",
        "node_class",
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
        self.node_class: object = None
        """The cache of `class_of`."""
        self._pinned = 0
        self.describe(None, None)

    def describe(self, node: Node | None, topology: Topology | None) -> None:
        """Sets the Node and its topology, and what derives from them."""
        self.exists = node is not None
        self.node = node or Node(self.name)
        self.topology = topology
        self.rules: NodeRules = rules_in_force(self.node.rules, topology)
        self.machine = Machine.of(topology, self.node.reserved_cpus) if topology and topology.zones else None
        self._layout: Hashable = None
        self._occupancy: Occupancy | None = None
        self._uncounted: list[tuple[NumaSpec, Allocation]] = []
        """The pods that were added since `_occupancy` was computed."""

    @property
    def layout(self) -> Hashable:
        """All that a search for zones and devices reads of the Node and its topology, apart from the devices."""
        if self._layout is None:
            node, topology = self.node, self.topology
            kubelet = topology and (replace(topology.kubelet, pins={}), bool(topology.version), topology.problem)
            served = {name: bool(amount) for name, amount in node.allocatable.items()}
            self._layout = self.machine, msgspec.json.encode((self.rules, kubelet, served, node.declared_features))
        return self._layout

    @property
    def imposes_rules(self) -> bool:
        """Whether the node applies a NUMA or CPU bind policy to pods that ask for none."""
        return self.rules.policy is not Policy.NONE or self.rules.bind_policy is not None

    @property
    def most_pinned(self) -> int:
        """An upper bound on the number of pinned CPUs, which is cheaper than `occupancy`."""
        if not (self.topology and (by_kubelet := self.topology.kubelet.pins)):
            return self._pinned
        return self._pinned + sum(parse_cpus(each).bit_count() for each in by_kubelet.values())

    @property
    def occupancy(self) -> Occupancy:
        """What the node's pods use of each NUMA zone and CPU."""
        assert self.machine is not None, "only a node with zones has an occupancy"
        if self._occupancy is None:
            self._occupancy = self.occupancy_without("")
        elif self._uncounted:
            self._occupancy = occupancy_of(self.machine, self._uncounted, self._occupancy)
        self._uncounted.clear()
        return self._occupancy

    def occupancy_without(self, uid: str) -> Occupancy:
        """The occupancy without one pod. CPUs that kubelet has picked count where they lie, not where expected."""
        assert self.machine is not None
        held = {key: (info.numa, info.allocation) for key, info in self.pods.items() if key != uid}
        for key, cpus in self.topology.kubelet.pins.items() if self.topology else ():
            if key in held:
                held[key] = held[key][0], as_kubelet_placed(held[key][1], cpus, self.machine)
        return occupancy_of(self.machine, held.values())

    def free(self, resource: str) -> int:
        left = self.node.allocatable.get(resource, 0) - self.used.get(resource, 0)
        return left if left > 0 else 0

    def would_fit(self, pod: Pod, resources: Iterable[str], without: Iterable[str]) -> bool:
        """Whether the node would have what the pod requests of these resources, without the pods of those uids."""
        going = [self.pods[uid].requests for uid in without if uid in self.pods]
        return all(
            self.used.get(name, 0) - sum(each.get(name, 0) for each in going) + amount
            <= self.node.allocatable.get(name, 0)
            for name in resources
            if (amount := pod.requests.get(name))
        )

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
