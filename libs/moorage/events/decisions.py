"""Decisions: what the planner wants written to Kubernetes. They can be carried out in any order, and repeated."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model._network_topology import HierarchyObject
from moorage.model._queues import History, QueueApi
from moorage.model._reservations import ReservationStatus
from moorage.model.claims import Claim, ClaimRef, ClaimSpec, DeviceAllocation
from moorage.model.gangs import GroupApi, GroupStatus
from moorage.model.placements import Allocation, Condition, NodeScore, Placement, RefusalGroup
from moorage.model.pods import ExtendedRequest, PodRef
from moorage.model.quantities import Resources
from moorage.model.values import Value


class Step(Value, frozen=True):
    """The planner step that produced an event. To replay it, feed that planner the log up to `seen` and step once."""

    epoch: int
    number: int
    seen: int


class Decision(Event, frozen=True):
    family: ClassVar[Family] = Family.DECISION
    step: Step


class PodDecision(Decision, frozen=True):
    pod: PodRef
    version: str
    """The pod's resourceVersion. The write must carry it, so that any later change to the pod voids the write."""

    def about(self) -> About:
        return About.pod(self.pod)


class PodPlaced(PodDecision, frozen=True):
    """Asks for the pod to be bound, with this placement."""

    placement: Placement
    resource_spec: str = ""
    candidates: int = 0
    """How many nodes passed every filter but those for zones and devices, which run only on the best nodes."""
    scores: tuple[NodeScore, ...] = ()
    """The scores of the chosen node, and then of the runners-up."""
    provisional: bool | None = None
    """For a member of a gang: whether the pod is to be released if too few of the other members get bound."""
    record: tuple[str, ...] = ()
    """If set, the pod is not bound yet: these nodes are written to its status, to prepare a Binding by uid."""
    by_uid: bool = False
    """Whether the Binding leaves out the version. Set only once a fact has shown the node recorded on the pod."""
    large_job: str = ""
    """The pod's gang, if it is placed with so many others that their Bindings are to take turns."""

    def about(self) -> About:
        return About.pod(self.pod, self.placement.node)


class PodResized(PodDecision, frozen=True):
    """Asks for a pinned pod's allocation to be changed to match its new requests."""

    node: str
    allocation: Allocation

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class PodRefused(PodDecision, frozen=True):
    """The pod stays Pending. Asks for its `PodScheduled` condition to say why."""

    condition: Condition
    groups: tuple[RefusalGroup, ...] = ()
    already_told: bool = False
    """Whether the pod has this condition already, so that there is nothing to write."""
    nominated: str | None = None
    """The pod's `nominatedNodeName`: the node where it waits for evictions, devices or volumes.

    Empty clears the field, and None leaves it alone.
    """


class FenceRequested(PodDecision, frozen=True):
    """Asks for a fence: a write to the pod that voids every other write that carries the same resourceVersion."""

    condition: Condition | None = None
    record: tuple[str, ...] | None = None
    """The nodes that are to stay recorded on the pod. None leaves them alone."""


class ExtendedClaimNamed(PodDecision, frozen=True):
    """Asks for the pod's status to name the claim that serves its extended resources, or to name none."""

    claim: str = ""
    requests: dict[str, ExtendedRequest] = {}
    reused: dict[str, tuple[ExtendedRequest, ...]] = {}
    """For each request, the init containers that also use its devices."""

    def request_mappings(self) -> list[tuple[str, ExtendedRequest]]:
        """Each request's name, once with every container that uses it."""
        return [(name, each) for name, first in self.requests.items() for each in (first, *self.reused.get(name, ()))]


class ClaimDecision(Decision, frozen=True):
    """A decision about a ResourceClaim, which the allocator carries out."""

    claim: ClaimRef
    version: str

    def about(self) -> About:
        return About("", self.claim.namespace, self.claim.name)

    def is_open(self, claim: Claim | None) -> bool:
        """Whether the decision can still take effect on the claim as it is now."""
        return (claim.version if claim else "") == self.version


