"""A plan: the placements of a committed statement, while its pods wait for their claims and volumes."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from moorage._compat import keep_old_members
from moorage.events.decisions import ClaimAssigned, ExtendedClaimNamed, PodPlaced, Step
from moorage.model.claims import DeviceAllocation
from moorage.model.pods import ExtendedRequest
from moorage.model.values import Value
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling._results import STORAGE, claim_topic, volume_claim_topic, volume_topic


class State(NamedTuple):
    """How far one claim or volume of a plan has come. With no field set, it is ready."""

    waiting: str = ""
    failure: str = ""
    lost: bool = False
    """Another write to the claim came first. That is nobody's fault, so the pods are placed again at once."""


@keep_old_members
class Reservation(Value, frozen=True):
    """A claim that must be allocated with these devices, and reserved for these pods."""

    claim: str
    allocation: DeviceAllocation
    uids: tuple[str, ...]

    def state(self, claims: ClaimCache) -> State:
        claim, hold = claims.stored.get(self.claim), claims.holds.get(self.claim)
        reserved = claim is not None and set(self.uids) <= set(claim.reserved_for)
        if not (claim and reserved and claim.allocation and claim.allocation.same_devices(self.allocation)):
            if hold and isinstance(hold.decision, ClaimAssigned):
                return State(f"the claim {self.claim} has yet to be reserved; is an allocator running?")
            return State(lost=True)
        waiting = ""
        for result in claim.allocation.results:
            true = claim.conditions.get(result.key) or claim.conditions.get(f"{result}#", ())
            if failed := next((each for each in result.failure_conditions if each in true), None):
                return State(failure=f"The device {result} of the claim {self.claim} reports {failed}")
            if unmet := next((each for each in result.binding_conditions if each not in true), None):
                waiting = waiting or f"the device {result} of the claim {self.claim} has yet to report {unmet}"
        return State(waiting)


class Member(Value, frozen=True):
    """One pod of a plan, with the claim that Moorage makes for its extended resources, if any."""

    decision: PodPlaced
    """The decision to send when all is ready, with the step and the pod's version of that time."""
    extended_claim: str = ""
    requests: dict[str, ExtendedRequest] = {}
    reused: dict[str, tuple[ExtendedRequest, ...]] = {}

    @property
    def uid(self) -> str:
        return self.decision.pod.uid

    def naming(self, step: Step, version: str) -> ExtendedClaimNamed:
        """The decision that writes `extended_claim` into the pod's status."""
        return ExtendedClaimNamed(step, self.decision.pod, version, self.extended_claim, self.requests, self.reused)


class Plan(Value, frozen=True, tag="Plan"):
    """Pods that are bound together once all their claims and volumes are ready, or given up at `deadline_ms`."""

    members: tuple[Member, ...]
    reservations: tuple[Reservation, ...]
    due_ms: int
    """When to tell the pods what they are waiting for."""
    deadline_ms: int
    asked: dict[str, str] = {}
    """The version at which each write was last requested: by uid for a pod's status, or by `VolumeStep.key`."""
    failure: str = ""
    in_flight: ClassVar[bool] = False

    @property
    def key(self) -> str:
        return self.members[0].uid

    @property
    def topics(self) -> list[str]:
        """The topics whose change may advance the plan."""
        return list(dict.fromkeys(topic for topic, _ in self.concerns()))

    def concerns(self) -> Iterator[tuple[str, str]]:
        """Each topic, with the uid of a member that it may advance."""
        for reservation in self.reservations:
            yield claim_topic(reservation.claim), reservation.uids[0]
        for member in self.members:
            for choice in member.decision.placement.volumes:
                yield STORAGE, self.key  # a volume that is being provisioned has no name yet
                yield volume_claim_topic(choice.claim), member.uid
                yield from [(volume_topic(choice.volume), member.uid)] if choice.volume else []
