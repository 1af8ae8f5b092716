"""What passes between the registrar and a node's enforcer."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.desired import DesiredState, NetworkReport


class DesiredStateSet(Event, frozen=True):
    """All that one node should enforce. Its envelope's epoch and number are its version."""

    family: ClassVar[Family] = Family.DESIRED

    desired: DesiredState


class NetworkReported(Event, frozen=True):
    family: ClassVar[Family] = Family.REPORT

    node: str
    version: tuple[int, int]
    """The epoch and number of the desired state that it answers."""
    report: NetworkReport

    def about(self) -> About:
        return About(self.node)
