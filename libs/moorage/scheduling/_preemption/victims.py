"""What a search knows about the pods that could be victims: their state, their gangs and their disruption budgets."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import IntEnum
from functools import cached_property

from moorage.model.neighbours import DisruptionBudget
from moorage.model.pods import Pod
from moorage.model.quantities import CPU, MEMORY
from moorage.scheduling._binding.prebind import PreBind
from moorage.scheduling._gangs.index import Gang, counts_toward_minimum
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._handle import Handle
from moorage.scheduling._queueing.nominator import Nomination

VictimUnit = set[str]
"""The uids of victims that are reprieved together: one pod, or the pods of a gang group."""

Spending = Counter[DisruptionBudget]
"""How many disruptions some victims take from each budget."""

LOWEST = -(2**32)
"""Below every priority."""
OVERDUE_MS = 60_000
"""How long past its grace period a pod may stay, or its claims past its end, before its room is not counted on."""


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
        self._progress, self._due_ms = handle.progress, earlier.due_ms if earlier else {}
        self.departed = {uid for uid in awaited if uid in self._ledger.claims.reserved and uid not in infos}
        """The pods that have gone, but whose claims have yet to be released."""
        self.departed.update(handle.progress.departed)
        staying = (uid for uid in awaited if uid in infos and not infos[uid].kin.nominated)
        self.condemned: set[str] = set()
        """The earlier victims that are still there, and that the job has evicted or would have the right to."""
        if earlier and earlier.evicts:
            evicted = set(earlier.evicted)
            self.condemned = {uid for uid in staying if uid in evicted or outranks(self.pod(uid))}
        self._gang_groups: dict[str, list[Gang]] = {}
        self._topology = handle.topology
        self._pod_sets: dict[str, PodSet | None] = {}
        self._is_ruled: dict[str, bool] = {}
        self._sub_groups: dict[str, PodSet] = {}
        self._highest: dict[str, int] = {}
        self._budgets: dict[str, list[DisruptionBudget]] = {}
        self._allowed: dict[DisruptionBudget, int] = {}

    def state(self, uid: str) -> VictimState:
        plan = self._prebind.plan_of(uid)
        if self._nominator.of(uid) or (plan and not plan.reservations):
            return VictimState.WAITING
        is_leaving = uid in self.condemned or uid in self._nominator.doomed or uid in self.departed
        return VictimState.LEAVING if is_leaving or self.pod(uid).terminating else VictimState.RUNNING

    def not_running(self) -> set[str]:
        """The uids of the pods that are being evicted or wait for their volumes. Terminating ones may be missing."""
        return {*self._nominator.doomed, *self.condemned, *self._prebind.planned}

    def is_overdue(self, uid: str) -> bool:
        """Whether a pod that is leaving should long have given its room back, as when a finalizer holds it.

        The job's own victims are also timed by the planner's clock, in case the API server's is behind the log's.
        """
        now_ms = self._progress.now_ms
        if uid in self.departed:
            return now_ms >= self._progress.departed.get(uid, now_ms) + OVERDUE_MS
        deleted_ms = self.pod(uid).deleted_ms
        return 0 < deleted_ms <= self._progress.stamp_ms - OVERDUE_MS and now_ms >= self._due_ms.get(uid, 0)

    @cached_property
    def releasing(self) -> dict[str, list[str]]:
        """By node, the departed pods whose devices there will soon be free. "" stands for devices that nodes share."""
        claims, found = self._ledger.claims, dict[str, list[str]]()
        for uid in sorted(uid for uid in self.departed if not self.is_overdue(uid)):
            given = filter(None, (claims.stored[key].allocation for key in claims.reserved.get(uid, ())))
            units = filter(None, (claims.inventory.unit(result) for each in given for result in each.results))
            for node in {unit.reach.node for unit in units}:
                found.setdefault(node, []).append(uid)
        return found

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

    def sub_group(self, pod: Pod) -> PodSet | None:
        """The outermost sub-group that the pod is in, if any."""
        if (group := self._group_of(pod)) and group not in self._pod_sets:
            root = self._topology.pod_set(pod)
            self._pod_sets[group] = root if isinstance(root, PodSet) else None
            for each in reversed(list(root.walk())) if isinstance(root, PodSet) else ():
                self._sub_groups |= {member.ref.uid: each for member in each.members if each.size}
        return self._sub_groups.get(pod.ref.uid)

    def stranded_members(self, members: Collection[str], gone: Collection[str]) -> Iterator[Pod]:
        """The running pods of each sub-group and gang group that one of `members` is in, and that `gone` breaks."""
        running = self.running(members)
        yield from (rest := self._rest_of_sub_groups(running, gone))
        gone = {*gone, *(pod.ref.uid for pod in rest)} if rest else gone
        for gangs in {pod.gang_name: self.gang_group(pod) for pod in running if pod.gang}.values():
            if self.is_broken(gangs, gone):
                yield from (pod for pod in self._left(gangs, gone) if not pod.finished)

    def is_broken(self, gangs: list[Gang], gone: Collection[str]) -> bool:
        left = self._left(gangs, gone)
        return any(gang.is_broken_with(left) for gang in gangs) or self._lacks_sub_groups(left)

    def highest_in_gang(self, pod: Pod) -> int:
        """The highest priority among the pod and the unfinished members of its gang group."""
        if pod.gang_name not in self._highest:
            members = (each for gang in self.gang_group(pod) for each in gang.members if each.node)
            self._highest[pod.gang_name] = max((each.priority for each in members if not each.finished), default=LOWEST)
        return max(self._highest[pod.gang_name], pod.priority)

    def minimum_among(self, pods: list[Pod]) -> set[str]:
        """The uids of those running pods that their gangs need if the others go. The earlier ones are preferred."""
        needed, uids = set(), {pod.ref.uid for pod in pods}
        for name, pod in {pod.gang_name: pod for pod in pods if pod.gang}.items():
            for gang in (each for each in self.gang_group(pod) if each.name == name):
                own = [each for each in pods if each.gang_name == name]
                left = (each for each in gang.members if each.ref.uid not in uids and self._stays(each))
                tasks = Counter(map(_task, left))
                for each in own:
                    if gang.evicted_whole or tasks[_task(each)] < gang.least_per_task.get(_task(each), 0):
                        needed.add(each.ref.uid)
                        tasks[_task(each)] += 1
                others = [each.ref.uid for each in own if each.ref.uid not in needed]
                needed.update(others[: max(gang.least - tasks.total(), 0)])
        return needed

    def gang_units(self, uids: Collection[str]) -> list[VictimUnit]:
        """The running pods among these, by gang group and then by sub-group, where there are several."""
        units: dict[str, VictimUnit] = {}
        for pod in self.running(uids):
            if gangs := self.gang_group(pod):
                units.setdefault(min(gang.name for gang in gangs), set()).add(pod.ref.uid)
        sub_groups: dict[PodSet, VictimUnit] = {}
        for pod in self.running(uids):
            if sub_group := self.sub_group(pod):
                sub_groups.setdefault(sub_group, set()).add(pod.ref.uid)
        return [unit for unit in (*units.values(), *sub_groups.values()) if len(unit) > 1]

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

    def _group_of(self, pod: Pod) -> str:
        """The name of the pod's gang, or else its controller, if topology rules bind those pods together."""
        if not (group := pod.gang_name or (pod.topology and f"{pod.controller} {pod.topology}")):
            return ""
        if group not in self._is_ruled:
            self._is_ruled[group] = self._topology.applies_to(pod)
        return group * self._is_ruled[group]

    def _rest_of_sub_groups(self, pods: list[Pod], gone: Collection[str]) -> list[Pod]:
        """A sub-group goes whole: the members that would stay of each that loses one."""
        rest = []
        for sub_group in dict.fromkeys(filter(None, map(self.sub_group, pods))):
            bound = [each for each in sub_group.members if each.node]
            left = [each for each in bound if each.ref.uid not in gone and self._stays(each)]
            rest += left * (len(left) < len(bound))
        return rest

    def _lacks_sub_groups(self, left: list[Pod]) -> bool:
        """Whether these pods of one gang group are in fewer sub-groups than a policy needs."""
        if not (left and (group := self._group_of(left[0]))):
            return False
        staying, root = set(map(self.sub_group, left)), self._pod_sets[group]
        return any(
            sum(child.policy == policy and child in staying for child in each.children) < least
            for each in (root.walk() if root else ())
            for policy, least in each.least_sub_groups.items()
        )

    def _left(self, gangs: list[Gang], gone: Collection[str]) -> list[Pod]:
        return [pod for gang in gangs for pod in gang.members if pod.ref.uid not in gone and self._stays(pod)]

    def _stays(self, pod: Pod) -> bool:
        if pod.finished:
            return counts_toward_minimum(pod)
        uid, ledger = pod.ref.uid, self._ledger
        return uid in ledger.pods and uid not in ledger.nominees and self.state(uid) is VictimState.RUNNING

    def _budgets_of(self, pod: Pod) -> list[DisruptionBudget]:
        if (namespace := pod.ref.namespace) not in self._budgets:
            self._budgets[namespace] = [each for each in self._ledger.budgets.values() if each.namespace == namespace]
        covering = (each for each in self._budgets[namespace] if each.covers(pod.labels))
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


def _task(pod: Pod) -> str:
    return pod.gang.task if pod.gang else ""
