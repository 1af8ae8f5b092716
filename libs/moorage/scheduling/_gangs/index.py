"""Which pods are in each gang, and how many it needs. A gang is named `namespace/name`."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from moorage._compat import keep_old_members
from moorage.events.base import Event
from moorage.events.facts import GroupDeleted, GroupSeen, PodDeleted, PodSeen
from moorage.model.config import PlannerConfig
from moorage.model.gangs import GroupApi, Membership, PodGroup
from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.scheduling._results import Unplaced, gang_topic
from moorage.scheduling._waivers import unwaived

_FALLBACK = {GroupApi.KOORDINATOR: GroupApi.PLUGINS, GroupApi.PLUGINS: GroupApi.KOORDINATOR}
"""Koordinator reads both of these PodGroups, whichever label names one."""


def counts_toward_minimum(pod: Pod) -> bool:
    """Whether the pod counts toward its gang's minimum: it is bound, not terminating, and has not failed."""
    return bool(pod.node) and not pod.terminating and pod.gang is not None and pod.gang.phase != "Failed"


class Gang(NamedTuple):
    """A gang's members and rules. `least` is its minimum, and `linked` names the gangs that must start with it."""

    name: str
    members: list[Pod]
    least: int
    least_per_task: dict[str, int]
    timeout_ms: int
    linked: tuple[str, ...]
    evicted_whole: bool = False
    """A preemption that takes one member must take them all."""

    def shortfall(self, pods: Iterable[Pod]) -> str:
        """What the gang needs that these pods, of any gang, do not give it. Empty if nothing."""
        tasks = Counter(pod.gang.task for pod in pods if pod.gang and pod.gang_name == self.name)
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
    return not any(gang.shortfall(filter(counts_toward_minimum, gang.members)) for gang in gang_group)


