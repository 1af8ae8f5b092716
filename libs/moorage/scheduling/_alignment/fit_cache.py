"""Caches how well a pod's devices fit on a node. Nodes with equivalent devices and zones share one search."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from cachetools import LRUCache
from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.dra._node_terms import only_on
from moorage.dra.inventory import Inventory
from moorage.dra.likeness import likeness
from moorage.dra.pools import PoolId
from moorage.model.claims import DeviceAllocation
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._alignment.joint import Fitted
from moorage.scheduling._alignment.locality import Zones
from moorage.scheduling._cluster.device_requests import DeviceRequests
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import look_up

_KEPT = 16_384


class FitSummary(NamedTuple):
    """The part of a search's result that the score reads. It names no device, so equivalent nodes can share it."""

    later_options: int
    """How many options of `firstAvailable` were passed over, in all requests together."""
    scatter: int
    """How many zones the pod lies in, at least one, plus one if a device is `Fitted.stray`."""
    zones: Zones | None


class Choice(NamedTuple):
    """The part of a search's result that a placement needs."""

    zones: Zones | None
    required: frozenset[int] | None
    stray: bool
    allocations: tuple[DeviceAllocation, ...]
    """One for each claim that was searched for, in their order."""


@keep_old_members
class FitCache:
    def __init__(self, inventory: Inventory, fit: Callable[[Pod, NodeInfo], Fitted | Refusal]) -> None:
        self._inventory, self._fit = inventory, fit
        self._known: LRUCache[Hashable, FitSummary | Refusal] = LRUCache(_KEPT)
        self._choices: LRUCache[Hashable, tuple[Choice, list[PoolId]]] = LRUCache(_KEPT)
        """Each with the pools of the node that it was made on."""

    def summary(
        self, pod: Pod, requests: DeviceRequests, node: NodeInfo, limits: Hashable = ()
    ) -> FitSummary | Refusal:
        """The result of the search on this node or an equivalent one. A refusal's detail may be that of the other."""
        key = self._key(pod, requests, node, limits)
        if (found := look_up(self._known, key)) is None:
            fitted = self._fit(pod, node)
            found = fitted if isinstance(fitted, Refusal) else _summarize(fitted)
            if key is not None:
                self._known[key] = found
        return found

    def choice(
        self, pod: Pod, requests: DeviceRequests, node: NodeInfo, limits: Hashable, choose: Callable[[], Choice]
    ) -> Choice:
        """What `choose` returns, or has returned on an equivalent node, with this node's devices in place of those."""
        if (key := self._key(pod, requests, node, limits)) is None:
            return choose()
        pools = [pool.id for pool in self._inventory.local_pools(node.name)]
        if known := look_up(self._choices, key):
            choice, own = known[0], dict(zip(known[1], pools, strict=True))
            return choice._replace(allocations=tuple(_moved(each, own, node.name) for each in choice.allocations))
        choice = choose()
        if not any(result.share for each in choice.allocations for result in each.results):  # its id names the claim
            self._choices[key] = choice, pools
        return choice

    def _key(self, pod: Pod, requests: DeviceRequests, node: NodeInfo, limits: Hashable) -> Hashable | None:
        """All that the search reads of the pod and the node. None if the result cannot be shared."""
        if requests.allocated:
            return None
        shape, viewpoint, _ = requests.traits(self._inventory)
        if (devices := likeness(self._inventory, node.name, viewpoint)) is None:
            return None
        if not (pod.numa.wants_locality or node.imposes_rules):
            return shape, limits, devices, node.layout
        return shape, limits, devices, node.layout, pod.numa, *pod.requests.items(), node.machine and node.occupancy


def _summarize(found: Fitted) -> FitSummary:
    return FitSummary(sum(found.solution.choices), max(found.spread, 1) + found.stray, found.zones)


def _moved(allocation: DeviceAllocation, pools: dict[PoolId, PoolId], node: str) -> DeviceAllocation:
    results = tuple([replace(each, pool=pools[each.driver, each.pool][1]) for each in allocation.results])
    return DeviceAllocation(results, only_on(node) if allocation.node_terms else ())