class ClaimAssigned(ClaimDecision, frozen=True):
    """Asks for a claim to be allocated, if need be, and reserved for pods. They are bound once a fact shows that."""

    stamp: str
    """A unique value that the allocation's first write leaves on the claim, to tell that write from any other."""
    node: str
    pods: tuple[PodRef, ...]
    allocation: DeviceAllocation | None = None
    """The devices to allocate. None if the claim is allocated already."""
    spec: ClaimSpec | None = None
    """The claim's spec. Set only if the claim is to be created, for the extended resources of its one pod."""

    def about(self) -> About:
        return About(self.node, self.claim.namespace, self.claim.name)

    def is_open(self, claim: Claim | None) -> bool:
        return self.has_stamped(claim) or ClaimDecision.is_open(self, claim)

    def has_stamped(self, claim: Claim | None) -> bool:
        return claim is not None and claim.half_allocated and claim.stamp == self.stamp


class ReleaseRequested(ClaimDecision, frozen=True):
    """Asks for a claim's reservations to be taken back, for pods that have no Binding in flight."""

    uids: tuple[str, ...] = ()
    deallocate: bool = False


class VolumeDecision(Decision, frozen=True):
    pod: PodRef
    node: str
    claim: str
    """The name of the PersistentVolumeClaim, in the pod's namespace."""
    claim_uid: str
    volume: str
    """The name of the PersistentVolume. Empty if one is to be provisioned on the node."""
    version: str
    """The resourceVersion of the volume if one is named, and otherwise of the claim."""

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class VolumeAssigned(VolumeDecision, frozen=True):
    """Asks for a volume to be bound to a claim, or to be provisioned for it on the node."""


class VolumeReleased(VolumeDecision, frozen=True):
    """Takes back a `VolumeAssigned` that has not led to a bound claim."""


class EvictionRequested(Decision, frozen=True):
    pod: PodRef
    node: str
    message: str
    preemptor: PodRef | None = None
    rule: str = ""
    """`deserved` or `fair`, if the preemptor's queue reclaims the pod's room by that rule."""
    queue: str = ""
    preemptor_queue: str = ""
    moved_to: str = ""
    """The node on which room is kept for the pod's replacement, if it is evicted to defragment the cluster."""

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class MemberConfirmed(Decision, frozen=True):
    """The pod's gang has been seen with all required members bound, so the pod is no longer provisional."""

    pod: PodRef
    node: str

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class GroupStatusChanged(Decision, frozen=True):
    api: GroupApi
    namespace: str
    name: str
    version: str
    status: GroupStatus
    api_version: str = ""

    def about(self) -> About:
        return About("", self.namespace, self.name)


class GroupRefused(Decision, frozen=True):
    """Asks for a waiting PodGroup to be told why: by an Event, and by a condition if its API has any."""

    api: GroupApi
    group: PodRef
    version: str
    condition: Condition
    api_version: str = ""

    def about(self) -> About:
        return About.pod(self.group)


class QueueDecision(Decision, frozen=True):
    """A write to a Queue or an ElasticQuota."""

    api: QueueApi
    namespace: str
    name: str

    def about(self) -> About:
        return About("", self.namespace, self.name)


class QueueStatusChanged(QueueDecision, frozen=True):
    """Asks for the queue's status to show its use."""

    version: str
    used: Resources = {}
    unused: tuple[str, ...] = ()
    """The resources that the status shows and the queue no longer uses."""


class QueueHistoryChanged(QueueDecision, frozen=True):
    """Asks for the queue's history to be written to its annotation. It counts once a fact shows it there."""

    history: History


class ReservationStatusChanged(Decision, frozen=True):
    """Asks for the status of a Reservation that names Moorage to be replaced, if it is still at this version."""

    name: str
    version: str
    status: ReservationStatus

    def about(self) -> About:
        return About(self.status.node, name=self.name)


class ProblemFound(Decision, frozen=True):
    """A node, bound pod or network hierarchy has a field that cannot be understood, or asks for the impossible."""

    message: str
    node: str
    node_uid: str = ""
    pod: PodRef | None = None
    reason: str = "InvalidSpec"
    hierarchy: HierarchyObject | None = None
    """The kind, name and uid of the object at fault, if that is neither a node nor a pod."""

    def about(self) -> About:
        if self.hierarchy:
            return About(name=self.hierarchy.name)
        return About.pod(self.pod, self.node) if self.pod else About(self.node)
