"""What shadow mode reports: another scheduler's decision on a pod, beside Moorage's."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.placements import Condition
from moorage.model.pods import PodRef
from moorage.model.values import Value


class Choice(Value, frozen=True):
    """What one scheduler does with a pod: a node and what follows from it, or else a refusal."""

    node: str = ""
    refusal: Condition | None = None
    cpu_zones: tuple[int, ...] = ()
    """The NUMA zones of its CPUs. Empty if they are not known, or it neither has nor asks for particular ones."""
    device_zones: tuple[int, ...] = ()
    stranded_gpus: int = 0
    """By how many the placement raises the free GPUs that lack CPUs or memory."""
    fragmented_gpus: int = 0
    """By how many it raises the free GPUs on nodes where some are taken. Filling such a node lowers them."""

    @property
    def straddles(self) -> bool:
        return bool(self.device_zones) and len({*self.cpu_zones, *self.device_zones}) > 1


class PodShadowed(Event, frozen=True):
    """A pod that another scheduler has bound or refused, and what Moorage would have done just before."""

    family: ClassVar[Family] = Family.REPORT

    pod: PodRef
    scheduler: str
    actual: Choice
    moorage: Choice

    def about(self) -> About:
        return About.pod(self.pod, self.actual.node)


class GangShadowed(Event, frozen=True):
    """A gang whose members another scheduler has bound in more racks than they need."""

    family: ClassVar[Family] = Family.REPORT

    gang: str
    pods: int
    racks: int
    fewest_racks: int
    """The fewest in which a trial has found room for them all."""
    racks_under_moorage: int
    """Zero if Moorage would not have placed them all."""


class RuleShadowed(Event, frozen=True):
    """A pod or node has a rule that Moorage would refuse."""

    family: ClassVar[Family] = Family.REPORT

    holder: str
    """Such as `pod default/web` or `node a`."""
    message: str
