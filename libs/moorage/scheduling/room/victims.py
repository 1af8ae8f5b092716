"""Which pods may be counted as gone for another's sake, which are spared first, and what a choice of them costs."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, IntEnum
from typing import NamedTuple

from moorage.model.neighbours import Budget
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.model.selectors import selects
from moorage.scheduling.backlog import Backlog
from moorage.scheduling.gangs.roster import Gang, Roster, stands
from moorage.scheduling.nodes import Kin, NodeState, Tenant
from moorage.scheduling.prebind import PreBind
from moorage.scheduling.room.nominations import Nomination

LOWEST = -(2**32)
"""Below every priority."""


class Means(Enum):
    EVICT = "evict pods of lower priority"
    DISPLACE = "only take the room that is kept for pods of lower priority"
    WAIT = "wait for any pods to end"


class Standing(IntEnum):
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
    def __init__(self, backlog: Backlog, roster: Roster, prebind: PreBind, case: Case) -> None:
        self.means, pods, earlier = case
        self._backlog, self._ledger, self._roster, self._prebind = backlog, backlog.ledger, roster, prebind
        self._priority = min(pod.priority for pod in pods)
        self._own = {pod.ref.uid for pod in pods}
        self._own_gangs = {pod.gang_name for pod in pods if pod.gang}
        awaited, tenants = earlier.awaited if earlier else (), self._ledger.tenants
        self.departed = [uid for uid in awaited if uid in self._ledger.claims.reserved and uid not in tenants]
        """They have gone, and their claims have yet to be released."""
        lower = (uid for uid in awaited if uid in tenants and tenants[uid].priority < self._priority)
        self.condemned = (
            {uid for uid in lower if not tenants[uid].kin.nominated} if earlier and earlier.evicts else set()
        )
        self._parties: dict[str, list[Gang]] = {}
        self._budgets: dict[str, list[Budget]] = {}
        self._allowed: dict[Budget, int] = {}

    def standing(self, uid: str) -> Standing:
        nominations, plan = self._backlog.nominations, self._prebind.plan_of(uid)
        if nominations.of(uid) or (plan and not plan.reservations):
            return Standing.WAITING
        is_leaving = uid in self.condemned or uid in nominations.doomed or uid in self.departed
        return Standing.LEAVING if is_leaving or self._backlog.placed_pod(uid).terminating else Standing.RUNNING

    def running(self, uids: Iterable[str]) -> list[Pod]:
        """Most important first."""
        pods = (self._backlog.placed_pod(uid) for uid in uids if self.standing(uid) is Standing.RUNNING)
        return sorted(pods, key=lambda pod: (-pod.priority, not pod.gang, *_size(pod), pod.created, pod.ref.uid))

    def on(self, node: NodeState, pod: Pod) -> list[str]:
        """A replica that a rule between pods keeps the pod away from is not waited for: the two were set up so."""
        uids = [uid for uid in node.tenants if self.may_go(uid)]
        if self.means is Means.WAIT:
            uids = [
                u for u in uids if not (self._backlog.placed_pod(u).is_replica and self._repel(pod, node.tenants[u]))
            ]
        return uids + self.departed

    def attracts(self, pod: Pod, uid: str) -> bool:
        tenant, census = self._ledger.tenants.get(uid), self._ledger.census
        wanted = (term for term in pod.terms if not (term.weight or term.repels))
        return tenant is not None and any(census.includes(term.pods, tenant.kin) for term in wanted)

    def spared_first(self, uids: Collection[str], spent: Counter[Budget] | None = None) -> list[str]:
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
            if party := self._party(pod):
                gangs.setdefault(min(gang.name for gang in party), set()).add(pod.ref.uid)
        return [*(each for each in gangs.values() if len(each) > 1), *({uid} for uid in self.spared_first(uids))]

    def cost(self, uids: Collection[str], spent: Counter[Budget] | None = None) -> Cost:
        """`spent` is what other victims have used of the budgets."""
        running, counts = self.running(uids), Counter(map(self.standing, uids))
        priorities = [pod.priority for pod in running] if self.means is Means.EVICT else []
        return Cost(
            len(self._protected(running, spent)),
            max(priorities, default=LOWEST),
            len(running),
            sum(priorities),
            counts[Standing.LEAVING],
            counts[Standing.WAITING],
        )

    def spending(self, uids: Collection[str]) -> Counter[Budget]:
        return Counter(budget for pod in self.running(uids) for budget in self._budgets_of(pod))

    def may_go(self, uid: str) -> bool:
        if uid in self._own or uid in self._ledger.nominees:  # those of lower priority are out of the ledger already
            return False
        standing, pod = self.standing(uid), self._backlog.placed_pod(uid)
        if standing is Standing.WAITING or self.means is Means.DISPLACE:
            return standing is Standing.WAITING and pod.priority < self._priority
        if standing is Standing.LEAVING:
            return True
        if pod.controller_kind == "Node" or pod.gang_name in self._own_gangs:  # kubelet would keep a static pod
            return False
        if self.means is Means.WAIT:
            return pod.controller_kind != "DaemonSet"
        if self._backlog.brakes.why_not_evict:
            return False
        mates = (mate for gang in self._party(pod) for mate in gang.members if not mate.finished)
        return all(each.preemptible and each.priority < self._priority for each in (pod, *mates))

    def _left_short(self, members: Collection[str], gone: Collection[str]) -> Iterator[Pod]:
        """Those that still run, of each of their gangs that is below its minimum."""
        for party in {pod.gang_name: self._party(pod) for pod in self.running(members) if pod.gang}.values():
            left = [pod for gang in party for pod in gang.members if self._stays(pod) and pod.ref.uid not in gone]
            if self.means is Means.EVICT and any(gang.is_broken_with(left) for gang in party):
                yield from (pod for pod in left if not pod.finished)

    def _repel(self, pod: Pod, tenant: Tenant) -> bool:
        census, spreads = self._ledger.census, [each.selector for each in pod.constraints.spreads if each.required]
        rules = [(term, tenant.kin) for term in pod.terms] + [(term, Kin.of(pod)) for term in tenant.terms]
        by_spread = any(selector and selects(selector, dict(tenant.kin.labels)) for selector in spreads)
        return by_spread or any(t.repels and not t.weight and census.includes(t.pods, kin) for t, kin in rules)

    def _stays(self, pod: Pod) -> bool:
        if pod.finished:
            return stands(pod)
        uid, ledger = pod.ref.uid, self._ledger
        return uid in ledger.tenants and uid not in ledger.nominees and self.standing(uid) is Standing.RUNNING

    def _party(self, pod: Pod) -> list[Gang]:
        if pod.gang and pod.gang_name not in self._parties:
            party = self._roster.party(pod.gang_name)
            self._parties[pod.gang_name] = party if isinstance(party, list) else []
        return self._parties.get(pod.gang_name, [])

    def _protected(self, running: list[Pod], before: Counter[Budget] | None) -> set[str]:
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

    def _budgets_of(self, pod: Pod) -> list[Budget]:
        if (namespace := pod.ref.namespace) not in self._budgets:
            self._budgets[namespace] = [each for each in self._ledger.budgets.values() if each.namespace == namespace]
        covering = (each for each in self._budgets[namespace] if each.selector and selects(each.selector, pod.labels))
        return [each for each in covering if pod.ref.name not in each.disrupted]

    def _still_allowed(self, budget: Budget) -> int:
        """Its controller has yet to learn of the evictions that are in flight."""
        if budget not in self._allowed:
            doomed = filter(None, map(self._ledger.bound.get, {*self._backlog.nominations.doomed, *self.condemned}))
            unseen = sum(budget in self._budgets_of(pod) for pod in doomed if not pod.terminating)
            self._allowed[budget] = budget.allowed - unseen
        return self._allowed[budget]


def _size(pod: Pod) -> tuple[int, int]:
    """Sparing the small first leaves fewer victims."""
    return pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)
