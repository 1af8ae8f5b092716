"""Which pods are in each gang, and how many it needs. A gang is named `namespace/name`."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.events.base import Event
from moorage.events.facts import OWNERS, GroupDeleted, GroupSeen, Identity, PodDeleted, PodSeen
from moorage.events.objects import ObjectDeleted, OwnerSeen
from moorage.model.config import PlannerConfig
from moorage.model.gangs import GroupApi, MatchPolicy, OwnerApi, PodGroup
from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.model.waivers import Waiver
from moorage.scheduling._gangs.members import Members
from moorage.scheduling._gangs.members import counts_toward_minimum as counts_toward_minimum
from moorage.scheduling._results import Unplaced, gang_topic
from moorage.scheduling._timers import Timers
from moorage.scheduling._waivers import unwaived
from moorage.scheduling.state import Confirmation

_FALLBACK = {GroupApi.KOORDINATOR: GroupApi.PLUGINS, GroupApi.PLUGINS: GroupApi.KOORDINATOR}
"""Koordinator reads both of these PodGroups, whichever label names one."""
_STARTED_PHASES = ("Scheduled", "Running", "Finished", "Failed", "Completed")
"""The phases that a PodGroup has only after its gang was whole."""
_TOPOLOGY = Waiver.NETWORK_TOPOLOGY
_NOBODY = Members()


class Gang(NamedTuple):
    """A gang's members and rules. `least` is its minimum, and `linked` names the gangs that must start with it."""

    name: str
    members: list[Pod]
    """The index's own list, which the next fact may change."""
    least: int
    least_per_task: dict[str, int]
    timeout_ms: int
    linked: tuple[str, ...]
    evicted_whole: bool = False
    """A preemption that takes one member must take them all."""
    match_policy: MatchPolicy = MatchPolicy.WAITING_AND_RUNNING

    def shortfall(self, pods: Iterable[Pod]) -> str:
        """What the gang needs that these pods, of any gang, do not give it. Empty if nothing."""
        return self.shortfall_of(Counter(pod.gang.task for pod in pods if pod.gang and pod.gang_name == self.name))

    def shortfall_of(self, tasks: Counter[str]) -> str:
        """What the gang needs beyond so many pods of each task. Empty if nothing."""
        if tasks.total() < self.least:
            return f"{self.least} pods"
        return next((f"{n} pods of the task {task}" for task, n in self.least_per_task.items() if tasks[task] < n), "")

    def is_broken_with(self, survivors: list[Pod]) -> bool:
        """Whether a preemption that leaves only these pods, of any gang, must take the rest of this gang too."""
        if self.evicted_whole:
            uids = {pod.ref.uid for pod in survivors}
            if any(pod.ref.uid not in uids for pod in self.members if counts_toward_minimum(pod)):
                return True
        return bool(self.shortfall(survivors))


def members_of(gang_group: Iterable[Gang]) -> list[Pod]:
    return [member for gang in gang_group for member in gang.members]


def is_satisfied(gang_group: Iterable[Gang]) -> bool:
    """Whether every gang has its minimum of bound pods."""
    return not any(gang.shortfall_of(Members.of(gang.members).bound) for gang in gang_group)


_OWNER_APIS = frozenset(OwnerApi)


