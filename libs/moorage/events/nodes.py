"""What passes between the registrar and a node's enforcer."""

from typing import ClassVar

from moorage.events.base import About, Event, Family
from moorage.model.desired import DesiredState, Flow, NetworkReport, PinningReport
from moorage.model.hardware import GpuUsage, Hardware


class DesiredStateSet(Event, frozen=True):
    """All that one node should enforce. The envelope's epoch and number are the state's version."""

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
    """The epoch and number of the desired state that the report answers. Zeros while nothing is asked for."""
    report: NetworkReport


class TrafficReported(Report, frozen=True):
    """The recent rates of a node's traffic classes.

    Sent when they have changed much, and before the last report expires.
    """

    lifetime_seconds: ClassVar[int] = 20 * 60
    """How long a report stays valid."""

    egress: Flow = Flow()
    ingress: Flow = Flow()


class GpuUsageReported(Report, frozen=True):
    """The mean usage of each of a node's GPUs over a period, by the node's clock. A report may be sent again."""

    since_ms: int
    until_ms: int
    gpus: tuple[GpuUsage, ...] = ()


class PinningReported(Report, frozen=True):
    report: PinningReport
