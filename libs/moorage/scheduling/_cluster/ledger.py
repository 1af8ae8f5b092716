"""Who holds what, on every node. Usage is keyed by pod uid and outlives a missing Node."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.dra.pools import Pool
from moorage.events import facts, objects
from moorage.events.base import Event
from moorage.events.facts import NodeDeleted, NodeSeen, PodDeleted, PodSeen, TopologyDeleted, TopologySeen
from moorage.model.config import ZONE_ATTRIBUTES
from moorage.model.neighbours import DisruptionBudget
from moorage.model.nodes import Node, Topology
from moorage.model.pods import Pod
from moorage.model.policies import Strategy
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._cluster.nodes import NodeInfo, PodInfo
from moorage.scheduling._cluster.pod_counts import PodCounts
from moorage.scheduling._cluster.tables import Journal, NodeFigures, NodeTable, Rows
from moorage.scheduling._cluster.volumes import VolumeCache
from moorage.scheduling._packing.profile import WorkloadProfile


def is_about_storage(event: Event) -> bool:
    return isinstance(event, facts.Seen | facts.Deleted) and event.identity()[0] in facts.STORAGE


@keep_old_members
class Ledger:
    def __init__(
        self,
        zone_attributes: Sequence[str] = ZONE_ATTRIBUTES,
        strategy: Strategy | None = None,
        scheduler_names: Collection[str] | None = None,
    ) -> None:
        """`scheduler_names` are Moorage's own. If they are given, the nominations of all other schedulers count."""
        self._scheduler_names = scheduler_names
        self.strategy = strategy
        """For the nodes that name no NUMA strategy."""
        self.nodes: dict[str, NodeInfo] = {}
        self.rows: list[NodeInfo] = []
        """Which row a node has depends on history, so no result may depend on it."""
        self.pods: dict[str, PodInfo] = {}
        self.bound: dict[str, Pod] = {}
        """The pods that are tenants as a fact."""
        self.nominees: dict[str, PodInfo] = {}
        """By uid, other schedulers' unbound pods with a `nominatedNodeName`. Each is a tenant of that node."""
        self.priorities: Counter[int] = Counter()
        self.nominated = 0
        self.repelling = 0
        """How many tenants have a required anti-affinity."""
        self.images: Counter[str] = Counter()
        self.budgets: dict[str, DisruptionBudget] = {}
        self.volumes = VolumeCache()
        self.nodes_with_rules = 0
        self.claims = ClaimCache(zone_attributes, self._pools_changed)
        self.mix = WorkloadProfile(self.claims)
        self.table = NodeTable()
        self.node_changes = Journal()
        self.all_changes = Journal()
        self.pod_counts = PodCounts(self.table)
        self.figures = NodeFigures(self.rows, self.table, self.node_changes)
        self.usage_figures = NodeFigures(self.rows, self.table, self.all_changes)
        self._spare_rows: list[int] = []
        self._name_ranks: Rows | None = None

    def record(self, fact: Event) -> list[Pool]:
        """A fact about a pod replaces whatever was held for it. Returns the pools that may have gained."""
        match fact:
            case PodSeen(pod):
                running = pod.node and not pod.finished
                self.bound.pop(pod.ref.uid, None)
                self.bound |= {pod.ref.uid: pod} if running else {}
                tenant = PodInfo.of(pod, pod.node, pod.allocation) if running else None
                self.nominees.pop(pod.ref.uid, None)
                if self._is_nominee(pod):
                    tenant = self.nominees[pod.ref.uid] = PodInfo.of(pod, pod.nominated, pod.allocation).as_nominated()
                self.set_pod(pod.ref.uid, tenant)
            case PodDeleted(ref):
                self.bound.pop(ref.uid, None)
                self.nominees.pop(ref.uid, None)
                self.set_pod(ref.uid, None)
            case NodeSeen(node):
                state = self._state(node.name)
                self._describe(state, node, state.topology)
            case NodeDeleted(name):
                state = self._state(name)
                self._describe(state, None, state.topology)
            case TopologySeen(topology):
                state = self._state(topology.node)
                self._describe(state, state.node if state.exists else None, topology)
                return self.claims.record(fact)
            case TopologyDeleted(name):
                state = self._state(name)
                self._describe(state, state.node if state.exists else None, None)
                return self.claims.record(fact)
            case objects.NamespaceSeen(name, labels):
                self.pod_counts.set_namespace(name, labels)
            case objects.ObjectDeleted(facts.NAMESPACES, name):
                self.pod_counts.set_namespace(name, None)
            case objects.BudgetSeen(budget):
                self.budgets[fact.identity()[1]] = budget
            case objects.ObjectDeleted(facts.BUDGETS):
                self.budgets.pop(fact.identity()[1], None)
            case facts.Seen() | facts.Deleted() if is_about_storage(fact):
                self.volumes.record(fact)
            case _:
                return self.claims.record(fact)
        return []

    def set_pod(self, uid: str, tenant: PodInfo | None) -> PodInfo | None:
        """Returns the tenant that was there before. Setting that again undoes the change exactly."""
        before = self.pods.get(uid)
        if before == tenant:
            return before
        if before:
            del self.pods[uid]
            self.nodes[before.node].remove(uid)
            self._count(before, -1)
        if tenant:
            self.pods[uid] = tenant
            self._state(tenant.node).add(uid, tenant)
            self._count(tenant, +1)
        return before

    def has_nominee_below(self, priority: int) -> bool:
        return any(each.priority < priority for each in self.nominees.values())

    @contextmanager
    def without_nominees_below(self, priority: int) -> Iterator[None]:
        """The ledger as a pod of that priority may see it: a nominee holds no room against a higher priority."""
        lower = {uid: self.set_pod(uid, None) for uid, each in self.nominees.items() if each.priority < priority}
        try:
            yield
        finally:
            for uid, tenant in lower.items():
                self.set_pod(uid, tenant)

    def has_priority_below(self, priority: int) -> bool:
        return any(count and each < priority for each, count in self.priorities.items())

    @property
    def name_ranks(self) -> Rows:
        """By row, the node's position in alphabetical order: the tie-break between nodes. A new node replaces it."""
        if self._name_ranks is None:
            self._name_ranks = np.zeros(len(self.rows), dtype=np.intp)
            self._name_ranks[[self.nodes[name].row for name in sorted(self.nodes)]] = np.arange(len(self.nodes))
        return self._name_ranks

    def by_name(self, rows: Rows) -> Rows:
        return self.name_ranks[rows]

    def _is_nominee(self, pod: Pod) -> bool:
        own = self._scheduler_names
        return bool(pod.nominated) and pod.is_unbound and own is not None and pod.scheduler not in own

    def _count(self, tenant: PodInfo, sign: int) -> None:
        state = self.nodes[tenant.node]
        self.pod_counts.count(tenant, state.row, sign)
        self.volumes.count(tenant, sign)
        self.priorities[tenant.priority] += sign
        self.nominated += sign * tenant.kin.nominated
        self.repelling += sign * tenant.repels
        self.table.write_usage(state)
        self._changed(state)

    def _describe(self, state: NodeInfo, node: Node | None, topology: Topology | None) -> None:
        self.nodes_with_rules -= state.imposes_rules
        if (images := node.images.keys() if node else set()) != state.node.images.keys():
            self.images.update(iter(images))
            self.images -= Counter(iter(state.node.images))
        state.describe(node, topology)
        state.rules = replace(state.rules, strategy=state.rules.strategy or self.strategy)
        self.nodes_with_rules += state.imposes_rules
        self.table.write_node(state)
        self.node_changes.mark(state.row)
        self._changed(state)

    def _pools_changed(self, pools: list[Pool]) -> None:
        for pool in pools:
            for name in self.nodes if pool.roams else pool.nodes & self.nodes.keys():
                if pool.is_reached_from(name, self.nodes[name].node.labels):
                    self.all_changes.mark(self.nodes[name].row)

    def _changed(self, state: NodeInfo) -> None:
        self.all_changes.mark(state.row)
        if not (state.exists or state.topology or state.pods):
            del self.nodes[state.name]
            self._spare_rows.append(state.row)

    def _state(self, name: str) -> NodeInfo:
        if name not in self.nodes:
            row = self._spare_rows.pop() if self._spare_rows else len(self.rows)
            state = self.nodes[name] = NodeInfo(name, row)
            self.rows[row : row + 1] = [state]
            self.table.write_node(state)
            self._name_ranks = None
        return self.nodes[name]
