"""The ledger, kube-scheduler's cache: who holds what on each node. Usage is kept by pod uid, even without a Node."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.dra.pools import Pool
from moorage.events import facts, objects
from moorage.events.base import Event
from moorage.events.facts import NodeDeleted, NodeSeen, PodDeleted, PodSeen, TopologyDeleted, TopologySeen
from moorage.model._gpus import is_gpu_resource
from moorage.model.claims import Claim
from moorage.model.config import ANY_ZONE_DRIVERS, ZONE_ATTRIBUTES
from moorage.model.neighbours import DisruptionBudget
from moorage.model.nodes import Node, Topology
from moorage.model.pods import Pod
from moorage.model.policies import Strategy
from moorage.model.quantities import PODS, Resources
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._cluster.events import (
    AntiAffinityRemoved,
    ClaimChanged,
    ClusterEvent,
    DevicesChanged,
    DevicesFreed,
    NamespaceChanged,
    NodeChanged,
    PodAdded,
    PodRemoved,
    StorageChanged,
    nodes_reaching,
)
from moorage.scheduling._cluster.held_back import HeldBack
from moorage.scheduling._cluster.nodes import NodeInfo, PodInfo
from moorage.scheduling._cluster.nominee_rules import NomineeRules
from moorage.scheduling._cluster.pod_counts import PodCounts
from moorage.scheduling._cluster.reservations import ReservationCache, coverage
from moorage.scheduling._cluster.tables import Journal, NodeFigures, NodeTable, Rows
from moorage.scheduling._cluster.volumes import VolumeCache, topics_of
from moorage.scheduling._results import CLASSES, DEVICES, claim_topic, node_topic
from moorage.scheduling._subscriptions import Subscriptions

T = TypeVar("T")


def is_about_storage(event: Event) -> bool:
    return isinstance(event, facts.Seen | facts.Deleted) and event.identity()[0] in facts.STORAGE


class Kept(NamedTuple):
    pod: Pod
    amounts: Resources
    """What it counts in its queue."""


def _opts_in(pod: Pod | None) -> bool:
    return bool(pod and pod.template and pod.template.movable)


@keep_old_members
class Ledger:
    """The nodes, and all that takes room on them: bound pods, placements in flight, nominations and trials."""

    def __init__(
        self,
        zone_attributes: Sequence[str] = ZONE_ATTRIBUTES,
        strategy: Strategy | None = None,
        scheduler_names: Collection[str] | None = None,
        any_zone_drivers: Sequence[str] = ANY_ZONE_DRIVERS,
    ) -> None:
        """`scheduler_names` are Moorage's own. If they are given, the nominations of all other schedulers count."""
        self._scheduler_names = scheduler_names
        self.strategy = strategy
        """The NUMA strategy of the nodes that name none."""
        self.nodes: dict[str, NodeInfo] = {}
        self.rows: list[NodeInfo] = []
        """The nodes by row: their index in every whole-cluster array. Rows depend on history, so no result may."""
        self.pods: dict[str, PodInfo] = {}
        """By uid, every pod that takes room on a node, whether it is bound or not."""
        self.bound: dict[str, Pod] = {}
        """By uid, the unfinished pods that a fact shows as bound."""
        self.nominees: dict[str, PodInfo] = {}
        """By uid, other schedulers' unbound pods with a `nominatedNodeName`. Each takes room on that node."""
        self.kept: dict[str, Kept] = {}
        """By a uid of its own, each stand-in for the replacement of a moved pod. It takes room, and is no victim."""
        self.movable = 0
        """How many of `bound` opt in to being moved."""
        self.nominee_rules = NomineeRules()
        self.held_back = HeldBack()
        self.changed_pods: set[str] | None = None
        """The uids of the pods whose room has changed, also in a trial, if anyone follows that."""
        self.priorities: Counter[int] = Counter()
        self.nominated = 0
        self.repelling = 0
        """How many of `pods` have a required anti-affinity."""
        self.images: Counter[str] = Counter()
        self.budgets: dict[str, DisruptionBudget] = {}
        self.volumes = VolumeCache()
        self.reservations = ReservationCache(self._reservations_changed)
        self.nodes_with_rules = 0
        self.gpu_resources = 0
        """How many of the nodes' allocatable resources are GPUs."""
        self.claims = ClaimCache(zone_attributes, self._pools_changed)
        self.claims.inventory.any_zone_drivers = any_zone_drivers
        self.events: Subscriptions[ClusterEvent] = Subscriptions()
        self.table = NodeTable()
        self.node_changes = Journal()
        """The rows whose Node or topology has changed."""
        self.all_changes = Journal()
        """The rows where anything has changed, including pods and devices."""
        self.pod_counts = PodCounts(self.table)
        self.figures = NodeFigures(self.rows, self.table, self.node_changes)
        self.usage_figures = NodeFigures(self.rows, self.table, self.all_changes)
        self._plugin_state: dict[object, object] = {}
        self._free_rows: list[int] = []
        self._name_ranks: Rows | None = None

    @property
    def has_gpus(self) -> bool:
        return bool(self.gpu_resources or self.claims.inventory.gpu_pools)

    def record(self, fact: Event) -> list[Pool]:
        """Takes in a fact, and publishes the cluster events for it. Returns the DRA pools that may have gained.

        A fact about a pod replaces whatever was held for that pod.
        """
        match fact:
            case PodSeen(pod):
                self._record_pod(pod.ref.uid, pod)
            case PodDeleted(ref):
                self._record_pod(ref.uid, None)
            case NodeSeen() | NodeDeleted() | TopologySeen() | TopologyDeleted():
                return self._record_node(fact)
            case facts.ClaimSeen(claim) if self._is_no_news(claim):
                self.claims.record(fact)
            case facts.ClaimSeen() | facts.ClaimDeleted():
                self.report_freed(pools := self.claims.record(fact), by_fact=True)
                self._report_claim(fact.identity()[1])
                return pools
            case facts.SliceSeen() | facts.SliceDeleted() | facts.TaintRuleSeen() | facts.TaintRuleDeleted():
                return self._record_devices(fact, DEVICES)
            case facts.ClassSeen() | facts.ClassDeleted() | facts.ApiMissing() | facts.ApiFound():
                return self._record_devices(fact, CLASSES)
            case objects.NamespaceSeen(name) | objects.ObjectDeleted(facts.NAMESPACES, name):
                self.pod_counts.set_namespace(name, fact.labels if isinstance(fact, objects.NamespaceSeen) else None)
                self.events.publish(NamespaceChanged(None))
            case objects.ReservationSeen(reservation):
                self.reservations.record(reservation.ref.name, reservation)
            case objects.ObjectDeleted(facts.RESERVATIONS, name):
                self.reservations.record(name, None)
            case objects.BudgetSeen(budget):
                self.budgets[fact.identity()[1]] = budget
            case objects.ObjectDeleted(facts.BUDGETS):
                self.budgets.pop(fact.identity()[1], None)
            case facts.Seen() | facts.Deleted() if is_about_storage(fact):
                node = self.volumes.node_of(fact)
                self.volumes.record(fact)
                self.events.publish(StorageChanged((node,) if node else (), tuple(topics_of(fact))))
        return []

    def report_removed(self, info: PodInfo, *, by_fact: bool = False) -> None:
        """Publishes that a pod, which has been taken out with `set_pod`, will not come back.

        Nominated pods await their nodes' topics to learn that a victim has gone, and only a fact shows that.
        """
        self.events.publish(
            PodRemoved((info.node,), (*[node_topic(info.node)] * by_fact, *self.volumes.topics_freed_by(info)))
        )
        if info.repels:
            self.events.publish(AntiAffinityRemoved(None))

    def report_freed(self, pools: list[Pool], *, by_fact: bool = False) -> None:
        """Publishes that devices of these DRA pools are free again. `by_fact` is as for `report_removed`."""
        if pools:
            nodes, local = nodes_reaching(pools), (name for pool in pools for name in sorted(pool.nodes))
            topics = (*map(node_topic, local), *[DEVICES] * (nodes is None)) if by_fact and self.nominated else ()
            self.events.publish(DevicesFreed(nodes, topics))

    def hold_back(self, uid: str, pod: Pod | None, nodes: frozenset[str]) -> frozenset[str]:
        """Holds back what the pod could take on these nodes, and on no others. Returns the nodes that this frees."""
        before = self.held_back.set(uid, pod, nodes)
        self.note_changed(uid)
        for name in sorted((before | nodes) & self.nodes.keys()):
            self._mark(self.nodes[name])
        return before - nodes

    def end_claim_hold(self, key: str) -> None:
        """Frees the devices of a write to the claim that can no longer land."""
        self.report_freed(self.claims.end_hold(key))
        self._report_claim(key)

    def plugin_state(self, kind: Callable[[ClaimCache], T]) -> T:
        """State that a plugin keeps for as long as this ledger lasts. Every instance of the plugin gets the same."""
        if kind not in self._plugin_state:
            self._plugin_state[kind] = kind(self.claims)
        return cast("T", self._plugin_state[kind])

    def set_pod(self, uid: str, info: PodInfo | None) -> PodInfo | None:
        """Puts a pod on a node, or takes it off, without an event. Setting what it returns undoes that exactly."""
        before = self.pods.get(uid)
        self.note_changed(uid)
        if before == info:
            return before
        if before:
            del self.pods[uid]
            self.nodes[before.node].remove_pod(uid)
            self._count(before, -1)
        if info:
            self.pods[uid] = info
            self._node_info(info.node).add_pod(uid, info)
            self._count(info, +1)
        return before

    def note_changed(self, uid: str) -> None:
        if self.changed_pods is not None:
            self.changed_pods.add(uid)

    def has_nominee_below(self, priority: int) -> bool:
        return any(each.priority < priority for each in self.nominees.values())

    def without_nominees_below(self, priority: int) -> AbstractContextManager[None]:
        """Takes out the nominees of lower priority for a while: a nominee holds no room against a higher priority."""
        return self.without([uid for uid, each in self.nominees.items() if each.priority < priority])

    @contextmanager
    def without(self, uids: Iterable[str]) -> Iterator[None]:
        """Takes these pods out for a while."""
        taken_out = {uid: self.set_pod(uid, None) for uid in uids}
        try:
            yield
        finally:
            for uid, info in taken_out.items():
                self.set_pod(uid, info)

    def nominated_beside_reservations(self, pod: Pod) -> list[str]:
        """The nominated pods on the nodes where a Reservation has all that the pod needs.

        Each counts there beside the pods that it waits for, and so would seem to take the reserved room too.
        """
        owned = self.reservations.owned_by(pod).on_node if self.nominated else {}
        nodes = (node for node in map(self.nodes.get, sorted(owned)) if node)
        return [
            uid
            for node in nodes
            for uid, info in sorted(node.pods.items())
            if info.kin.nominated and any(coverage(pod, each, node) == 1 for each in owned[node.name])
            if not info.allocation.reservation
        ]

    def most_free(self, resource: str, nodes: Collection[str] | None) -> int:
        """The largest amount that one of these nodes has free. None stands for all nodes."""
        rows = [self.nodes[name].row for name in (self.nodes if nodes is None else nodes) if name in self.nodes]
        return int(self.table.free(resource, np.array(rows, dtype=np.intp)).max(initial=0))

    def has_priority_below(self, priority: int) -> bool:
        return min(self.priorities, default=priority) < priority

    @property
    def name_ranks(self) -> Rows:
        """By row, the node's position in alphabetical order, which breaks ties. A new node makes a new array."""
        if self._name_ranks is None:
            self._name_ranks = np.zeros(len(self.rows), dtype=np.intp)
            self._name_ranks[[self.nodes[name].row for name in sorted(self.nodes)]] = np.arange(len(self.nodes))
        return self._name_ranks

    def by_name(self, rows: Rows) -> Rows:
        return self.name_ranks[rows]

    def _record_pod(self, uid: str, pod: Pod | None) -> None:
        self.movable += _opts_in(pod if pod and pod.node and not pod.finished else None)
        self.movable -= _opts_in(self.bound.pop(uid, None))
        if self.nominees.pop(uid, None):
            self.nominee_rules.discard(uid)
        info = None
        if pod and pod.node and not pod.finished:
            self.bound[uid], info = pod, PodInfo.of(pod, pod.node, pod.allocation)
        elif pod and self._is_nominee(pod):
            info = self.nominees[uid] = PodInfo.of(pod, pod.nominated, pod.allocation).as_nominated()
            self.nominee_rules.add(pod)
        if (before := self.set_pod(uid, info)) and before != info:
            self.report_removed(before, by_fact=True)
        if info:
            self.events.publish(PodAdded((info.node,)))

    def _record_node(self, fact: NodeSeen | NodeDeleted | TopologySeen | TopologyDeleted) -> list[Pool]:
        node_info, pools = self._node_info(name := fact.identity()[1]), []
        if isinstance(fact, NodeSeen | NodeDeleted):
            self._describe(node_info, fact.node if isinstance(fact, NodeSeen) else None, node_info.topology)
        else:
            topology = fact.topology if isinstance(fact, TopologySeen) else None
            self._describe(node_info, node_info.node if node_info.exists else None, topology)
            pools = self.claims.record(fact)
        self.events.publish(NodeChanged((name,), (node_topic(name),)))
        return pools

    def _record_devices(self, fact: Event, topic: str) -> list[Pool]:
        pools = self.claims.record(fact)
        self.events.publish(DevicesChanged(nodes_reaching(pools), (topic,)))
        return pools

    def _is_no_news(self, claim: Claim) -> bool:
        """Whether only the claim's version has changed, and that voids no write."""
        return self.claims.has_but_for_version(claim) and not self.claims.holds.get(str(claim.ref))

    def _report_claim(self, key: str) -> None:
        self.events.publish(ClaimChanged((), (claim_topic(key),), key))

    def _is_nominee(self, pod: Pod) -> bool:
        own = self._scheduler_names
        return bool(pod.nominated) and pod.is_unbound and own is not None and pod.scheduler not in own

    def _count(self, info: PodInfo, sign: int) -> None:
        node_info = self.nodes[info.node]
        self.pod_counts.count_pod(info, node_info.row, sign)
        self.volumes.count_pod(info, sign)
        self.priorities[info.priority] += sign
        if not self.priorities[info.priority]:
            del self.priorities[info.priority]
        self.nominated += sign * info.kin.nominated
        self.repelling += sign * info.repels
        self.table.write_usage(node_info, (*info.requests, PODS))
        self._changed(node_info)

    def _describe(self, node_info: NodeInfo, node: Node | None, topology: Topology | None) -> None:
        self.nodes_with_rules -= node_info.imposes_rules
        self.gpu_resources -= sum(map(is_gpu_resource, node_info.node.allocatable))
        if (images := node.images.keys() if node else set()) != node_info.node.images.keys():
            self.images.update(iter(images))
            self.images -= Counter(iter(node_info.node.images))
        node_info.describe(node, topology)
        node_info.rules = replace(node_info.rules, strategy=node_info.rules.strategy or self.strategy)
        self.nodes_with_rules += node_info.imposes_rules
        self.gpu_resources += sum(map(is_gpu_resource, node_info.node.allocatable))
        self.table.write_node(node_info)
        self.node_changes.mark(node_info.row)
        self._changed(node_info)

    def _pools_changed(self, pools: list[Pool]) -> None:
        for pool in pools:
            for name in self.nodes if pool.roams else pool.nodes & self.nodes.keys():
                if pool.is_reached_from(name, self.nodes[name].node.labels):
                    self._mark(self.nodes[name])

    def _reservations_changed(self, node: str) -> None:
        if node in self.nodes:
            self._mark(self.nodes[node])
        self.events.publish(NodeChanged((node,), (node_topic(node),)))

    def _mark(self, node_info: NodeInfo) -> None:
        self.all_changes.mark(node_info.row)
        node_info.node_class = None

    def _changed(self, node_info: NodeInfo) -> None:
        self._mark(node_info)
        if not (node_info.exists or node_info.topology or node_info.pods):
            del self.nodes[node_info.name]
            self._free_rows.append(node_info.row)

    def _node_info(self, name: str) -> NodeInfo:
        if name not in self.nodes:
            row = self._free_rows.pop() if self._free_rows else len(self.rows)
            node_info = self.nodes[name] = NodeInfo(name, row)
            self.rows[row : row + 1] = [node_info]
            self.table.write_node(node_info)
            self._name_ranks = None
        return self.nodes[name]
