"""Outcomes: what came of a decision. They tell why, and may prompt a fence; only facts end a hold."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.claims import ClaimRef
from moorage.model.pods import PodRef


class Outcome(Event, frozen=True):
    family: ClassVar[Family] = Family.OUTCOME


class PodOutcome(Outcome, frozen=True):
    pod: PodRef
    version: str
    """The version that the decision named."""

    def about(self) -> About:
        return About.pod(self.pod)


class BindOutcome(PodOutcome, frozen=True):
    node: str

    def about(self) -> About:
        return About.pod(self.pod, self.node)


class PodBound(BindOutcome, frozen=True):
    pass


class BindVoided(BindOutcome, frozen=True):
    """The pod has changed or gone since the decision, so the Binding can never succeed."""

    message: str


class BindFailed(BindOutcome, frozen=True):
    """The Binding was refused, or went unanswered. Until the pod is fenced, it may yet succeed."""

    message: str


class PodFenced(PodOutcome, frozen=True):
    """The pod has left the version, by this write or another."""


class StatusWriteFailed(PodOutcome, frozen=True):
    message: str


class ClaimWriteFailed(Outcome, frozen=True):
    """The allocator has given up a decision. If that has stamped the claim, it may yet allocate it until a fence."""

    claim: ClaimRef
    version: str
    message: str

    def about(self) -> About:
        return About("", self.claim.namespace, self.claim.name)
