"""What a search knows about the pods that could be victims: their state, their gangs and their disruption budgets."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import IntEnum

from moorage.model.neighbours import DisruptionBudget
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.model.selectors import selects
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._gangs.index import Gang, counts_toward_minimum
from moorage.scheduling._handle import Handle
from moorage.scheduling._queueing.nominator import Nomination

VictimUnit = set[str]
"""The uids of victims that are reprieved together: one pod, or the pods of a gang group."""

Spending = Counter[DisruptionBudget]
"""How many disruptions some victims take from each budget."""


class VictimState(IntEnum):
    """In the order in which victims are reprieved."""

    RUNNING = 0
    LEAVING = 1
    """It is terminating or being evicted already, so taking its room harms nobody."""
    WAITING = 2
    """Room is held for it, and can be taken back: it is nominated, or waits for its volumes."""


class Victims:
    """It lasts for one search. Pods are named by uid."""

    def __init__(
        self, handle: Handle, prebind: PreBind, earlier: Nomination | None, outranks: Callable[[Pod], bool]
    ) -> None:
        """`earlier` is the job's last nomination, under whichever policy."""
        self.pod = handle.assumed.pod
        self._ledger, self._nominator, self._gangs, self._prebind = (
            handle.ledger,
            handle.nominator,
            handle.gangs,
            prebind,
        )
        awaited, infos = earlier.awaited if earlier else (), self._ledger.pods
        self.departed = [uid for uid in awaited if uid in self._ledger.claims.reserved and uid not in infos]
        """The earlier victims that have gone, but whose claims have yet to be released."""
        staying = (uid for uid in awaited if uid in infos and not infos[uid].kin.nominated)
        self.condemned: set[str] = set()
        """The earlier victims that are still there, and that the job has evicted or would have the right to."""
        if earlier and earlier.evicts:
            evicted = set(earlier.evicted)
            self.condemned = {uid for uid in staying if uid in evicted or outranks(self.pod(uid))}
        self._gang_groups: dict[str, list[Gang]] = {}
        self._budgets: dict[str, list[DisruptionBudget]] = {}
        self._allowed: dict[DisruptionBudget, int] = {}

    def state(self, uid: str) -> VictimState:
        plan = self._prebind.plan_of(uid)
        if self._nominator.of(uid) or (plan and not plan.reservations):
            return VictimState.WAITING
        is_leaving = uid in self.condemned or uid in self._nominator.doomed or uid in self.departed
        return VictimState.LEAVING if is_leaving or self.pod(uid).terminating else VictimState.RUNNING

    def running(self, uids: Iterable[str]) -> list[Pod]:
        """Those of the pods that are running, most important first. Of equals the small go first, for fewer victims."""
        pods = (self.pod(uid) for uid in uids if self.state(uid) is VictimState.RUNNING)
        return sorted(pods, key=lambda pod: (-pod.priority, not pod.gang, *_size(pod), pod.created, pod.ref.uid))

    def attracts(self, pod: Pod, uid: str) -> bool:
        """Whether a required affinity of the pod selects this victim, so that its eviction may not help."""
        other, includes = self._ledger.pods.get(uid), self._ledger.pod_counts.includes
        required = (term for term in pod.terms if not (term.weight or term.repels))
        return other is not None and any(includes(term.pods, other.kin) for term in required)

    # Gangs

    def gang_group(self, pod: Pod) -> list[Gang]:
        """The gangs that stand or fall with the pod. Empty if it is in none."""
        if pod.gang and pod.gang_name not in self._gang_groups:
            self._gang_groups[pod.gang_name] = self._gangs.coupled_with(pod.gang_name)
        return self._gang_groups.get(pod.gang_name, [])

    def stranded_members(self, members: Collection[str], gone: Collection[str]) -> Iterator[Pod]:
        """The running pods of each gang group that one of `members` is in, and that is broken without `gone`."""
        for gangs in {pod.gang_name: self.gang_group(pod) for pod in self.running(members) if pod.gang}.values():
            left = [pod for gang in gangs for pod in gang.members if self._stays(pod) and pod.ref.uid not in gone]
            if any(gang.is_broken_with(left) for gang in gangs):
                yield from (pod for pod in left if not pod.finished)

    def gang_units(self, uids: Collection[str]) -> list[VictimUnit]:
        """The running pods among these, by gang group, where there are several."""
        units: dict[str, VictimUnit] = {}
        for pod in self.running(uids):
            if gangs := self.gang_group(pod):
                units.setdefault(min(gang.name for gang in gangs), set()).add(pod.ref.uid)
        return [unit for unit in units.values() if len(unit) > 1]

    # Disruption budgets

    def spending(self, uids: Collection[str]) -> Spending:
        return Counter(budget for pod in self.running(uids) for budget in self._budgets_of(pod))

    def violating(self, running: list[Pod], spent: Spending | None) -> set[str]:
        """Those whose eviction would break a budget. As in kube-scheduler, the first pods use up what it allows."""
        violating, spent = set(), Counter(spent)
        for pod in running:
            for budget in self._budgets_of(pod):
                spent[budget] += 1
                if spent[budget] > self._still_allowed(budget):
                    violating.add(pod.ref.uid)
        return violating

    def _stays(self, pod: Pod) -> bool:
        if pod.finished:
            return counts_toward_minimum(pod)
        uid, ledger = pod.ref.uid, self._ledger
        return uid in ledger.pods and uid not in ledger.nominees and self.state(uid) is VictimState.RUNNING

    def _budgets_of(self, pod: Pod) -> list[DisruptionBudget]:
        if (namespace := pod.ref.namespace) not in self._budgets:
            self._budgets[namespace] = [each for each in self._ledger.budgets.values() if each.namespace == namespace]
        covering = (each for each in self._budgets[namespace] if each.selector and selects(each.selector, pod.labels))
        return [each for each in covering if pod.ref.name not in each.disrupted]

    def _still_allowed(self, budget: DisruptionBudget) -> int:
        """What the budget allows, less the evictions in flight, of which its controller has yet to learn."""
        if budget not in self._allowed:
            doomed = filter(None, map(self._ledger.bound.get, {*self._nominator.doomed, *self.condemned}))
            unseen = sum(budget in self._budgets_of(pod) for pod in doomed if not pod.terminating)
            self._allowed[budget] = budget.allowed - unseen
        return self._allowed[budget]


def _size(pod: Pod) -> tuple[int, int]:
    return pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)
