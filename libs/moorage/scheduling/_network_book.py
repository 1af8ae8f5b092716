"""The network as people are shown it: the domains that each node is in, and those of a gang's members."""

from msgspec import Struct

from moorage.events.base import Event
from moorage.events.facts import NodeDeleted, NodeSeen
from moorage.model.pods import Pod
from moorage.model.values import InvalidValueError
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._gangs.pod_sets import PodSet
from moorage.scheduling._handle import Handle
from moorage.scheduling._hierarchies.catalog import Hierarchies
from moorage.scheduling._hierarchies.levels import Hierarchy
from moorage.scheduling._topology.ranks import in_rank_order


class NetworkDomain(Struct, frozen=True):
    level: str
    name: str


class MemberState(Struct):
    pod: str
    rank: int
    """Its own, or else its position among the members by name."""
    sub_group: str
    node: str
    domains: list[NetworkDomain]
    """Widest first."""
    reason: str
    message: str


class GangState(Struct):
    gang: str
    minimum: int
    rules: list[str]
    """Its network topology rules and sub-groups, in words."""
    members: list[MemberState]


class NetworkBook:
    """Follows the facts, and tells each node's domains in the hierarchy that the cluster has objects for."""

    def __init__(self) -> None:
        self._ledger = Ledger()
        self._hierarchies = Hierarchies(self._ledger)

    def apply(self, fact: Event) -> bool:
        """Returns whether a node's domains may have changed."""
        has_changed = self._hierarchies.record(fact)
        if has_changed and isinstance(fact, NodeSeen | NodeDeleted):
            self._ledger.record(fact)
        return has_changed

    def domains_of(self, node: str) -> list[NetworkDomain]:
        return _domains(self._hierarchies.to_show(), self._ledger, node)


def domains_of(handle: Handle, pod: Pod, node: str) -> list[NetworkDomain]:
    """The domains of a pod's node, in the hierarchy of the pod's own rule or its PodGroup's, if there is one."""
    group, hierarchies = handle.gangs.group_of(pod.gang_name) if pod.gang else None, handle.topology.hierarchies
    rules = [pod.topology, *([group.topology, *(each.rule for each in group.sub_groups)] if group else ())]
    rule = next((each for each in rules if each and not each.problem), None)
    return _domains(hierarchies.of(rule) if rule else hierarchies.to_show(), handle.ledger, node)


def gang_state(handle: Handle, name: str) -> GangState | None:
    """None if no pod or PodGroup has the gang's name."""
    if name not in handle.gangs.names():
        return None
    gangs, sets = handle.gangs.linked_with(name), list[PodSet]()
    try:
        sets = list(handle.topology.of_gangs(gangs).walk()) if gangs and handle.gangs.has_topology(name) else []
        rules = list(dict.fromkeys(filter(None, map(_rule_of, sets))))
    except InvalidValueError as error:
        rules = [str(error)]
    sub_groups = {pod.ref.uid: each.label for each in sets if each.size for pod in (*each.members, *each.succeeded)}
    members = [
        MemberState(
            pod.ref.name,
            at if pod.rank is None else pod.rank,
            sub_groups.get(pod.ref.uid, ""),
            pod.node,
            domains_of(handle, pod, pod.node),
            _reason(pod),
            pod.condition.message if pod.condition else "",
        )
        for at, pod in enumerate(in_rank_order(handle.gangs.members(name)))
    ]
    return GangState(name, next((each.least for each in gangs if each.name == name), 0), rules, members)


def _domains(hierarchy: Hierarchy, ledger: Ledger, node: str) -> list[NetworkDomain]:
    info = ledger.nodes.get(node)
    path = hierarchy.path_of(info.row) if info and info.exists else []
    return [NetworkDomain(level, name) for level, name in path if name != node]


def _rule_of(pod_set: PodSet) -> str:
    where = f"in one {pod_set.required.level.name}" if pod_set.required else "as close as room allows"
    if pod_set.size:
        return f"sub-groups of {pod_set.size}" + f", each {where}" * bool(pod_set.hierarchy)
    return f"members {where}" if pod_set.hierarchy else ""


def _reason(pod: Pod) -> str:
    if pod.finished or pod.terminating:
        return pod.gang.phase if pod.gang and pod.finished else "Terminating"
    return pod.condition.reason if pod.condition else "" if pod.node else "Pending"
