"""Who holds what, on every node. Usage is keyed by pod uid and outlives a missing Node."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from moorage.dra.pools import Pool
from moorage.events.base import Event
from moorage.events.facts import NodeDeleted, NodeSeen, PodDeleted, PodSeen, TopologyDeleted, TopologySeen
from moorage.model.config import ZONE_ATTRIBUTES
from moorage.model.nodes import Node, Topology
from moorage.model.pods import Repulsion
from moorage.scheduling.claims import ClaimBook
from moorage.scheduling.nodes import NodeState, Tenant
from moorage.scheduling.tables import Journal, NodeTable, Rows


class Ledger:
    def __init__(self, zone_attributes: Sequence[str] = ZONE_ATTRIBUTES) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.rows: list[NodeState] = []
        """Which row a node has depends on history, so no result may depend on it."""
        self.tenants: dict[str, Tenant] = {}
        self.repulsions: dict[Repulsion, Counter[str]] = {}
        """For each anti-affinity term in force, the nodes of the pods that have it."""
        self.nodes_with_rules = 0
        self.claims = ClaimBook(zone_attributes, self._pools_changed)
        self.table = NodeTable()
        self.node_changes = Journal()
        self.all_changes = Journal()
        self._spare_rows: list[int] = []
        self._name_ranks: Rows | None = None

    def record(self, fact: Event) -> list[Pool]:
        """A fact about a pod replaces whatever was held for it. Returns the pools that may have gained."""
        match fact:
            case PodSeen(pod):
                running = pod.node and not pod.finished
                self.set_tenant(pod.ref.uid, Tenant.of(pod, pod.node, pod.allocation) if running else None)
            case PodDeleted(ref):
                self.set_tenant(ref.uid, None)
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
            case _:
                return self.claims.record(fact)
        return []

    def set_tenant(self, uid: str, tenant: Tenant | None) -> Tenant | None:
        """Returns the tenant that was there before. Setting that again undoes the change exactly."""
        before = self.tenants.get(uid)
        if before == tenant:
            return before
        if before:
            del self.tenants[uid]
            self.nodes[before.node].remove(uid)
            self._count(before, -1)
        if tenant:
            self.tenants[uid] = tenant
            self._state(tenant.node).add(uid, tenant)
            self._count(tenant, +1)
        return before

    def by_name(self, rows: Rows) -> Rows:
        """The position of each row's node in alphabetical order: the tie-break between nodes."""
        if self._name_ranks is None:
            self._name_ranks = np.zeros(len(self.rows), dtype=np.intp)
            self._name_ranks[[self.nodes[name].row for name in sorted(self.nodes)]] = np.arange(len(self.nodes))
        return self._name_ranks[rows]

    def _count(self, tenant: Tenant, sign: int) -> None:
        for term in tenant.repulsions:
            nodes = self.repulsions.setdefault(term, Counter())
            nodes[tenant.node] += sign
            if not nodes[tenant.node]:
                del nodes[tenant.node]
            if not nodes:
                del self.repulsions[term]
        state = self.nodes[tenant.node]
        self.table.write_usage(state)
        self._changed(state)

    def _describe(self, state: NodeState, node: Node | None, topology: Topology | None) -> None:
        self.nodes_with_rules -= state.imposes_rules
        state.describe(node, topology)
        self.nodes_with_rules += state.imposes_rules
        self.table.write_node(state)
        self.node_changes.mark(state.row)
        self._changed(state)

    def _pools_changed(self, pools: list[Pool]) -> None:
        for pool in pools:
            for name in self.nodes if pool.roams else pool.nodes & self.nodes.keys():
                if pool.is_reached_from(name, self.nodes[name].node.labels):
                    self.all_changes.mark(self.nodes[name].row)

    def _changed(self, state: NodeState) -> None:
        self.all_changes.mark(state.row)
        if not (state.exists or state.topology or state.tenants):
            del self.nodes[state.name]
            self._spare_rows.append(state.row)

    def _state(self, name: str) -> NodeState:
        if name not in self.nodes:
            row = self._spare_rows.pop() if self._spare_rows else len(self.rows)
            state = self.nodes[name] = NodeState(name, row)
            self.rows[row : row + 1] = [state]
            self.table.write_node(state)
            self._name_ranks = None
        return self.nodes[name]