@keep_old_members
class GangIndex:
    """The members and PodGroups of all gangs, kept up to date from the facts."""

    def __init__(self, config: PlannerConfig, node_exists: Callable[[str], bool] = bool) -> None:
        self._owners: dict[Identity, tuple[str, ...]] = {}
        self._config, self._node_exists = config, node_exists
        self.groups: dict[tuple[GroupApi, str], PodGroup] = {}
        self.confirmations: Timers[Confirmation] = Timers()
        """The gangs that have reached their minimum and still have provisional pods. `GangController` keeps it."""
        self.once_satisfied: set[str] = set()
        """The gangs of that match policy that have been whole, and whose pods no longer show it."""
        self._members: dict[tuple[str, bool], Members] = {}
        """By gang, and by whether they name a Kubernetes PodGroup."""
        self._key_of: dict[str, tuple[str, bool]] = {}

    def record(self, fact: Event) -> list[str]:
        """Takes in a fact, and returns the names of the gangs that it concerns."""
        match fact:
            case PodSeen(pod) if pod.gang or pod.ref.uid in self._key_of:
                return self._set_member(pod.ref.uid, pod)
            case PodDeleted(ref) if ref.uid in self._key_of:
                return self._set_member(ref.uid, None)
            case GroupSeen(group):
                is_news, self.groups[group.api, group.gang] = self.is_news(group), group
                return [group.gang] * is_news
            case GroupDeleted(api, namespace, name):
                self.groups.pop((api, f"{namespace}/{name}"), None)
                self.once_satisfied.discard(f"{namespace}/{name}")
                return [f"{namespace}/{name}"]
            case OwnerSeen(api, namespace, name, schedulers):
                self._owners[fact.identity()] = schedulers
                owned = (each for each in self.groups.values() if each.owner == f"{api}/{name}")
                return sorted(each.gang for each in owned if each.namespace == namespace)
            case ObjectDeleted():
                self._owners.pop(fact.identity(), None)
        return []

    def owners_schedulers(self, group: PodGroup) -> tuple[str, ...] | None:
        """The scheduler names that the group's job, if any, gives its pods. None if that job has yet to be seen."""
        api, _, name = group.owner.partition("/")
        return self._owners.get((OWNERS[OwnerApi(api)], f"{group.namespace}/{name}")) if api in _OWNER_APIS else ()

    def is_news(self, group: PodGroup) -> bool:
        before = self.groups.get((group.api, group.gang))
        return before is None or replace(before, version=group.version) != group

    def member(self, uid: str) -> Pod | None:
        return self._members[self._key_of[uid]].get(uid) if uid in self._key_of else None

    def group_of(self, gang: str) -> PodGroup | None:
        return self._group(gang, self.members(gang))

    def linked_with(self, gang: str) -> list[Gang]:
        """The gang group as it is stated, whatever its match policy. Empty if one of its gangs has no size."""
        gangs = self._linked_gangs(gang, self._gang)
        return gangs if isinstance(gangs, list) else []

    def has_topology(self, gang: str) -> bool:
        """Whether the gang group has network topology rules or sub-groups that are not waived."""
        group, waivers = self.group_of(gang), self._config.waivers
        is_linked = (group and group.linked) or any(self.members(gang).links)
        for name in [each.name for each in self.linked_with(gang)] if is_linked else [gang]:
            group = self.group_of(name)
            if group and group.sub_groups and Waiver.SUB_GROUPS not in waivers:
                return True
            if ((group and group.topology) or self.members(name).with_topology) and _TOPOLOGY not in waivers:
                return True
        return False

    def names(self) -> set[str]:
        return {*(gang for gang, _ in self._members), *(gang for _, gang in self.groups)}

    def members(self, gang: str) -> Members:
        """The gang's pods, until the next fact. If some name a Kubernetes PodGroup, only those."""
        return self._members.get((gang, True)) or self._members.get((gang, False), _NOBODY)

    def gang_group(self, gang: str) -> list[Gang] | Unplaced:
        """The gang and all gangs linked with it, which are placed together. Or why none of them can be placed.

        Their minima are those that hold now: see `under_match_policy`.
        """
        return self._linked_gangs(gang, self._placeable)

    def coupled_with(self, gang: str) -> list[Gang]:
        """The gangs whose bound pods stand or fall with this one's, whether or not more pods can be placed."""
        gangs = self._linked_gangs(gang, self._gang)
        return [each for each in gangs if each.least or each.evicted_whole] if isinstance(gangs, list) else []

    def under_match_policy(self, gang: Gang) -> Gang:
        """The gang with the minimum that its bound and pending pods must reach together before another is bound."""
        if gang.match_policy is MatchPolicy.ONLY_WAITING and gang.least:
            members = self.members(gang.name)
            earlier = members.bound if self.confirmations.get(gang.name) else members.confirmed
            per_task = {task: least + earlier[task] for task, least in gang.least_per_task.items()}
            return gang._replace(least=gang.least + earlier.total(), least_per_task=per_task)
        if self.is_satisfied_for_good(gang.name):
            return gang._replace(least=0, least_per_task={}, linked=())
        members = self.members(gang.name)
        if members.confirmed and self.has_topology(gang.name) and any(map(self._survives, members)):
            return gang._replace(least=0, least_per_task={})  # beside survivors, each member is replaced on its own
        return gang

    def is_satisfied_for_good(self, gang: str) -> bool:
        """Whether the gang has the match policy once-satisfied, and has been whole."""
        members = self.members(gang)
        group = self._group(gang, members)
        if _match_policy(group, members) is not MatchPolicy.ONCE_SATISFIED:
            return False
        return bool(members.started or gang in self.once_satisfied or (group and group.status.phase in _STARTED_PHASES))

    def lacks_members(self, pod: Pod) -> list[Gang]:
        """The pod's gang group, if that is below its minimum. Empty if the pod is placed alone."""
        gangs = self.gang_group(pod.gang_name) if pod.gang and not self.mismatch(pod) else []
        return gangs if isinstance(gangs, list) and not is_satisfied(gangs) else []

    def mismatch(self, pod: Pod) -> Unplaced | None:
        """Why a pod cannot be in the Kubernetes PodGroup of its gang's name. Its siblings go on without it."""
        name, group = pod.gang_name, self.groups.get((GroupApi.KUBERNETES, pod.gang_name))
        if not _is_native(pod):
            problem = "is Kubernetes' own, so only spec.schedulingGroup can name it"
            problem = problem if (name, True) in self._members else ""
        elif group and group.priority not in (None, pod.priority):
            problem = f"has the priority {group.priority}, and the pod {pod.priority}. Give them one priorityClassName"
        elif group and group.preempts is False and pod.constraints.preempts:
            problem = "has the preemptionPolicy Never, and the pod has not. Give them one priorityClassName"
        else:
            problem = ""
        message = f"The PodGroup {name} {problem}."
        return Unplaced.because(PendingReason.INVALID, message, gang_topic(name)) if problem else None

    def _survives(self, pod: Pod) -> bool:
        is_confirmed = pod.gang is not None and not pod.gang.provisional
        return is_confirmed and not (pod.finished or pod.terminating) and bool(pod.node) and self._node_exists(pod.node)

    def _linked_gangs(self, gang: str, find: Callable[[str], Gang | Unplaced]) -> list[Gang] | Unplaced:
        gangs: dict[str, Gang] = {}
        unread = [gang]
        while unread:
            if (name := unread.pop()) not in gangs:
                if isinstance(found := find(name), Unplaced):
                    return found._replace(awaits=tuple(map(gang_topic, [*gangs, name])))
                gangs[name] = found
                unread += found.linked
        return list(gangs.values())

    def _placeable(self, name: str) -> Gang | Unplaced:
        """The gang, unless its PodGroup has a rule that keeps its pending pods waiting."""
        if isinstance(gang := self._gang(name), Unplaced):
            return gang
        group = self._group(name, members := self.members(name))
        refusal = unwaived(group.reliances, self._config, f"the PodGroup {name}") if group else None
        pending = (pod for pod in members.unbound.values() if pod.scheduler in self._config.scheduler_names)
        return refusal if refusal and any(pending) else self.under_match_policy(gang)

    def _gang(self, name: str) -> Gang | Unplaced:
        members = self.members(name)
        group = self._group(name, members)
        timeout_ms, policy = max(members.timeouts_ms, default=0), _match_policy(group, members)
        linked = {other for each in members.links for other in each}
        if group is None:
            if least := max(members.minima, default=0):
                return Gang(name, members, least, {}, timeout_ms, tuple(sorted(linked)), match_policy=policy)
            where = f"PodGroup of {_api(members)}" if members else "PodGroup or pod"
            return Unplaced.because(PendingReason.GANG, f"No {where} gives the size of the gang {name}", passing=True)
        if group.problem:
            return Unplaced.because(PendingReason.INVALID, f"The PodGroup {name} cannot be read: {group.problem}")
        # As in Volcano, minima per task count only if their sum does not exceed the minimum of the group.
        per_task = group.min_per_task if sum(group.min_per_task.values()) <= group.min_members else {}
        timeout_ms, links = group.timeout_ms or timeout_ms, tuple(sorted(linked.union(group.linked)))
        return Gang(name, members, group.min_members, per_task, timeout_ms, links, group.evicted_whole, policy)

    def _group(self, name: str, members: list[Pod]) -> PodGroup | None:
        """The PodGroup of the API that the first member names."""
        api = _api(members)
        apis = [api, _FALLBACK.get(api, api)] if api else list(GroupApi)
        return next(filter(None, (self.groups.get((each, name)) for each in apis)), None)

    def _set_member(self, uid: str, pod: Pod | None) -> list[str]:
        old, concerned = None, []
        if before := self._key_of.pop(uid, None):
            concerned.append(before[0])
            was_satisfied = self.is_satisfied_for_good(before[0])
            old = self._members[before].discard(uid)
        if pod and pod.gang:
            concerned.append(pod.gang_name)
            key = self._key_of[uid] = pod.gang_name, _is_native(pod)
            if key not in self._members:
                self._members[key] = Members()
            self._members[key].put(pod)
        if before:
            if not self._members[before]:
                del self._members[before]
            self._remember(before[0], was_satisfied=was_satisfied)
        return [] if old and pod and pod.has_same_needs_but_labels(old) else concerned

    def _remember(self, gang: str, *, was_satisfied: bool) -> None:
        """Keeps a gang's past when its last started pod goes. As in Koordinator, it lasts while the gang exists."""
        members = self.members(gang)
        if not (members or self._group(gang, members)):
            self.once_satisfied.discard(gang)
        elif was_satisfied and not members.started:
            self.once_satisfied.add(gang)


def _api(members: list[Pod]) -> GroupApi | None:
    return members[0].gang.api if members and members[0].gang else None


def _match_policy(group: PodGroup | None, members: Members) -> MatchPolicy:
    """What the PodGroup says, or else the pods. Only Koordinator's gangs are once-satisfied by default."""
    if said := (group and group.match_policy) or min(members.match_policies, default=None):
        return said
    is_koordinators = (_api(members) or (group and group.api)) is GroupApi.KOORDINATOR
    return MatchPolicy.ONCE_SATISFIED if is_koordinators else MatchPolicy.WAITING_AND_RUNNING


def _is_native(pod: Pod) -> bool:
    return pod.gang is not None and pod.gang.api is GroupApi.KUBERNETES
