"""The built-in scheduling plugins, one to a file."""

from moorage.model.config import PlannerConfig
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._framework.plugin import Plugin
from moorage.scheduling.plugins._added_affinity import AddedAffinity
from moorage.scheduling.plugins._balanced_allocation import BalancedAllocation
from moorage.scheduling.plugins._declared_features import DeclaredFeatures
from moorage.scheduling.plugins._held_back import HeldBackRoom
from moorage.scheduling.plugins._nominations import Nominations
from moorage.scheduling.plugins._queues import NodeGroups, Quota
from moorage.scheduling.plugins._reservations import Reservations
from moorage.scheduling.plugins._scarce_resources import ScarceResourceAvoidance
from moorage.scheduling.plugins.attachments import Attachments
from moorage.scheduling.plugins.cordon import Cordon
from moorage.scheduling.plugins.devices import Devices
from moorage.scheduling.plugins.gates import Gates
from moorage.scheduling.plugins.host_ports import HostPorts
from moorage.scheduling.plugins.images import ImageLocality
from moorage.scheduling.plugins.node_affinity import NodeAffinity
from moorage.scheduling.plugins.numa import Numa
from moorage.scheduling.plugins.packing import Packing
from moorage.scheduling.plugins.pod_affinity import PodAffinity
from moorage.scheduling.plugins.pool import NodePool
from moorage.scheduling.plugins.resources import Resources
from moorage.scheduling.plugins.shared_pool import SharedPool
from moorage.scheduling.plugins.spread import TopologySpread
from moorage.scheduling.plugins.taints import Taints
from moorage.scheduling.plugins.validity import Validity
from moorage.scheduling.plugins.volumes import Volumes

PLUGINS: tuple[type[Plugin], ...] = (
    Gates,
    NodePool,
    NodeAffinity,
    AddedAffinity,
    Validity,
    NodeGroups,
    Cordon,
    Taints,
    DeclaredFeatures,
    ImageLocality,
    HostPorts,
    Resources,
    BalancedAllocation,
    ScarceResourceAvoidance,
    HeldBackRoom,
    Volumes,
    Attachments,
    TopologySpread,
    PodAffinity,
    Nominations,
    Numa,
    SharedPool,
    Packing,
    Quota,
    Devices,
    Reservations,
)
"""The plugins in the order in which they run, cheap ones first. A node is counted under the first that refuses it."""


def standard_plugins(ledger: Ledger, config: PlannerConfig) -> list[Plugin]:
    """Makes the plugins, except those that only score and are switched off, and those that lack their settings."""
    is_set = {
        Packing: config.learns_mix,
        BalancedAllocation: config.balanced_resources,
        AddedAffinity: config.added_affinity,
    }
    kinds = [kind for kind in PLUGINS if kind.has_hard_rule() or config.weights.get(kind.name) != 0]
    plugins = [kind(ledger, config) for kind in kinds if is_set.get(kind, True)]
    if packing := next((each for each in plugins if isinstance(each, Packing)), None):
        for plugin in plugins:
            plugin.lean = packing.allocation_hint
    return plugins
