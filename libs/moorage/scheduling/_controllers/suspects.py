"""Holds back what a write may take whose content is not known, so that the planner can go on with all other room.

There are two such writes. One is another planner's, for a pod that cannot be fenced: it may land until the pod changes.
The other is a Binding by uid, which the pod's status records: it may land until the pod is bound or gone.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import ClassVar

import msgspec
import numpy as np
from msgspec.structs import replace

from moorage.events.base import Event
from moorage.events.decisions import FenceRequested, ProblemFound, Step
from moorage.events.view import View
from moorage.model.nodes import Node
from moorage.model.pods import Pod
from moorage.model.selectors import NodeTerm, Selector, selects
from moorage.model.values import Value
from moorage.scheduling._cluster.events import PodRemoved
from moorage.scheduling._cluster.holds import Holds
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._limits import STEP_BUDGET
from moorage.scheduling._timers import Timers
from moorage.scheduling.state import Progress

UNFENCED = "FenceFailed"


class Suspect(Value, frozen=True, tag="Suspect"):
    """A pod that has yet to be fenced, with the nodes on which another planner's write for it may land."""

    key: str
    version: str
    nodes: tuple[str, ...]
    due_ms: int
    """When to ask for the fence again."""
    reissues: int = 0
    in_flight: ClassVar[bool] = False


class Suspects:
    def __init__(self, view: View, progress: Progress, ledger: Ledger, holds: Holds) -> None:
        self.timers: Timers[Suspect] = Timers()
        self._view, self._progress, self._ledger, self._holds = view, progress, ledger, holds
        self._pool_label = progress.started.config.pools.label

    def add(
        self,
        step: Step,
        pod: Pod,
        joined: Collection[str] | None,
        placed: Iterable[str],
        targets: dict[bytes, list[str]],
    ) -> Event | None:
        """Goes on without the pod's fence. Returns what tells its owner, if that holds anything back.

        `joined` are the nodes that have come from another pool, or None at a takeover. `placed` are those on which the
        log shows the pod placed. `targets` keeps the nodes of equal pods, for the calls of one step.
        """
        uid, before = pod.ref.uid, self.timers.get(pod.ref.uid)
        needs = pod.requests, pod.extended, pod.constraints, pod.priority, pod.node, self._may_be_bound(pod)
        if (key := msgspec.json.encode(needs)) not in targets:
            with self._ledger.without_nominees_below(pod.priority):
                targets[key] = self._targets(pod, joined)
        nodes = {*targets[key], *placed, *(before.nodes if before else ())}
        self.put(Suspect(uid, pod.version, tuple(sorted(nodes)), self._progress.reissue_due(0)))
        if not nodes:
            return None
        message = (
            "Writes to this pod's status are refused or slow, so an earlier decision on it may still take effect."
            f" Until the pod changes, what it could take is held back on {len(nodes)} node{'s' * (len(nodes) > 1)}"
        )
        return ProblemFound(step, message, pod.node, pod=pod.ref, reason=UNFENCED)

    def put(self, suspect: Suspect) -> None:
        self.timers.put(suspect)
        self.refresh(suspect.key, quietly=True)

    def on_node(self, before: Node | None, node: Node) -> None:
        """A Binding only names its node, which may have been missing, smaller or relabelled at the takeover."""
        for suspect in list(self.timers):
            pod = self._view.facts.pod(suspect.key)
            if not (pod and self._may_be_bound(pod) and self._suits(pod, node)) or node.name in suspect.nodes:
                continue
            has_grown = before and any(node.allocatable.get(k, 0) > before.allocatable.get(k, 0) for k in pod.requests)
            if has_grown or not (before and self._suits(pod, before)):
                self.put(replace(suspect, nodes=(*suspect.nodes, node.name)))

    def refresh(self, uid: str, *, quietly: bool = False) -> bool:
        """Brings what is held back for the pod in line with its latest fact and its hold. True if that freed room."""
        pod, suspect = self._view.facts.pod(uid), self.timers.get(uid)
        if not (suspect or uid in self._ledger.held_back.nodes_of or (pod and pod.recorded_nodes)):
            return False
        if suspect and not (pod and pod.version == suspect.version):
            self.timers.end(uid)
            suspect = None
        nodes = set(pod.recorded_nodes if pod and pod.is_unbound else ())
        if hold := self._holds.get(uid):
            nodes.discard(hold.recorded)  # the ledger has the very placement
        freed = self._ledger.hold_back(uid, pod, frozenset(nodes.union(suspect.nodes if suspect else ())))
        if freed and not quietly:
            self._ledger.events.publish(PodRemoved(tuple(sorted(freed))))
        return bool(freed)

    def work(self, step: Step) -> Iterator[Event]:
        """Keeps asking for the fences."""
        for _ in range(STEP_BUDGET):
            if (suspect := self.timers.next_due(self._progress.now_ms)) is None:
                return
            pod, reissues = self._view.facts.pod(suspect.key), suspect.reissues + 1
            assert pod is not None
            self.timers.put(replace(suspect, due_ms=self._progress.reissue_due(reissues), reissues=reissues))
            yield FenceRequested(step, pod.ref, pod.version)

    def _targets(self, pod: Pod, joined: Collection[str] | None) -> list[str]:
        """The nodes on which a write for the pod may land.

        A planner gives nobody else the room of its write in flight, so at a takeover that room shows as free.
        """
        ledger = self._ledger
        if not self._may_be_bound(pod):
            return [pod.node] if pod.node else []
        if joined is None:
            rows = np.array([node.row for node in ledger.nodes.values() if node.exists], dtype=np.intp)
            for name, amount in pod.requests.items():
                # A node that lacks the resource may have it as devices.
                as_devices = any(each.resource == name for each in pod.extended)
                lacks = ledger.table.allocatable(name, rows) == 0
                rows = rows[(ledger.table.free(name, rows) >= amount) | (lacks & as_devices)]
            nodes = [ledger.rows[row] for row in rows.tolist()]
        else:
            nodes = [ledger.nodes[name] for name in joined if name in ledger.nodes]
        return [node.name for node in nodes if self._suits(pod, node.node)]

    def _may_be_bound(self, pod: Pod) -> bool:
        """No Binding is asked for a pod that cannot be read, nor before its claims are reserved."""
        return pod.is_unbound and not pod.problem and (not pod.claims or pod.ref.uid in self._ledger.claims.reserved)

    def _suits(self, pod: Pod, node: Node) -> bool:
        """Whether the pod's node selector and affinity allow the node, whichever pool that was in."""

        def in_any_pool(selector: Selector) -> Selector:
            return tuple(each for each in selector if each.key != self._pool_label)

        def matches(term: NodeTerm) -> bool:
            rest = replace(term, labels=in_any_pool(term.labels))
            return (rest != term and rest == NodeTerm()) or rest.matches(node.name, node.labels)

        selector, terms = pod.constraints.node_selector, pod.constraints.node_terms
        return selects(in_any_pool(selector), node.labels) and (not terms or any(map(matches, terms)))
