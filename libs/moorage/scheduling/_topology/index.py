"""Which pods a network topology rule binds together: those of a gang group, or else those of one controller."""

from collections.abc import Callable

from moorage.events.base import Event
from moorage.events.facts import GroupDeleted, GroupSeen, PodDeleted, PodSeen
from moorage.model.config import PlannerConfig
from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.model.values import InvalidValueError
from moorage.model.waivers import Waiver
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._gangs.index import Gang, GangIndex, members_of
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._hierarchies.catalog import Hierarchies
from moorage.scheduling._results import HIERARCHIES, Unplaced, siblings_topic
from moorage.scheduling._topology.builder import PodSetBuilder, sub_group_of


class TopologyIndex:
    """It stores no domain: that of a pod set follows from where its members are."""

    reads = (PodSeen, PodDeleted, GroupSeen, GroupDeleted)

    def __init__(
        self, config: PlannerConfig, ledger: Ledger, gangs: GangIndex, is_to_place: Callable[[str], bool]
    ) -> None:
        """`is_to_place` tells by its uid whether a pod is queued and has no write in flight."""
        self.hierarchies = Hierarchies(ledger)
        self._waivers, self._ledger, self._gangs, self._is_to_place = config.waivers, ledger, gangs, is_to_place
        self._by_controller: dict[str, dict[str, Pod]] = {}
        self._controller_of: dict[str, str] = {}

    def record(self, fact: Event) -> list[str]:
        """Takes in a fact before the gangs' index does. Returns the topics of the siblings whom it may concern."""
        match fact:
            case PodSeen(pod) if pod.topology or pod.gang or pod.ref.uid in self._controller_of:
                return self._set_member(pod.ref.uid, pod)
            case PodDeleted(ref):
                return self._set_member(ref.uid, None)
            case GroupSeen(group):
                return [siblings_topic(group.gang)] if self._gangs.is_news(group) else []
            case GroupDeleted(_, namespace, name):
                return [siblings_topic(f"{namespace}/{name}")]
        return []

    def applies_to(self, pod: Pod) -> bool:
        if pod.gang:
            return self._gangs.has_topology(pod.gang_name)
        return bool(pod.topology and not pod.topology.problem) and Waiver.NETWORK_TOPOLOGY not in self._waivers

    def pod_set(self, pod: Pod) -> PodSet | Unplaced | None:
        """The tree of pod sets that the pod is in, or what is wrong with its rules. None if it has none."""
        if not self.applies_to(pod):
            return None
        gangs = self._gangs.linked_with(pod.gang_name) if pod.gang else []
        whose = f"gang {pod.gang_name}" if pod.gang else f"pod's {pod.controller_kind}" if pod.controller else "pod"
        try:
            if pod.gang:
                return self.of_gangs(gangs) if gangs else None
            assert pod.topology is not None
            alike = [each for each in self._by_controller[_controller(pod)].values() if each.topology == pod.topology]
            return self._builder(alike).for_controller(whose, alike, pod.topology)
        except InvalidValueError as error:
            message = f"The {whose} cannot be placed by the network: {error}"
            return Unplaced.because(PendingReason.INVALID, message, *self.topics_of(pod))

    def of_gangs(self, gangs: list[Gang]) -> PodSet:
        """Raises `InvalidValueError` if their rules cannot be used."""
        return self._builder(members_of(gangs)).for_gangs(gangs, self._gangs.group_of)

    def topics_of(self, pod: Pod) -> tuple[str, ...]:
        """The topics whose change can alter the pod's sets, or their domains."""
        names = [gang.name for gang in self._gangs.linked_with(pod.gang_name)] if pod.gang else [_controller(pod)]
        return HIERARCHIES, *map(siblings_topic, names)

    def tells_apart(self, before: Pod, pod: Pod) -> bool:
        """Whether a change of its labels puts the pod in another sub-group."""
        group = self._gangs.group_of(pod.gang_name) if pod.gang else None
        return group is not None and sub_group_of(before, group.sub_groups) != sub_group_of(pod, group.sub_groups)

    def _builder(self, pods: list[Pod]) -> PodSetBuilder:
        ledger, rows = self._ledger, {}
        queued = {pod.ref.uid for pod in pods if not pod.node and self._is_to_place(pod.ref.uid)}
        for uid in (pod.ref.uid for pod in pods if pod.ref.uid not in queued):
            if (info := ledger.pods.get(uid)) and not info.kin.nominated and ledger.nodes[info.node].exists:
                rows[uid] = ledger.nodes[info.node].row
        return PodSetBuilder(self.hierarchies, self._waivers, rows, queued)

    def _set_member(self, uid: str, pod: Pod | None) -> list[str]:
        before = self._gangs.member(uid)
        if key := self._controller_of.pop(uid, None):
            before = self._by_controller[key].pop(uid)
            if not self._by_controller[key]:
                del self._by_controller[key]
        if pod and pod.topology and not pod.gang:
            key = self._controller_of[uid] = _controller(pod)
            self._by_controller.setdefault(key, {})[uid] = pod
        if before and pod and pod.has_same_needs_but_labels(before) and not self.tells_apart(before, pod):
            return []
        return [siblings_topic(each.gang_name or _controller(each)) for each in (before, pod) if each]


def _controller(pod: Pod) -> str:
    return f"{pod.ref.namespace} {pod.controller or pod.ref.uid}"
