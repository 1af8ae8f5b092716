"""What passes between the registrar and a node's enforcer."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.desired import DesiredState, NetworkReport, PinningReport
from moorage.model.hardware import Hardware


class DesiredStateSet(Event, frozen=True):
    """All that one node should enforce. Its envelope's epoch and number are its version."""

    family: ClassVar[Family] = Family.DESIRED

    desired: DesiredState


class Report(Event, frozen=True):
    family: ClassVar[Family] = Family.REPORT

    node: str

    def about(self) -> About:
        return About(self.node)


class HardwareReported(Report, frozen=True):
    hardware: Hardware


class NetworkReported(Report, frozen=True):
    version: tuple[int, int]
    """The epoch and number of the desired state that it answers. Zeros while nothing is asked for."""
    report: NetworkReport


class PinningReported(Report, frozen=True):
    report: PinningReport
