"""Honours the required anti-affinity of pods that are already placed, which binds pods that have none."""

from collections.abc import Hashable

import numpy as np

from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.model.selectors import selects
from moorage.scheduling.nodes import NodeState
from moorage.scheduling.plugins.base import Plugin
from moorage.scheduling.tables import Numbers, Rows

_REASON = "anti-affinity of a pod that is already placed"


class Repulsion(Plugin):
    name = "repulsion"

    def key(self, pod: Pod) -> Hashable | None:
        return self._closed_domains(pod) or None

    def filter(self, pod: Pod, node: NodeState) -> Refusal | None:
        closed = self._closed_domains(pod).intersection(node.node.labels.items())
        return Refusal(_REASON, "it keeps this pod out of {}={}".format(*min(closed))) if closed else None

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        closed = self._closed_domains(pod)
        passes = [closed.isdisjoint(self.ledger.rows[row].node.labels.items()) for row in rows.tolist()]
        return np.where(passes, 0, self.mark_for(Refusal(_REASON)))

    def _closed_domains(self, pod: Pod) -> frozenset[tuple[str, str]]:
        return frozenset(
            (term.topology_key, value)
            for term, nodes in self.ledger.repulsions.items()
            if (not term.namespaces or pod.ref.namespace in term.namespaces) and selects(term.selector, pod.labels)
            for name in nodes
            if (value := self.ledger.nodes[name].node.labels.get(term.topology_key)) is not None
        )
