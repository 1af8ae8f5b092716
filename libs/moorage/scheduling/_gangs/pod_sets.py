"""Pod sets: the pods of a job as a tree, in which each branch can have a network topology rule of its own."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from moorage.model.pods import Pod
from moorage.scheduling._cluster.tables import Rows
from moorage.scheduling._hierarchies.levels import Hierarchy, Required


@dataclass(frozen=True, eq=False)
class PodSet:
    """A gang group, a gang, the members with one of Kueue's rules, or a sub-group. It lasts for one attempt."""

    name: str
    """What a message calls it, such as "gang default/train"."""
    members: list[Pod]
    """Those that are neither finished nor terminating, in the order of their ranks."""
    pending: list[Pod]
    """The members that are to be placed."""
    survivors: list[int]
    """The row of each member that is held or bound."""
    hierarchy: Hierarchy | None = None
    required: Required | None = None
    children: "list[PodSet]" = field(default_factory=list)
    """Sets of some of its members. No pod is in two."""
    size: int = 0
    """For a sub-group, how many of its members must be placed together. Zero for any other set."""
    policy: str = ""
    """For a sub-group of Volcano's, the name of its policy."""
    least_sub_groups: Mapping[str, int] = field(default_factory=dict)
    """By policy, how many of the children must be placed."""
    label: str = ""
    """What tells a sub-group from the others of its gang."""
    succeeded: list[Pod] = field(default_factory=list)
    """A sub-group's pods that have succeeded, and still count toward its size."""

    @property
    def needs(self) -> int:
        """The fewest of the pending members that can be placed. Survivors are replaced one by one."""
        return 1 if self.survivors else max(self.size - len(self.succeeded), 1)

    @cached_property
    def loose(self) -> list[Pod]:
        """The pending members that are in no child."""
        nested = {pod.ref.uid for child in self.children for pod in child.pending}
        return [pod for pod in self.pending if pod.ref.uid not in nested]

    @cached_property
    def anchor(self) -> int | None:
        """The required domain that has most survivors, which later members must join. None if they are in none."""
        if not (self.required and self.hierarchy):
            return None
        rows = self.required.covering(np.array(self.survivors, dtype=np.intp))
        counts, names = Counter(self.required.level.ids[rows].tolist()), self.hierarchy.names
        return min(counts, key=lambda domain: (-counts[domain], names[domain]), default=None)

    @property
    def has_hard_rules(self) -> bool:
        return any(each.required or each.size > 1 or each.least_sub_groups for each in self.walk())

    def walk(self) -> "Iterator[PodSet]":
        yield self
        for child in self.children:
            yield from child.walk()

    def path_to(self, pod: Pod) -> "list[PodSet]":
        """The sets that the pod is in, from this one down."""
        uid = pod.ref.uid
        child = next((each for each in self.children if any(other.ref.uid == uid for other in each.members)), None)
        return [self, *(child.path_to(pod) if child else ())]

    def allowed(self, rows: Rows) -> Rows:
        """Those of the rows that the set's own rule leaves to its pending members."""
        if self.required is None:
            return rows
        if not self.survivors:
            return self.required.covering(rows)
        return rows[:0] if self.anchor is None else self.required.level.rows_in(self.anchor, rows)

    def with_pending(self, uids: Collection[str]) -> "PodSet":
        """The tree with only these pods left to place, and without the sub-groups that they do not fill."""
        if not self.pending:
            return self
        children = [child.with_pending(uids) for child in self.children]
        kept = {pod.ref.uid for child in children for pod in child.pending}
        kept.update(pod.ref.uid for pod in self.loose if pod.ref.uid in uids)
        if len(kept) < self.needs and kept:
            return self.with_pending(())
        return replace(self, pending=[pod for pod in self.pending if pod.ref.uid in kept], children=children)

    def with_changed(self, pods: Mapping[str, Pod]) -> "PodSet":
        """The tree with these pods, which are by uid, in place of its pending ones."""
        pending = [pods.get(pod.ref.uid, pod) for pod in self.pending]
        return replace(self, pending=pending, children=[child.with_changed(pods) for child in self.children])

    def without_minima(self) -> "PodSet":
        """The tree of a gang that has started, whose further sub-groups are placed as they fit."""
        if not (self.survivors and any(each.least_sub_groups for each in self.walk())):
            return self
        return replace(self, least_sub_groups={}, children=[child.without_minima() for child in self.children])

    def shortfall(self, placed: Collection[str]) -> str:
        """What the sub-groups would lack if just these pending pods were placed. Empty if nothing."""
        if self.size and 0 < sum(pod.ref.uid in placed for pod in self.pending) < self.needs:
            return f"The {self.name} needs {self.needs} pods"
        for policy, least in self.least_sub_groups.items():
            own = (child for child in self.children if child.policy == policy)
            if sum(bool(each.survivors) or any(pod.ref.uid in placed for pod in each.pending) for each in own) < least:
                return f"The {self.name} needs {least} sub-groups of the policy {policy}"
        return next(filter(None, (child.shortfall(placed) for child in self.children)), "")

    def is_obeyed_by(self, rows: Mapping[str, int]) -> bool:
        """Whether the required rules would hold with the pending pods on these rows, which are by uid."""
        own = np.array([rows[pod.ref.uid] for pod in self.pending if pod.ref.uid in rows], dtype=np.intp)
        if self.required and (len(self.allowed(own)) < len(own) or len(set(self.required.level.ids[own].tolist())) > 1):
            return False
        return all(child.is_obeyed_by(rows) for child in self.children)
