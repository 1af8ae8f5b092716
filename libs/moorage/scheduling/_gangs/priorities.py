"""Gives the members of a Volcano PodGroup that have no priority of their own the priority of the group."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.events import facts
from moorage.events.base import Event
from moorage.events.facts import GroupDeleted, GroupSeen, PodSeen
from moorage.events.objects import ObjectDeleted, PriorityClassSeen
from moorage.events.view import LiveFacts
from moorage.model.gangs import GroupApi
from moorage.model.pods import HIGHEST_USER_PRIORITY, Pod
from moorage.scheduling._cluster.holds import Holds
from moorage.scheduling._gangs.index import GangIndex


class GroupPriorities:
    """Rewrites the facts about such members, in the view too, so that every rule reads one priority for a pod."""

    reads = (GroupSeen, GroupDeleted, PriorityClassSeen, ObjectDeleted)

    def __init__(self, live: LiveFacts) -> None:
        self._live = live
        self._values: dict[str, int] = {}
        self._classes: dict[str, str] = {}
        """By gang, the class that its PodGroup names."""
        for fact in live:
            if isinstance(fact, self.reads):
                self._record(fact)

    def rewrite(self, fact: PodSeen) -> PodSeen:
        """The fact as the planner is to read it."""
        if (priority := self._priority(fact.pod)) != fact.pod.priority:
            self._live.apply(fact := replace(fact, pod=replace(fact.pod, priority=priority)))
        return fact

    def changed_members(self, fact: Event, gangs: GangIndex, holds: Holds) -> Iterator[PodSeen]:
        """New facts about the pods whose priority this fact changes. One that is being bound waits for its next."""
        for gang in self._record(fact):
            for pod in sorted(gangs.members(gang), key=lambda each: each.ref.uid):
                if not holds.get(pod.ref.uid) and self._priority(pod) != pod.priority:
                    yield self.rewrite(PodSeen(pod))

    def _priority(self, pod: Pod) -> int:
        if not (pod.gang and pod.gang.inherits_priority):
            return pod.priority
        value = self._values.get(self._classes.get(pod.gang_name, ""), 0)
        # A ResourceQuota can keep the system's classes from a team's pods, but not from its PodGroups.
        return value if value <= HIGHEST_USER_PRIORITY else 0

    def _record(self, fact: Event) -> list[str]:
        """Returns the gangs whose priority may have changed."""
        match fact:
            case GroupSeen(group) if group.api is GroupApi.VOLCANO:
                return self._set_class(group.gang, group.priority_class)
            case GroupDeleted(GroupApi.VOLCANO, namespace, name):
                return self._set_class(f"{namespace}/{name}", "")
            case PriorityClassSeen(name, value):
                self._values[name] = value
            case ObjectDeleted(facts.PRIORITY_CLASSES, name):
                self._values.pop(name, None)
            case _:
                return []
        return sorted(gang for gang, each in self._classes.items() if each == name)

    def _set_class(self, gang: str, name: str) -> list[str]:
        before = self._classes.pop(gang, "")
        self._classes |= {gang: name} if name else {}
        return [gang] if name != before else []
