"""What one node should enforce, and what its enforcer says of that."""

from enum import StrEnum

from moorage.model.network import BitsPerSecond, Direction, Limits, NetworkQos, PodNetwork
from moorage.model.placements import Allocation
from moorage.model.pods import PodRef
from moorage.model.policies import Qos
from moorage.model.values import Value


class NodePod(Value, frozen=True):
    ref: PodRef
    kubernetes_qos: str = "Burstable"
    network: PodNetwork = PodNetwork()
    qos: Qos = Qos.LS
    allocation: Allocation = Allocation()
    """Empty if its `resource-status` is not to be obeyed."""
    binds_memory: bool = False
    decided: bool = False
    """The planner is known to have made that allocation."""
    keeps_quota: bool = False
    """It is pinned to more CPUs than it requests."""

    @property
    def limits(self) -> Limits:
        return self.network.limits or Limits()


class DesiredState(Value, frozen=True):
    node: str
    qos: NetworkQos = NetworkQos()
    total: BitsPerSecond = 0
    """Zero leaves it to the speed of the NIC."""
    pods: tuple[NodePod, ...] = ()
    """Oldest first. None are listed while there is neither an enforcer nor anything to enforce."""
    node_uid: str = ""

    def shapes(self, direction: Direction | None = None) -> bool:
        """In that direction, or in either."""
        return self.qos.enabled or any(pod.limits.of(direction) if direction else pod.limits for pod in self.pods)


class Enforcement(StrEnum):
    OFF = "Off"
    """Nothing is asked for."""
    FULL = "Enforced"
    PARTIAL = "PartlyEnforced"
    NONE = "NotEnforced"


class ShapedUplink(Value, frozen=True):
    name: str
    direction: Direction
    total: BitsPerSecond
    rate: BitsPerSecond
    """What all classes together may use."""


class NetworkReport(Value, frozen=True):
    state: Enforcement
    policy: str = ""
    uplinks: tuple[ShapedUplink, ...] = ()
    pods: int = 0
    problems: tuple[str, ...] = ()
    """Why something is not enforced."""
    notes: tuple[str, ...] = ()
    """Where a setting had to be adjusted."""


class Flow(Value, frozen=True):
    """One direction of a node's traffic, over all its shaped uplinks."""

    capacity: BitsPerSecond = 0
    rates: tuple[BitsPerSecond, BitsPerSecond, BitsPerSecond] = (0, 0, 0)
    """Of the classes SYSTEM, LS and BE."""


class PinningReport(Value, frozen=True):
    state: Enforcement
    by_nri: bool = False
    """Otherwise a container starts unpinned, and is moved a moment later."""
    pinned: dict[str, str] = {}
    """The CPUs of each pinned pod, by uid."""
    shared_cpus: str = ""
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
