"""The policy for a starving job: it evicts nobody, and picks the pods whose end the job will wait for."""

from typing import ClassVar

from moorage.model.pods import Pod
from moorage.model.selectors import selects
from moorage.scheduling._cluster.nodes import Kin, NodeInfo, PodInfo
from moorage.scheduling._preemption.policy import EvictionPolicy
from moorage.scheduling._preemption.victims import Spending


class WaitForPods(EvictionPolicy):
    evicts: ClassVar[bool] = False

    def may_take(self, pod: Pod) -> bool:
        return pod.controller_kind != "DaemonSet"

    def candidates(self, pod: Pod, node: NodeInfo) -> list[str]:
        """A replica that an inter-pod rule keeps the pod away from is not waited for: the two were set up so."""
        uids = super().candidates(pod, node)
        return [uid for uid in uids if not (uid in node.pods and self._is_repelled_replica(pod, uid, node.pods[uid]))]

    def protected(self, running: list[Pod], spent: Spending | None) -> set[str]:
        """The replicas of services, which may never end."""
        return {pod.ref.uid for pod in running if pod.is_replica}

    def _is_repelled_replica(self, pod: Pod, uid: str, other: PodInfo) -> bool:
        if not self.victims.pod(uid).is_replica:
            return False
        spreads = (each.selector for each in pod.constraints.spreads if each.required)
        terms = [(term, other.kin) for term in pod.terms] + [(term, Kin.of(pod)) for term in other.terms]
        includes = self.handle.ledger.pod_counts.includes
        by_spread = any(selector and selects(selector, dict(other.kin.labels)) for selector in spreads)
        return by_spread or any(term.repels and not term.weight and includes(term.pods, kin) for term, kin in terms)
