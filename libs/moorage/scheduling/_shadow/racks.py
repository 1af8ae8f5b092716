"""Finds the gangs that another scheduler has bound in more racks than they need."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.events._shadow import GangShadowed
from moorage.model._network_topology import HierarchyApi, TopologyRule
from moorage.model.pods import Pod
from moorage.scheduling._handle import Handle
from moorage.scheduling._results import Placed

_TRIES_FOR_RACKS = 3
_QUIET_MS = 3_000
"""A gang is looked at once none of its members has been bound for so long."""


class Member(NamedTuple):
    pod: Pod
    """As it was before it was bound."""
    node: str
    node_under_moorage: str


class BoundGangs:
    """The gangs' members that were seen being bound, and still run."""

    def __init__(self) -> None:
        self._members: dict[str, dict[str, Member]] = {}
        self._gang_of: dict[str, str] = {}
        self._due_ms: dict[str, int] = {}

    def add(self, member: Member, now_ms: int) -> None:
        gang, uid = member.pod.gang_name, member.pod.ref.uid
        self._members.setdefault(gang, {})[uid] = member
        self._gang_of[uid], self._due_ms[gang] = gang, now_ms + _QUIET_MS

    def remove(self, uid: str) -> None:
        if gang := self._gang_of.pop(uid, ""):
            del self._members[gang][uid]
            if not self._members[gang]:
                del self._members[gang]

    def due(self, now_ms: int) -> Iterator[list[Member]]:
        for gang in [gang for gang, due_ms in self._due_ms.items() if due_ms <= now_ms]:
            del self._due_ms[gang]
            if members := self._members.get(gang):
                yield list(members.values())


class Racks:
    """The narrowest level of the network that groups nodes: by a label if one is given, or else by the hierarchy."""

    def __init__(self, handle: Handle, label: str) -> None:
        hierarchies, self._handle = handle.topology.hierarchies, handle
        hierarchy = (
            hierarchies.of(TopologyRule(HierarchyApi.KUEUE, False, (label,))) if label else hierarchies.to_show()
        )
        exists, self._names = handle.ledger.table.exists, hierarchy.names
        levels = (each for each in hierarchy.levels[1:-1] if label in ("", each.name))
        self._ids = next((each.ids for each in levels if len(np.unique(each.ids[exists])) < exists.sum()), None)

    def too_many_for(self, members: Sequence[Member]) -> GangShadowed | None:
        if (racks := len({self._of(each.node) for each in members})) == 1:
            return None
        under_moorage = {self._of(each.node_under_moorage) for each in members}
        own = 0 if "" in under_moorage else len(under_moorage)
        with self._handle.placer.statement() as trial, self._handle.quotas.enforcing(limits=False):
            for each in members:
                trial.evict(each.pod.ref.uid)
            fewest = min(self._fewest_for([each.pod for each in members]) or racks, racks)
        return GangShadowed(members[0].pod.gang_name, len(members), racks, fewest, own) if fewest < racks else None

    def _of(self, node: str) -> str:
        info = self._handle.ledger.nodes.get(node)
        return self._names[self._ids[info.row]] if self._ids is not None and info and info.exists else ""

    def _fewest_for(self, pods: Sequence[Pod]) -> int:
        """In how few racks a trial finds room for all the pods. Zero if the emptiest racks do not take them."""
        if self._ids is None:
            return 0
        placer = self._handle.placer
        largest = max(pods, key=lambda pod: (len(pod.claims), sorted(pod.requests.items(), reverse=True)))
        slots = np.bincount(self._ids, np.minimum(placer.slots.free(largest), len(pods)))
        roomiest = (-slots).argsort(kind="stable")
        alike = sum(pod.requests == largest.requests for pod in pods)
        least = 1 + int((slots[roomiest].cumsum() < alike).sum())
        for count in range(least, least + _TRIES_FOR_RACKS):
            within, order = (
                np.isin(self._ids, roomiest[:count]),
                sorted(pods, key=lambda p: p.requests != largest.requests),
            )
            with placer.dry_run():
                verdicts = [placer.place_pod(pod, 0, within) for pod in order]
            if len(placed := [each for each in verdicts if isinstance(each, Placed)]) == len(pods):
                return len({self._of(each.placement.node) for each in placed})
        return 0