@keep_old_members
class GangIndex:
    """The members and PodGroups of all gangs, kept up to date from the facts."""

    def __init__(self, config: PlannerConfig) -> None:
        self._config = config
        self.groups: dict[tuple[GroupApi, str], PodGroup] = {}
        self._members: dict[str, dict[str, Pod]] = {}
        self._gang_of: dict[str, str] = {}
        self._native: Counter[str] = Counter()
        """By gang, how many members name a Kubernetes PodGroup."""

    def record(self, fact: Event) -> list[str]:
        """Takes in a fact, and returns the names of the gangs that it concerns."""
        match fact:
            case PodSeen(pod) if pod.gang or pod.ref.uid in self._gang_of:
                return self._set_member(pod.ref.uid, pod)
            case PodDeleted(ref) if ref.uid in self._gang_of:
                return self._set_member(ref.uid, None)
            case GroupSeen(group):
                self.groups[group.api, group.gang] = group
                return [group.gang]
            case GroupDeleted(api, namespace, name):
                self.groups.pop((api, f"{namespace}/{name}"), None)
                return [f"{namespace}/{name}"]
        return []

    def names(self) -> set[str]:
        return {*self._members, *(gang for _, gang in self.groups)}

    def members(self, gang: str) -> list[Pod]:
        """The gang's pods, in the order of their uids. If some name a Kubernetes PodGroup, only those."""
        pods = [pod for _, pod in sorted(self._members.get(gang, {}).items())]
        return list(filter(_is_native, pods)) if self._native[gang] else pods

    def gang_group(self, gang: str) -> list[Gang] | Unplaced:
        """The gang and all gangs linked with it, which are placed together. Or why none of them can be placed."""
        return self._linked_gangs(gang, self._placeable)

    def coupled_with(self, gang: str) -> list[Gang]:
        """The gangs whose bound pods stand or fall with this one's, whether or not more pods can be placed."""
        gangs = self._linked_gangs(gang, self._gang)
        return [each for each in gangs if each.least or each.evicted_whole] if isinstance(gangs, list) else []

    def lacks_members(self, pod: Pod) -> list[Gang]:
        """The pod's gang group, if that is below its minimum. Empty if the pod is placed alone."""
        gangs = self.gang_group(pod.gang_name) if pod.gang and not self.mismatch(pod) else []
        return gangs if isinstance(gangs, list) and not is_satisfied(gangs) else []

    def mismatch(self, pod: Pod) -> Unplaced | None:
        """Why a pod cannot be in the Kubernetes PodGroup of its gang's name. Its siblings go on without it."""
        name, group = pod.gang_name, self.groups.get((GroupApi.KUBERNETES, pod.gang_name))
        if not _is_native(pod):
            problem = "is Kubernetes' own, so only spec.schedulingGroup can name it" if self._native[name] else ""
        elif group and group.priority not in (None, pod.priority):
            problem = f"has the priority {group.priority}, and the pod {pod.priority}. Give them one priorityClassName"
        elif group and group.preempts is False and pod.constraints.preempts:
            problem = "has the preemptionPolicy Never, and the pod has not. Give them one priorityClassName"
        else:
            problem = ""
        message = f"The PodGroup {name} {problem}."
        return Unplaced.because(PendingReason.INVALID, message, gang_topic(name)) if problem else None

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
        if isinstance(gang := self._gang(name), Unplaced) or not (group := self._group(name, gang.members)):
            return gang
        refusal = unwaived(group.reliances, self._config, f"the PodGroup {name}")
        pending = (pod for pod in gang.members if not pod.node and pod.scheduler in self._config.scheduler_names)
        return refusal if refusal and any(pending) else gang

    def _gang(self, name: str) -> Gang | Unplaced:
        members = self.members(name)
        said: list[Membership] = [pod.gang for pod in members if pod.gang]
        timeout_ms = max((each.timeout_ms for each in said), default=0)
        linked = {other for each in said for other in each.linked}
        if (group := self._group(name, members)) is None:
            if least := max((each.min_members for each in said), default=0):
                return Gang(name, members, least, {}, timeout_ms, tuple(sorted(linked)))
            where = f"PodGroup of {said[0].api}" if said else "PodGroup or pod"
            return Unplaced.because(PendingReason.GANG, f"No {where} gives the size of the gang {name}", passing=True)
        if group.problem:
            return Unplaced.because(PendingReason.INVALID, f"The PodGroup {name} cannot be read: {group.problem}")
        # As in Volcano, minima per task count only if their sum does not exceed the minimum of the group.
        per_task = group.min_per_task if sum(group.min_per_task.values()) <= group.min_members else {}
        linked.update(group.linked)
        timeout_ms = group.timeout_ms or timeout_ms
        return Gang(name, members, group.min_members, per_task, timeout_ms, tuple(sorted(linked)), group.evicted_whole)

    def _group(self, name: str, members: list[Pod]) -> PodGroup | None:
        """The PodGroup of the API that the first member names."""
        api = members[0].gang.api if members and members[0].gang else None
        apis = [api, _FALLBACK.get(api, api)] if api else list(GroupApi)
        return next(filter(None, (self.groups.get((each, name)) for each in apis)), None)

    def _set_member(self, uid: str, pod: Pod | None) -> list[str]:
        concerned = []
        if before := self._gang_of.pop(uid, None):
            concerned.append(before)
            old = self._members[before].pop(uid)
            self._native[before] -= _is_native(old)
            if not self._members[before]:
                del self._members[before]
                self._native.pop(before, None)
        if pod and pod.gang:
            concerned.append(pod.gang_name)
            self._gang_of[uid] = pod.gang_name
            self._members.setdefault(pod.gang_name, {})[uid] = pod
            self._native[pod.gang_name] += _is_native(pod)
        return [] if before and pod and pod.is_much_as(old) else concerned


def _is_native(pod: Pod) -> bool:
    return pod.gang is not None and pod.gang.api is GroupApi.KUBERNETES
