"""The interface of an eviction policy: who may be a victim for a job, and what a choice of victims costs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np

from moorage.model.pods import Pod
from moorage.model.quantities import Resources
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._gangs.index import members_of
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._handle import Handle
from moorage.scheduling._preemption.nominees import strands_nominee
from moorage.scheduling._preemption.protection import Protection
from moorage.scheduling._preemption.victims import LOWEST as LOWEST
from moorage.scheduling._preemption.victims import Spending, Victims, VictimState, VictimUnit
from moorage.scheduling._queueing.nominator import Nomination
from moorage.scheduling._quota.limits import Excess
from moorage.scheduling._quota.tree import QueueInfo

_MOST_UNDER_LIMIT = 128
"""How many pods of each queue are weighed at a time as victims under a limit."""
NO_VICTIM = 2**32
"""In place of a node's lowest priority, it says that the node has no candidate."""


class Cost(NamedTuple):
    """What a set of victims costs. Lower is better, field by field. Most are about running pods alone."""

    protected: int
    """How many the policy would rather not take, such as those whose eviction breaks a disruption budget."""
    highest_priority: int
    running: int
    sum_of_priorities: int
    leaving: int
    displaced: int
    """How many pending pods lose the room that was kept for them."""
    age_ms: int = 0
    """How long the oldest has run, for a policy that prefers young victims."""
    rank: tuple[int, ...] = ()
    """What else the policy puts before priority. It counts right after `protected`."""

    @property
    def key(self) -> tuple[object, ...]:
        """What costs are compared by."""
        return self.protected, self.rank, self


