"""The rules of a pod's queue that bear on its placement: its state, its limits and its node groups."""

from collections.abc import Callable, Hashable, Iterator

from moorage.model.config import PlannerConfig
from moorage.model.placements import PendingReason, Refusal
from moorage.model.pods import Pod
from moorage.scheduling._cluster.events import NodeChanged
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import SAME_FOR_ALL_PODS, TOP_SCORE, ClusterPlugin, Exclusion, Plugin
from moorage.scheduling._quota.devices import OVER_LIMIT
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._results import QUEUES, Unplaced


class Quota(ClusterPlugin):
    """Refuses every node while the pod would break a limit. So each search obeys limits, member by member."""

    name = "quota"
    events = ()

    def __init__(self, ledger: Ledger, config: PlannerConfig) -> None:
        super().__init__(ledger, config)
        self.quotas: Quotas | None = None
        self.awaits_admission: Callable[[Pod], Unplaced | None] = lambda _pod: None
        """Why a pod must wait for its PodGroup to be admitted."""

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        if self.quotas and (queue := self.quotas.membership.queue_of(pod)):
            if queue.problem:
                return Unplaced.because(PendingReason.INVALID, f"{queue.problem}.", QUEUES)
            if not queue.is_leaf:
                message = f"The {queue} is a parent of other queues, and only a leaf can hold pods."
                return Unplaced.because(PendingReason.INVALID, message, QUEUES)
            if queue.closed:
                return Unplaced.because(PendingReason.QUOTA, f"{queue.closed}.", QUEUES)
        return self.awaits_admission(pod) if pod.gang else None

    def key(self, pod: Pod) -> Hashable | None:
        return SAME_FOR_ALL_PODS if self.quotas and self.quotas.objects and self.quotas.excess_of(pod) else None

    def exclusions(self, pod: Pod) -> Iterator[Exclusion]:
        if self.quotas and (excess := self.quotas.excess_of(pod)):
            yield self.ledger.table.exists, Refusal(OVER_LIMIT, f"that of the {excess.queue} for {excess.resource}")


class NodeGroups(Plugin):
    """A Volcano queue's `spec.affinity`."""

    name = "node-groups"
    events = (NodeChanged,)
    weight = 2
    quotas: Quotas | None = None

    def key(self, pod: Pod) -> Hashable | None:
        leaf = self.quotas.leaf_of(pod) if self.quotas and self.quotas.objects else None
        read = (leaf.spec.required_nodes, leaf.spec.preferred_nodes) if leaf else ()
        return read if any(read) else None

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        leaf = self.quotas.leaf_of(pod) if self.quotas else None
        for requirement in leaf.spec.required_nodes if leaf else ():
            if not requirement.matches(node.node.labels):
                return Refusal("not in its queue's node groups", f"the queue needs {requirement}")
        return None

    def score(self, pod: Pod, node: NodeInfo) -> int:
        leaf = self.quotas.leaf_of(pod) if self.quotas else None
        preferred = leaf.spec.preferred_nodes if leaf else ()
        return TOP_SCORE * sum(each.matches(node.node.labels) for each in preferred) // max(len(preferred), 1)
