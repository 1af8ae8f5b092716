"""The answers that scheduling gives: where a pod goes, or why it cannot."""

from enum import StrEnum

from moorage.model.cpusets import parse_cpus
from moorage.model.policies import BindPolicy, Policy, Strategy
from moorage.model.quantities import Resources
from moorage.model.storage import VolumeChoice
from moorage.model.values import Value, shorten

MESSAGE_LENGTH = 1024
"""The longest message that a Kubernetes Event may have."""


class ZoneAmounts(Value, frozen=True):
    """Amounts of resources in one zone."""

    zone: int
    resources: Resources = {}


class ReservationRef(Value, frozen=True):
    name: str = ""
    uid: str = ""


class Allocation(Value, frozen=True):
    """A pod's pinned CPUs, and its charges: what it uses of each zone. This is the content of `resource-status`."""

    cpus: str = ""
    charges: tuple[ZoneAmounts, ...] = ()
    reservation: ReservationRef | None = None
    """The Reservation whose room the pod uses, as the annotation `reservation-allocated` has it."""

    def __post_init__(self) -> None:
        parse_cpus(self.cpus)


class GivenDevice(Value, frozen=True):
    """A device that a placement gives to one request of a claim."""

    claim: str
    request: str
    device: str
    """The device, as `driver/pool/name`."""
    zone: int | None = None
    share: dict[str, str] = {}


class Placement(Value, frozen=True):
    """Where a pod goes: its node, its allocation there, and the NUMA rules in effect for that pod on that node."""

    node: str
    allocation: Allocation = Allocation()
    policy: Policy = Policy.NONE
    strategy: Strategy | None = None
    bind_policy: BindPolicy | None = None
    bind_required: bool = False
    compromises: tuple[str, ...] = ()
    """Preferences that could not be met."""
    devices: tuple[GivenDevice, ...] = ()
    volumes: tuple[VolumeChoice, ...] = ()


class NodeScore(Value, frozen=True):
    node: str
    total: int
    by_plugin: dict[str, int] = {}


class Refusal(Value, frozen=True):
    """Why one node cannot take one pod."""

    reason: str
    """The cause, without anything that is particular to the node, so that nodes can be counted by reason."""
    detail: str = ""
    unsure: bool = False
    """Whether the node could not be evaluated. That is not a lack of room, so the pod is retried without an event."""
    fatal: bool = False
    """Whether the fault is in the pod itself, which keeps it off every node."""


class RefusedNode(Value, frozen=True):
    node: str
    detail: str = ""
    free: tuple[ZoneAmounts, ...] = ()


class RefusalGroup(Value, frozen=True):
    """How many nodes refused a pod for one reason, with a few of them as examples."""

    reason: str
    nodes: int
    examples: tuple[RefusedNode, ...] = ()


class PendingReason(StrEnum):
    """The reason on a `PodScheduled=False` condition."""

    UNSCHEDULABLE = "Unschedulable"
    """No node has room. Autoscalers add nodes for this reason, so nothing else may use it."""
    GATED = "SchedulingGated"
    CLAIM = "WaitingForClaim"
    GANG = "WaitingForGang"
    INVALID = "InvalidSpec"
    UNSUPPORTED = "UnsupportedConstraint"
    ERROR = "SchedulerError"
    QUOTA = "WaitingForQuota"


class Condition(Value, frozen=True):
    """A `PodScheduled=False` condition. The reason is text, since other programs write it too."""

    reason: str
    message: str = ""

    @property
    def lacks_room(self) -> bool:
        """Whether the pod is valid and only finds no node, so that preemption or an autoscaler may help."""
        return self.reason == PendingReason.UNSCHEDULABLE

    @classmethod
    def of(cls, reason: PendingReason, message: str) -> "Condition":
        return cls(reason.value, shorten(message, MESSAGE_LENGTH))
