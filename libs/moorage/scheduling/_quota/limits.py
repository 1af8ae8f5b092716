"""Admission: whether a job would raise some queue's charge above its limit."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorage.model.quantities import Resources, describe_amount
from moorage.scheduling._quota.tree import QueueInfo, Tree
from moorage.scheduling._quota.usage import Usage


class Excess(NamedTuple):
    """A ceiling that is in a job's way."""

    queue: QueueInfo
    resource: str
    charge: int
    rise: int
    limit: int
    of_protected: bool = False

    @property
    def is_at_root(self) -> bool:
        return not self.queue.path

    def __str__(self) -> str:
        charge, rise, limit = (describe_amount(self.resource, each) for each in (self.charge, self.rise, self.limit))
        if self.of_protected:
            state = f"deserves {limit} of {self.resource}, and its protected pods must fit in that. They use {charge}"
        elif self.is_at_root:
            state = f"has {limit} of {self.resource} for its queues, and {charge} is in use or guaranteed"
        else:
            state = f"has a limit of {limit} for {self.resource}, and {charge} is in use or guaranteed"
        return f"The {self.queue} {state}; this would add {rise}"


class Limits:
    def __init__(self, tree: Tree, usage: Usage, capacity: Callable[[str], int]) -> None:
        self._tree, self._usage, self._capacity = tree, usage, capacity

    def excess(self, leaf: QueueInfo, demand: Resources, protected: Resources) -> Excess | None:
        """The first ceiling in the way, the root's last. `protected` is the protected pods' part of the demand."""
        for resource in sorted(protected.keys() & leaf.spec.deserved.keys()) if protected else ():
            used, deserved = self._usage.tallies[leaf].protected[resource], leaf.spec.deserved[resource]
            if protected[resource] and used + protected[resource] > deserved:
                return Excess(leaf, resource, used, protected[resource], deserved, of_protected=True)
        at_root = None
        for resource in sorted(demand.keys() & (leaf.limited | self._tree.guaranteed)):
            if (amount := demand[resource]) > 0:
                for queue, charge, idle, limit in self._ceilings(leaf, resource):
                    if amount > idle and charge + amount - idle > limit:
                        if queue.path:
                            return Excess(queue, resource, charge, amount - idle, limit)
                        at_root = at_root or Excess(queue, resource, charge, amount - idle, limit)
        return at_root

    def headroom(self, leaf: QueueInfo, resource: str, *, protected: bool = False) -> int | None:
        """How much more of the resource the leaf's pods, or its protected ones, may use. None if nothing limits it."""
        left = [idle + max(limit - charge, 0) for _, charge, idle, limit in self._ceilings(leaf, resource)]
        if protected and resource in leaf.spec.deserved:
            left.append(max(leaf.spec.deserved[resource] - self._usage.tallies[leaf].protected[resource], 0))
        return min(left, default=None)

    def _ceilings(self, leaf: QueueInfo, resource: str) -> Iterator[tuple[QueueInfo, int, int, int]]:
        """Each limited queue on the path, its charge, the idle guarantees that absorb a rise first, and its limit."""
        usage, idle, is_guaranteed = self._usage, 0, resource in self._tree.guaranteed
        for queue in leaf.path:
            charge = usage.charge(queue, resource)
            idle += charge - usage.tallies[queue].below[resource] if is_guaranteed else 0
            if (limit := queue.spec.limit.get(resource)) is not None:
                yield queue, charge, idle, limit
        if is_guaranteed:  # without guarantees, the nodes themselves keep to the root's limit
            yield self._tree.root, usage.charge(self._tree.root, resource), idle, self._capacity(resource)
