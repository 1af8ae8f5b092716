"""Outcomes: what came of a decision. They tell why, and may prompt a fence; only facts end a hold."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.pods import PodRef


class Outcome(Event, frozen=True):
    family: ClassVar[Family] = Family.OUTCOME
    pod: PodRef
    version: str
    """The version that the decision named."""

    def about(self) -> About:
        return About.pod(self.pod)


class BindOutcome(Outcome, frozen=True):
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


class PodFenced(Outcome, frozen=True):
    """The pod has left the version, by this write or another."""


class StatusWriteFailed(Outcome, frozen=True):
    message: str
