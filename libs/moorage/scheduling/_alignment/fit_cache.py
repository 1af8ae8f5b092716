"""Caches how well a pod's devices fit on a node. Nodes with equivalent devices and zones share one search."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from cachetools import LRUCache

from moorage._compat import keep_old_members
from moorage.dra.inventory import Inventory
from moorage.dra.likeness import Viewpoint, likeness
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.scheduling._alignment.joint import Fitted
from moorage.scheduling._alignment.locality import Zones, demand_of
from moorage.scheduling._cluster.device_requests import DeviceRequests, maps_several_requests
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


@keep_old_members
class FitCache:
    def __init__(self, inventory: Inventory, fit: Callable[[Pod, NodeInfo], Fitted | Refusal]) -> None:
        self._inventory, self._fit = inventory, fit
        self._known: LRUCache[Hashable, FitSummary | Refusal] = LRUCache(_KEPT)

    def summary(
        self, pod: Pod, requests: DeviceRequests, node: NodeInfo, limits: Hashable = ()
    ) -> FitSummary | Refusal:
        """The result of the search on this node or an equivalent one. A refusal's detail may be that of the other."""
        key = self._key(pod, requests, node)
        key = (key, limits) if limits and key is not None else key
        if (found := look_up(self._known, key)) is None:
            fitted = self._fit(pod, node)
            found = fitted if isinstance(fitted, Refusal) else _summarize(fitted)
            if key is not None:
                self._known[key] = found
        return found

    def _key(self, pod: Pod, requests: DeviceRequests, node: NodeInfo) -> Hashable | None:
        """All that the search reads of the pod and the node. None if the result cannot be shared."""
        if requests.allocated:
            return None
        attributes = tuple(each.attribute for claim in requests.open for each in claim.spec.constraints)
        viewpoint = Viewpoint(tuple(requests.selectors(self._inventory)), attributes)
        if (devices := likeness(self._inventory, node.name, viewpoint)) is None:
            return None
        by_plugins = tuple(bool(node.node.allocatable.get(each.resource)) for each, _ in requests.extended)
        several = bool(requests.extended) and maps_several_requests(node)
        demands = demand_of(pod, node), demand_of(pod, node, devices=True)
        zones = (demands, pod.numa, node.rules, node.machine and node.occupancy) if any(demands) else None
        return requests.shape(self._inventory), devices, by_plugins, several, node.machine, zones


def _summarize(found: Fitted) -> FitSummary:
    return FitSummary(sum(found.solution.choices), max(found.spread, 1) + found.stray, found.zones)
