"""Decisions: what the planner wants written to Kubernetes. They can be carried out in any order, and repeated."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.claims import Claim, ClaimRef, ClaimSpec, DeviceAllocation
from moorage.model.gangs import GroupApi, GroupStatus
from moorage.model.placements import Allocation, Condition, NodeScore, Placement, RefusalGroup
from moorage.model.pods import ExtendedRequest, PodRef
from moorage.model.values import Value


class Step(Value, frozen=True):
    """Enough to derive an event again: feed that planner the log up to `seen`, and step once."""

    epoch: int
    number: int
    seen: int


class Decision(Event, frozen=True):
    family: ClassVar[Family] = Family.DECISION
    step: Step


class PodDecision(Decision, frozen=True):
    pod: PodRef
    version: str
    """The write must carry this resourceVersion, so that any later change to the pod voids it."""

    def about(self) -> About:
        return About.pod(self.pod)


class PodPlaced(PodDecision, frozen=True):
    placement: Placement
    resource_spec: str = ""
    candidates: int = 0
    """How many nodes passed every rule but those of zones and devices, which are asked only about the best."""
    scores: tuple[NodeScore, ...] = ()
    """The chosen node first, then the runners-up."""
    provisional: bool | None = None
    """For a member of a gang: whether it is to be released if the gang never becomes whole."""

    def about(self) -> About:
        return About.pod(self.pod, self.placement.node)


class PodResized(PodDecision, frozen=True):
    node: str
    allocation: Allocation

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class PodRefused(PodDecision, frozen=True):
    condition: Condition
    groups: tuple[RefusalGroup, ...] = ()
    already_told: bool = False
    """The pod has this condition, so there is nothing to write."""
    nominated: str | None = None
    """The node where it waits for evictions, devices or volumes. Empty clears the field, and None leaves it alone."""


class FenceRequested(PodDecision, frozen=True):
    """Asks for a write that voids every other write that carries the same version."""

    condition: Condition | None = None


class ExtendedClaimNamed(PodDecision, frozen=True):
    """Asks for the pod's status to name the claim that stands for its extended resources, or none."""

    claim: str = ""
    requests: dict[str, ExtendedRequest] = {}
    reused: dict[str, tuple[ExtendedRequest, ...]] = {}
    """By request, the init containers that also use its devices."""

    def request_mappings(self) -> list[tuple[str, ExtendedRequest]]:
        """Each request's name, once with every container that uses it."""
        return [(name, each) for name, first in self.requests.items() for each in (first, *self.reused.get(name, ()))]


class ClaimDecision(Decision, frozen=True):
    """For the allocator."""

    claim: ClaimRef
    version: str

    def about(self) -> About:
        return About("", self.claim.namespace, self.claim.name)

    def is_open(self, claim: Claim | None) -> bool:
        """Whether it can still take effect on the claim as it is now."""
        return (claim.version if claim else "") == self.version


class ClaimAssigned(ClaimDecision, frozen=True):
    """Reserves a claim for pods. They are placed once that has been seen as a fact."""

    stamp: str
    """The first write leaves it on the claim, which tells that write from any other."""
    node: str
    pods: tuple[PodRef, ...]
    allocation: DeviceAllocation | None = None
    """None if the claim has one."""
    spec: ClaimSpec | None = None
    """Set if the claim is to be created, for the extended resources of its one pod."""

    def about(self) -> About:
        return About(self.node, self.claim.namespace, self.claim.name)

    def is_open(self, claim: Claim | None) -> bool:
        return self.has_stamped(claim) or ClaimDecision.is_open(self, claim)

    def has_stamped(self, claim: Claim | None) -> bool:
        return claim is not None and claim.half_allocated and claim.stamp == self.stamp


class ReleaseRequested(ClaimDecision, frozen=True):
    """Takes back the reservations of pods that no Binding is in flight for."""

    uids: tuple[str, ...] = ()
    deallocate: bool = False


class VolumeDecision(Decision, frozen=True):
    pod: PodRef
    node: str
    claim: str
    """In the pod's namespace."""
    claim_uid: str
    volume: str
    """Empty for one that is to be provisioned on the node."""
    version: str
    """Of the volume if one is named, and otherwise of the claim."""

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class VolumeAssigned(VolumeDecision, frozen=True):
    pass


class VolumeReleased(VolumeDecision, frozen=True):
    """Takes an assignment back that has not led to a bound claim."""


class EvictionRequested(Decision, frozen=True):
    pod: PodRef
    node: str
    message: str
    preemptor: PodRef | None = None

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class MemberConfirmed(Decision, frozen=True):
    """The pod's gang has been seen whole, so the pod is no longer provisional."""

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


class ProblemFound(Decision, frozen=True):
    """A node, or a pod that is already bound, has a field that cannot be understood or a wish that cannot be met."""

    message: str
    node: str
    node_uid: str = ""
    pod: PodRef | None = None
    reason: str = "InvalidSpec"

    def about(self) -> About:
        return About.pod(self.pod, self.node) if self.pod else About(self.node)
