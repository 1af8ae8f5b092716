"""Cluster events: the changes that may let a waiting pod start, as kube-scheduler's queueing hints see them.

The ledger publishes them for facts and for room that is given back, and never for a statement that is being tried or
undone. They stay inside the planner, and are not the events of the log.
"""

from collections.abc import Iterable

from moorage.dra.pools import Pool
from moorage.model.values import Value

Nodes = tuple[str, ...] | None


class ClusterEvent(Value, frozen=True):
    nodes: Nodes = ()
    """The nodes that changed. None stands for any."""
    topics: tuple[str, ...] = ()
    """The objects that changed, as `_results` names them. A pod that awaits one is activated at once."""


class PodAdded(ClusterEvent, frozen=True):
    """A pod has appeared on a node, or has changed there. It frees no room, but may satisfy an affinity."""


class PodRemoved(ClusterEvent, frozen=True):
    """A pod has given up what it held on a node: it ended or changed, or its placement or nomination was dropped."""


class AntiAffinityRemoved(ClusterEvent, frozen=True):
    """A pod with a required anti-affinity has gone, which may free other nodes than its own."""


class NodeChanged(ClusterEvent, frozen=True):
    """A Node or its topology was added, changed or deleted."""


class NodePoolChanged(ClusterEvent, frozen=True):
    """A node is about to join or leave this planner's pool."""


class DevicesFreed(ClusterEvent, frozen=True):
    """A claim or a nomination has given up devices."""


class DevicesChanged(ClusterEvent, frozen=True):
    """A ResourceSlice, DeviceClass or DeviceTaintRule has changed, or the DRA API has come or gone."""


class ClaimChanged(ClusterEvent, frozen=True):
    """A ResourceClaim has changed, or a write to it has ended."""

    claim: str = ""


class StorageChanged(ClusterEvent, frozen=True):
    """A volume, its claim or class, or an object of CSI has changed."""


class NamespaceChanged(ClusterEvent, frozen=True):
    """A namespace's labels have changed. The terms of pod affinity can select by them."""


class GangChanged(ClusterEvent, frozen=True):
    """A gang's members or its PodGroup have changed."""


NODE_EVENTS: tuple[type[ClusterEvent], ...] = (
    PodAdded,
    PodRemoved,
    AntiAffinityRemoved,
    NodeChanged,
    DevicesFreed,
    DevicesChanged,
    StorageChanged,
    NamespaceChanged,
)
"""The events that can change a filter's answer for a node, and so can be put to a plugin's `queueing_hint`."""


def nodes_reaching(pools: Iterable[Pool]) -> Nodes:
    """The nodes that can use the devices of these DRA pools."""
    names: set[str] = set()
    for pool in pools:
        if pool.roams:
            return None
        names |= pool.nodes
    return tuple(sorted(names))
