"""A node's desired state, which its enforcer applies, and the enforcer's reports on how that went."""

from enum import StrEnum

from moorage.model.network import BitsPerSecond, Direction, Limits, NetworkQos, PodNetwork
from moorage.model.placements import Allocation
from moorage.model.pods import PodRef
from moorage.model.policies import Qos
from moorage.model.values import Value


class NodePod(Value, frozen=True):
    """What a node's enforcer needs to know about one of the node's pods."""

    ref: PodRef
    kubernetes_qos: str = "Burstable"
    network: PodNetwork = PodNetwork()
    qos: Qos = Qos.LS
    allocation: Allocation = Allocation()
    """The pod's CPUs and zones. Empty if its `resource-status` annotation is not to be obeyed."""
    binds_memory: bool = False
    decided: bool = False
    """Whether the planner is known to have made `allocation`."""
    keeps_quota: bool = False
    """Whether the pod keeps its CFS quota, because it is pinned to more CPUs than it requests."""

    @property
    def limits(self) -> Limits:
        return self.network.limits or Limits()


class DesiredState(Value, frozen=True):
    """All that one node's enforcer should apply: network QoS, and each pod's limits and CPUs."""

    node: str
    qos: NetworkQos = NetworkQos()
    total: BitsPerSecond = 0
    """The node's bandwidth. Zero leaves it to the speed of the NIC."""
    pods: tuple[NodePod, ...] = ()
    """The node's pods, oldest first. Empty while the node has neither an enforcer nor anything to enforce."""
    node_uid: str = ""

    def shapes(self, direction: Direction | None = None) -> bool:
        """Whether traffic is to be shaped in `direction`, or with None, in either direction."""
        return self.qos.enabled or any(pod.limits.of(direction) if direction else pod.limits for pod in self.pods)


class Enforcement(StrEnum):
    """How much of the desired state a node enforces."""

    OFF = "Off"
    """The desired state asks for nothing."""
    FULL = "Enforced"
    PARTIAL = "PartlyEnforced"
    NONE = "NotEnforced"


class ShapedUplink(Value, frozen=True):
    """One direction of an interface that is being shaped."""

    name: str
    direction: Direction
    total: BitsPerSecond
    rate: BitsPerSecond
    """The rate that all traffic classes together may use."""


class NetworkReport(Value, frozen=True):
    state: Enforcement
    policy: str = ""
    uplinks: tuple[ShapedUplink, ...] = ()
    pods: int = 0
    problems: tuple[str, ...] = ()
    """Why something is not enforced."""
    notes: tuple[str, ...] = ()
    """Where a setting had to be adjusted."""
    back_end: str = ""
    """What enforces the policy tc: "eBPF" or "tc"."""
    chosen_because: str = ""


class Flow(Value, frozen=True):
    """One direction of a node's traffic, over all its shaped uplinks."""

    capacity: BitsPerSecond = 0
    rates: tuple[BitsPerSecond, BitsPerSecond, BitsPerSecond] = (0, 0, 0)
    """The rates of the classes SYSTEM, LS and BE, in that order."""


class PinningReport(Value, frozen=True):
    state: Enforcement
    by_nri: bool = False
    """Whether CPUs are set through NRI. Otherwise a container starts unpinned, and is moved a moment later."""
    pinned: dict[str, str] = {}
    """The CPUs of each pinned pod, by uid."""
    shared_cpus: str = ""
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
