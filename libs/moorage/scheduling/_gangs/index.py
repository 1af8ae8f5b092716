"""Who is in each gang, and how many it needs. A gang is named `namespace/name`."""

from collections import Counter
from collections.abc import Iterable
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
    """It counts towards its gang's minimum: it is bound, and has not failed."""
    return bool(pod.node) and not pod.terminating and pod.gang is not None and pod.gang.phase != "Failed"


class Gang(NamedTuple):
    name: str
    members: list[Pod]
    least: int
    least_per_task: dict[str, int]
    timeout_ms: int
    linked: tuple[str, ...]
    evicted_whole: bool = False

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


@keep_old_members
class GangIndex:
    def __init__(self, config: PlannerConfig) -> None:
        self._config = config
        self.groups: dict[tuple[GroupApi, str], PodGroup] = {}
        self._members: dict[str, dict[str, Pod]] = {}
        self._gang_of: dict[str, str] = {}

    def record(self, fact: Event) -> list[str]:
        """Returns the gangs that it concerns."""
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
        return [pod for _, pod in sorted(self._members.get(gang, {}).items())]

    def gang_group(self, gang: str) -> list[Gang] | Unplaced:
        """The gang and all that it is linked with. They are placed together."""
        gang_group: dict[str, Gang] = {}
        unread = [gang]
        while unread:
            if (name := unread.pop()) not in gang_group:
                if isinstance(found := self._gang(name), Unplaced):
                    return found._replace(awaits=tuple(map(gang_topic, [*gang_group, name])))
                gang_group[name] = found
                unread += found.linked
        return list(gang_group.values())

    def _gang(self, name: str) -> Gang | Unplaced:
        members = self.members(name)
        said: list[Membership] = [pod.gang for pod in members if pod.gang]
        apis = [said[0].api, _FALLBACK.get(said[0].api, said[0].api)] if said else list(GroupApi)
        group = next(filter(None, (self.groups.get((api, name)) for api in apis)), None)
        timeout_ms = max((each.timeout_ms for each in said), default=0)
        linked = {other for each in said for other in each.linked}
        if group is None:
            if least := max((each.min_members for each in said), default=0):
                return Gang(name, members, least, {}, timeout_ms, tuple(sorted(linked)))
            where = f"PodGroup of {apis[0]}" if said else "PodGroup or pod"
            return Unplaced.because(PendingReason.GANG, f"No {where} gives the size of the gang {name}", passing=True)
        if group.problem:
            return Unplaced.because(PendingReason.INVALID, f"The PodGroup {name} cannot be read: {group.problem}")
        waiting = [pod for pod in members if not pod.node and pod.scheduler in self._config.scheduler_names]
        refusal = unwaived(group.reliances, self._config, f"the PodGroup {name}") or _mismatch(group, waiting)
        if refusal and waiting:
            return refusal
        # As in Volcano, minima per task count only if they leave the group's own minimum in charge.
        per_task = group.min_per_task if sum(group.min_per_task.values()) <= group.min_members else {}
        linked.update(group.linked)
        timeout_ms = group.timeout_ms or timeout_ms
        return Gang(name, members, group.min_members, per_task, timeout_ms, tuple(sorted(linked)), group.evicted_whole)

    def _set_member(self, uid: str, pod: Pod | None) -> list[str]:
        concerned = []
        if before := self._gang_of.pop(uid, None):
            concerned.append(before)
            old = self._members[before].pop(uid)
            if not self._members[before]:
                del self._members[before]
        if pod and pod.gang:
            concerned.append(pod.gang_name)
            self._gang_of[uid] = pod.gang_name
            self._members.setdefault(pod.gang_name, {})[uid] = pod
        return [] if before and pod and pod.is_much_as(old) else concerned


def _mismatch(group: PodGroup, waiting: list[Pod]) -> Unplaced | None:
    """As kube-scheduler does, refuses a group whose pods differ from it in priority or preemption policy."""
    for pod in waiting:
        if group.priority not in (None, pod.priority):
            difference = f"the priority {group.priority}, and its pod {pod.ref.name} has {pod.priority}"
        elif group.preempts not in (None, pod.constraints.preempts):
            difference = f"another preemptionPolicy than its pod {pod.ref.name}"
        else:
            continue
        message = f"The PodGroup {group.gang} has {difference}. Give them the same priorityClassName."
        return Unplaced.because(PendingReason.INVALID, message)
    return None
