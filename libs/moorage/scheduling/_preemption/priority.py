"""The eviction policies that go by priority, as kube-scheduler's preemption does."""

from typing import ClassVar

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._preemption.bounds import fewest_running_victims
from moorage.scheduling._preemption.policy import LOWEST, NO_VICTIM, EvictionPolicy
from moorage.scheduling._preemption.victims import VictimState


class LowerPriority(EvictionPolicy):
    """Evicts pods of lower priority."""

    why: ClassVar[str] = "which has a higher priority"

    def may_take(self, pod: Pod) -> bool:
        return self.outranks(pod)

    def lowest_priorities(self, pod: Pod) -> Numbers:
        lowest = self.handle.ledger.usage_figures.of("lowest priority", _lowest_priority)
        if self.leaf:
            ledger, usage = self.handle.ledger, self.handle.quotas.usage
            within_reach = np.zeros(len(lowest), dtype=np.bool_)
            within_reach[[ledger.nodes[n].row for n in {*usage.tallies[self.leaf].nodes, *usage.outside.nodes}]] = True
            lowest = np.where(within_reach, lowest, NO_VICTIM)
        lowest = np.where(self._may_need_no_eviction(pod), LOWEST, lowest)
        return np.where(lowest < pod.priority, lowest, NO_VICTIM)

    def fewest_victims(self, pod: Pod, rows: Rows) -> Numbers:
        return fewest_running_victims(pod, self.handle.ledger, rows, self.victims.not_running())

    def _may_need_no_eviction(self, pod: Pod) -> Mask:
        """By row: pods are leaving and nobody is nominated there, or a less important pod is, or devices come free."""
        ledger = self.handle.ledger
        free = ledger.usage_figures.of("terminating", _has_terminating_pod) > 0
        nominated = list(filter(None, map(ledger.pods.get, self.handle.nominator.uids)))
        free[[ledger.nodes[each.node].row for each in nominated]] = False
        free[[ledger.nodes[each.node].row for each in nominated if each.priority < pod.priority]] = True
        if pod.claims or pod.extended:
            free[[ledger.nodes[name].row for name in self.victims.releasing if name in ledger.nodes]] = True
            free |= "" in self.victims.releasing
        return free


class LowerPriorityNominations(LowerPriority):
    """For a job that may not preempt: takes only the room that is kept for pending pods of lower priority."""

    evicts: ClassVar[bool] = False

    def is_candidate(self, uid: str) -> bool:
        return super().is_candidate(uid) and self.victims.state(uid) is VictimState.WAITING


def _lowest_priority(node: NodeInfo) -> int:
    return min((info.priority for info in node.pods.values()), default=NO_VICTIM)


def _has_terminating_pod(node: NodeInfo) -> int:
    return any(info.kin.terminating for info in node.pods.values())
