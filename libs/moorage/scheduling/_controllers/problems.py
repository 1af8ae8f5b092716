"""Tells the owners of nodes and bound pods about fields that cannot be understood."""

from collections.abc import Iterator

from sortedcontainers import SortedSet

from moorage.events.base import Event
from moorage.events.decisions import ProblemFound, Step
from moorage.events.facts import NodeSeen, PodSeen, TopologySeen
from moorage.events.view import View
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._limits import STEP_BUDGET


class ProblemReporter:
    reads = (PodSeen, NodeSeen, TopologySeen)

    def __init__(self, view: View, ledger: Ledger, ownership: Ownership) -> None:
        self.unreported: SortedSet[str] = SortedSet()
        """The names of the nodes, and the uids of the bound pods, whose owners have yet to be told."""
        self._view, self._ledger, self._ownership = view, ledger, ownership

    def on_fact(self, fact: Event) -> None:
        match fact:
            case PodSeen(pod) if pod.problem and pod.node and not pod.finished:
                self.unreported.add(pod.ref.uid)
            case NodeSeen(node) if node.problem:
                self.unreported.add(node.name)
            case TopologySeen(topology) if topology.problem:
                self.unreported.add(topology.node)

    def work(self, step: Step) -> Iterator[Event | None]:
        for _ in range(min(STEP_BUDGET, len(self.unreported))):
            key = self.unreported.pop()
            yield None
            if (pod := self._view.facts.pod(key)) and pod.problem and self._ownership.owns_node(pod.node):
                yield ProblemFound(step, pod.problem, pod.node, pod=pod.ref)
            if (node := self._ledger.nodes.get(key)) and self._ownership.owns_node(key):
                for problem in filter(None, (node.node.problem, node.topology.problem if node.topology else "")):
                    yield ProblemFound(step, problem, key, node.node.uid)
