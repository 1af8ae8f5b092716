"""Decisions: what the planner wants written to Kubernetes. Binders carry them out in any order, any number of times."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.placements import Condition, NodeScore, Placement, RefusalGroup
from moorage.model.pods import PodRef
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
    feasible_nodes: int = 0
    scores: tuple[NodeScore, ...] = ()
    """The chosen node first, then the runners-up."""

    def about(self) -> About:
        return About.pod(self.pod, self.placement.node)


class PodRefused(PodDecision, frozen=True):
    condition: Condition
    groups: tuple[RefusalGroup, ...] = ()
    already_told: bool = False
    """The pod has this condition, so there is nothing to write."""


class FenceRequested(PodDecision, frozen=True):
    """Asks for a write that voids every other write that carries the same version."""

    condition: Condition | None = None


class ProblemFound(Decision, frozen=True):
    """A node, or a pod that is already bound, has a field that cannot be understood."""

    message: str
    node: str
    node_uid: str = ""
    pod: PodRef | None = None

    def about(self) -> About:
        return About.pod(self.pod, self.node) if self.pod else About(self.node)