class EvictionPolicy(ABC):
    """A policy lasts for one search for one job. It must override `may_take`, and can override the other hooks."""

    evicts: ClassVar[bool] = True
    """Whether running victims are evicted. Otherwise the job waits for them to end."""
    why: ClassVar[str] = ""
    """What a victim is told about the pod that it makes room for."""
    rule: ClassVar[str] = ""
    """The rule of reclaim that its evictions carry in the log."""

    def __init__(self, handle: Handle, prebind: PreBind, job: Job, earlier: Nomination | None) -> None:
        self.handle, self.job, self.priority = handle, job, job.priority
        self.leaf = handle.quotas.leaf_of(job.pods[0])
        self.protection = Protection(handle)
        self.taken: Collection[str] = ()
        """The uids of the victims of the job's earlier pods. The search keeps it."""
        self.victims = Victims(handle, prebind, earlier, self.outranks)
        self._own = {pod.ref.uid for pod in job.pods}
        self._own_gangs = {pod.gang_name for pod in job.pods if pod.gang}
        self._may_go_whole: dict[str, bool] = {}

    # The hooks

    @abstractmethod
    def may_take(self, pod: Pod) -> bool:
        """Whether a running pod may be a victim. If its gang would break, all members are asked about."""

    def outranks(self, other: Pod) -> bool:
        """Whether the job may take room that is kept for the other pod, or take over its eviction from another job."""
        return other.priority < self.priority and not self._is_out_of_reach(other)

    def reason_for(self, victim: Pod) -> str:
        return self.why

    def candidates(self, pod: Pod, node: NodeInfo) -> list[str]:
        """The uids of the pods that may go so that one of the job's pods fits on the node."""
        uids, victims = [uid for uid in node.pods if self.is_candidate(uid)], self.victims
        if held_together := [each for each in victims.running(uids) if not self.may_go_whole(each)]:
            needed = victims.minimum_among(held_together)
            with_spares = {each.gang_name for each in held_together if each.ref.uid not in needed}
            uids = [uid for uid in uids if uid not in needed or victims.pod(uid).gang_name in with_spares]
        if pod.claims or pod.extended:
            uids += {*victims.releasing.get(node.name, ()), *victims.releasing.get("", ())}
        return uids

    def lowest_priorities(self, pod: Pod) -> Numbers:
        """By row, a priority that no running victim there is below, or `NO_VICTIM`. It lets the search skip nodes."""
        return np.full(len(self.handle.ledger.table), LOWEST)

    def fewest_victims(self, pod: Pod, rows: Rows) -> Numbers:
        """For each of the rows, how many running victims it needs at the least. A policy that cannot tell says one."""
        return np.ones(len(rows), dtype=np.int64)

    def protected(self, running: list[Pod], spent: Spending | None) -> set[str]:
        """The uids of the running pods that are taken only as a last resort."""
        return self.victims.violating(running, spent)

    def cost(self, uids: Collection[str], spent: Spending | None = None) -> Cost:
        """`spent` is what the victims of the job's earlier pods take from the disruption budgets."""
        running, counts = self.victims.running(uids), Counter(map(self.victims.state, uids))
        priorities = [pod.priority for pod in running] if self.evicts else []
        return Cost(
            len(self.protected(running, spent)),
            max(priorities, default=LOWEST),
            len(running),
            sum(priorities),
            counts[VictimState.LEAVING],
            counts[VictimState.WAITING],
        )

    def allows(self, uids: Collection[str]) -> bool:
        """Whether all these victims may be taken together. It is asked about the set as it grows, and at the end.

        The set includes pods that are leaving anyway or only nominated. `victims.running` gives the others.
        """
        return True

    def forget_taken(self) -> None:
        """Called when `taken` has shrunk, for a policy that keeps sums over it."""
        return

    # What follows from the hooks

    def is_candidate(self, uid: str) -> bool:
        ledger = self.handle.ledger
        if uid in self._own or uid in ledger.kept or uid in ledger.nominees:  # lower nominees are out of the ledger
            return False
        state, pod = self.victims.state(uid), self.victims.pod(uid)
        if state is not VictimState.RUNNING:
            return not self.victims.is_overdue(uid) if state is VictimState.LEAVING else self.outranks(pod)
        is_static = pod.controller_kind == "Node"  # kubelet would keep it
        if is_static or pod.gang_name in self._own_gangs:
            return False
        if not self.evicts:
            return self.may_take(pod)
        return not self.handle.limiter.why_not_evict and self.may_evict(pod)

    def under_limit(self, excess: Excess) -> list[str]:
        """The uids of the pods, on any node, whose going would make room under the limit. The best come first."""
        usage, found = self.handle.quotas.usage, list[str]()
        for queue in self.victim_queues(excess):
            tally = usage.tallies[queue]
            uids = sorted(tally.pods, key=lambda uid: (tally.pods[uid].priority, -self.victims.pod(uid).bound_ms, uid))
            holders = (uid for uid in (*sorted(tally.leaving), *uids) if usage.shares[uid].amounts.get(excess.resource))
            found += islice(filter(self.is_candidate, holders), _MOST_UNDER_LIMIT)
        return self.reprieve_order(found)[::-1]

    def victim_queues(self, excess: Excess) -> list[QueueInfo]:
        """The queues under the limit whose own pods are worth a look."""
        return [self.leaf] if self.leaf else []

    def _is_out_of_reach(self, other: Pod) -> bool:
        """Between two queues priority counts for nothing, and within one it spares the protected."""
        theirs = self.handle.quotas.membership.queue_of(other) if self.leaf else None
        return theirs is not None and (theirs is not self.leaf or self.protection.covers(other, theirs))

    def may_evict(self, pod: Pod) -> bool:
        return pod.preemptible and self.may_take(pod)

    def may_go_whole(self, pod: Pod) -> bool:
        """Whether the pod's gang group, if it has one, may be evicted. Otherwise only its spare members may."""
        if not (pod.gang and self.evicts):
            return True
        if pod.gang_name not in self._may_go_whole:
            members = members_of(self.victims.gang_group(pod))
            self._may_go_whole[pod.gang_name] = all(self.may_evict(each) for each in members if not each.finished)
        return self._may_go_whole[pod.gang_name]

    def allows_for(self, demand: Resources, uids: Collection[str]) -> bool:
        """As `allows`, now that the job is known to take this much. Asked only of a policy that has a `rule`."""
        return True

    def permits(self, uids: Collection[str]) -> bool:
        """Whether the policy allows these victims, among whom is the rest of each gang that they break."""
        running = self.victims.running(uids) if self.evicts else []
        if held_together := [pod.ref.uid for pod in running if not self.may_go_whole(pod)]:
            gangs = {pod.gang_name: self.victims.gang_group(pod) for pod in map(self.victims.pod, held_together)}
            if any(self.victims.is_broken(each, gone=uids) for each in gangs.values()):
                return False
        if not all(self.may_evict(pod) or self.may_go_whole(pod) for pod in running if self.victims.sub_group(pod)):
            return False
        return self.allows(uids) and not strands_nominee(self.handle, running, uids, self.outranks)

    def reprieve_order(self, uids: Collection[str], spent: Spending | None = None) -> list[str]:
        """The victims in the order in which the search tries to do without them.

        A member that its gang needs counts as much as the most important pod that would go with it.
        """
        running = self.victims.running(uids)
        protected = self.protected(running, spent)
        needed = self.victims.minimum_among(running) if self.evicts else set()

        def worth(pod: Pod) -> tuple[bool, bool, int, bool]:
            if pod.ref.uid not in needed:
                return False, pod.ref.uid in protected, pod.priority, False
            return not self.may_go_whole(pod), pod.ref.uid in protected, self.victims.highest_in_gang(pod), True

        first = [pod.ref.uid for pod in sorted(running, key=worth, reverse=True)]
        return first + sorted(set(uids).difference(first), key=lambda uid: (self.victims.state(uid), uid))

    def units(self, uids: Collection[str]) -> list[VictimUnit]:
        """What can be reprieved at once: each gang group, then each sub-group, and then each pod."""
        return [*self.victims.gang_units(uids), *({uid} for uid in self.reprieve_order(uids))]

    def with_gangs(self, uids: Collection[str]) -> set[str]:
        """The victims, and the rest of each gang that their eviction would break."""
        stranded = self.victims.stranded_members(uids, gone=uids) if self.evicts else ()
        return {*uids, *(pod.ref.uid for pod in stranded)}

    def leaves_gangs_whole(self, reprieved: Collection[str]) -> bool:
        """Whether the gangs of the reprieved pods can run, while the remaining victims are out of the ledger."""
        return not (self.evicts and any(self.victims.stranded_members(reprieved, gone=())))
