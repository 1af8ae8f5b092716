"""Which pods may be counted as gone for another's sake, which are spared first, and what a choice of them costs."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, IntEnum
from typing import NamedTuple

from moorage.model.neighbours import DisruptionBudget
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.model.selectors import selects
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._cluster.nodes import Kin, NodeInfo, PodInfo
from moorage.scheduling._gangs.index import Gang, GangIndex, counts_toward_minimum
from moorage.scheduling._handle import Backlog
from moorage.scheduling._queueing.nominator import Nomination

LOWEST = -(2**32)
"""Below every priority."""


class Means(Enum):
    EVICT = "evict pods of lower priority"
    DISPLACE = "only take the room that is kept for pods of lower priority"
    WAIT = "wait for any pods to end"


class VictimState(IntEnum):
    """In the order in which they are spared."""

    RUNNING = 0
    LEAVING = 1
    WAITING = 2
    """Room is held for it, and can be taken back: it is nominated, or waits for its volumes."""


class Cost(NamedTuple):
    """Lower is better. The first four are about running pods."""

    protected: int
    """How many break a disruption budget. When waiting, how many are replicas of a service, which may never end."""
    highest_priority: int
    running: int
    sum_of_priorities: int
    leaving: int
    displaced: int


class Case(NamedTuple):
    means: Means
    pods: list[Pod]
    earlier: Nomination | None


class Victims:
    def __init__(self, backlog: Backlog, index: GangIndex, prebind: PreBind, case: Case) -> None:
        self.means, pods, earlier = case
        self._backlog, self._ledger, self._gangs, self._prebind = backlog, backlog.ledger, index, prebind
        self._priority = min(pod.priority for pod in pods)
        self._own = {pod.ref.uid for pod in pods}
        self._own_gangs = {pod.gang_name for pod in pods if pod.gang}
        awaited, infos = earlier.awaited if earlier else (), self._ledger.pods
        self.departed = [uid for uid in awaited if uid in self._ledger.claims.reserved and uid not in infos]
        """They have gone, and their claims have yet to be released."""
        lower = (uid for uid in awaited if uid in infos and infos[uid].priority < self._priority)
        self.condemned = {uid for uid in lower if not infos[uid].kin.nominated} if earlier and earlier.evicts else set()
        self._gang_groups: dict[str, list[Gang]] = {}
        self._budgets: dict[str, list[DisruptionBudget]] = {}
        self._allowed: dict[DisruptionBudget, int] = {}

    def standing(self, uid: str) -> VictimState:
        nominator, plan = self._backlog.nominator, self._prebind.plan_of(uid)
        if nominator.of(uid) or (plan and not plan.reservations):
            return VictimState.WAITING
        is_leaving = uid in self.condemned or uid in nominator.doomed or uid in self.departed
        return VictimState.LEAVING if is_leaving or self._backlog.placed_pod(uid).terminating else VictimState.RUNNING

    def running(self, uids: Iterable[str]) -> list[Pod]:
        """Most important first."""
        pods = (self._backlog.placed_pod(uid) for uid in uids if self.standing(uid) is VictimState.RUNNING)
        return sorted(pods, key=lambda pod: (-pod.priority, not pod.gang, *_size(pod), pod.created, pod.ref.uid))

    def on(self, node: NodeInfo, pod: Pod) -> list[str]:
        """A replica that a rule between pods keeps the pod away from is not waited for: the two were set up so."""
        uids = [uid for uid in node.pods if self.may_go(uid)]
        if self.means is Means.WAIT:
            uids = [u for u in uids if not (self._backlog.placed_pod(u).is_replica and self._repel(pod, node.pods[u]))]
        return uids + self.departed

    def attracts(self, pod: Pod, uid: str) -> bool:
        tenant, pod_counts = self._ledger.pods.get(uid), self._ledger.pod_counts
        wanted = (term for term in pod.terms if not (term.weight or term.repels))
        return tenant is not None and any(pod_counts.includes(term.pods, tenant.kin) for term in wanted)

    def reprieve_order(self, uids: Collection[str], spent: Counter[DisruptionBudget] | None = None) -> list[str]:
        running = self.running(uids)
        protected = self._protected(running, spent)
        first = [pod.ref.uid for pod in sorted(running, key=lambda pod: pod.ref.uid not in protected)]
        return first + sorted(set(uids).difference(first), key=lambda uid: (self.standing(uid), uid))

    def with_gangs(self, uids: Collection[str]) -> set[str]:
        """A gang that would be left below its minimum goes whole."""
        return {*uids, *(pod.ref.uid for pod in self._left_short(uids, gone=uids))}

    def leave_gangs_whole(self, spared: Collection[str]) -> bool:
        """With the victims out of the ledger, and these back in it."""
        return not any(self._left_short(spared, gone=()))

    def units(self, uids: Collection[str]) -> list[set[str]]:
        """What can be spared at once: each gang, and then each pod."""
        gangs: dict[str, set[str]] = {}
        for pod in self.running(uids):
            if gang_group := self._gang_group(pod):
                gangs.setdefault(min(gang.name for gang in gang_group), set()).add(pod.ref.uid)
        return [*(each for each in gangs.values() if len(each) > 1), *({uid} for uid in self.reprieve_order(uids))]

    def cost(self, uids: Collection[str], spent: Counter[DisruptionBudget] | None = None) -> Cost:
        """`spent` is what other victims have used of the budgets."""
        running, counts = self.running(uids), Counter(map(self.standing, uids))
        priorities = [pod.priority for pod in running] if self.means is Means.EVICT else []
        return Cost(
            len(self._protected(running, spent)),
            max(priorities, default=LOWEST),
            len(running),
            sum(priorities),
            counts[VictimState.LEAVING],
            counts[VictimState.WAITING],
        )

    def spending(self, uids: Collection[str]) -> Counter[DisruptionBudget]:
        return Counter(budget for pod in self.running(uids) for budget in self._budgets_of(pod))

    def may_go(self, uid: str) -> bool:
        if uid in self._own or uid in self._ledger.nominees:  # those of lower priority are out of the ledger already
            return False
        standing, pod = self.standing(uid), self._backlog.placed_pod(uid)
        if standing is VictimState.WAITING or self.means is Means.DISPLACE:
            return standing is VictimState.WAITING and pod.priority < self._priority
        if standing is VictimState.LEAVING:
            return True
        if pod.controller_kind == "Node" or pod.gang_name in self._own_gangs:  # kubelet would keep a static pod
            return False
        if self.means is Means.WAIT:
            return pod.controller_kind != "DaemonSet"
        if self._backlog.limiter.why_not_evict:
            return False
        mates = (mate for gang in self._gang_group(pod) for mate in gang.members if not mate.finished)
        return all(each.preemptible and each.priority < self._priority for each in (pod, *mates))

    def _left_short(self, members: Collection[str], gone: Collection[str]) -> Iterator[Pod]:
        """Those that still run, of each of their gangs that is below its minimum."""
        for gang_group in {pod.gang_name: self._gang_group(pod) for pod in self.running(members) if pod.gang}.values():
            left = [pod for gang in gang_group for pod in gang.members if self._stays(pod) and pod.ref.uid not in gone]
            if self.means is Means.EVICT and any(gang.is_broken_with(left) for gang in gang_group):
                yield from (pod for pod in left if not pod.finished)

    def _repel(self, pod: Pod, tenant: PodInfo) -> bool:
        pod_counts, spreads = (
            self._ledger.pod_counts,
            [each.selector for each in pod.constraints.spreads if each.required],
        )
        rules = [(term, tenant.kin) for term in pod.terms] + [(term, Kin.of(pod)) for term in tenant.terms]
        by_spread = any(selector and selects(selector, dict(tenant.kin.labels)) for selector in spreads)
        return by_spread or any(t.repels and not t.weight and pod_counts.includes(t.pods, kin) for t, kin in rules)

    def _stays(self, pod: Pod) -> bool:
        if pod.finished:
            return counts_toward_minimum(pod)
        uid, ledger = pod.ref.uid, self._ledger
        return uid in ledger.pods and uid not in ledger.nominees and self.standing(uid) is VictimState.RUNNING

    def _gang_group(self, pod: Pod) -> list[Gang]:
        if pod.gang and pod.gang_name not in self._gang_groups:
            gang_group = self._gangs.gang_group(pod.gang_name)
            self._gang_groups[pod.gang_name] = gang_group if isinstance(gang_group, list) else []
        return self._gang_groups.get(pod.gang_name, [])

    def _protected(self, running: list[Pod], before: Counter[DisruptionBudget] | None) -> set[str]:
        """As in kube-scheduler, the more important pods use up what a budget allows."""
        if self.means is Means.WAIT:
            return {pod.ref.uid for pod in running if pod.is_replica}
        protected, spent = set(), Counter(before)
        for pod in running:
            for budget in self._budgets_of(pod):
                spent[budget] += 1
                if spent[budget] > self._still_allowed(budget):
                    protected.add(pod.ref.uid)
        return protected

    def _budgets_of(self, pod: Pod) -> list[DisruptionBudget]:
        if (namespace := pod.ref.namespace) not in self._budgets:
            self._budgets[namespace] = [each for each in self._ledger.budgets.values() if each.namespace == namespace]
        covering = (each for each in self._budgets[namespace] if each.selector and selects(each.selector, pod.labels))
        return [each for each in covering if pod.ref.name not in each.disrupted]

    def _still_allowed(self, budget: DisruptionBudget) -> int:
        """Its controller has yet to learn of the evictions that are in flight."""
        if budget not in self._allowed:
            doomed = filter(None, map(self._ledger.bound.get, {*self._backlog.nominator.doomed, *self.condemned}))
            unseen = sum(budget in self._budgets_of(pod) for pod in doomed if not pod.terminating)
            self._allowed[budget] = budget.allowed - unseen
        return self._allowed[budget]


def _size(pod: Pod) -> tuple[int, int]:
    """Sparing the small first leaves fewer victims."""
    return pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)
