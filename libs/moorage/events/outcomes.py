"""Outcomes: what came of a decision. They give reasons and may prompt a fence, but none overrules a fact."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.events.decisions import Step
from moorage.model.claims import ClaimRef
from moorage.model.pods import PodRef


class Outcome(Event, frozen=True):
    family: ClassVar[Family] = Family.OUTCOME


class PodOutcome(Outcome, frozen=True):
    pod: PodRef
    version: str
    """The pod's resourceVersion that the decision named."""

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
    refused: Step | None = None
    """The decision's step, if the API server refused every request that was or will be made for that one message."""


class PodFenced(PodOutcome, frozen=True):
    """The pod no longer has the fenced resourceVersion, whether the fence or another write changed it."""


class StatusWriteFailed(PodOutcome, frozen=True):
    message: str


class ClaimWriteFailed(Outcome, frozen=True):
    """The allocator has given up on a decision.

    If the decision's first write has stamped the claim, its second may still allocate the claim, until that is fenced.
    """

    claim: ClaimRef
    version: str
    message: str

    def about(self) -> About:
        return About("", self.claim.namespace, self.claim.name)
