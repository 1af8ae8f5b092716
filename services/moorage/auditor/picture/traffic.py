"""Each node's latest traffic report until it expires, and their sum."""

from collections import OrderedDict

from moorage.auditor.picture.shapes import Traffic
from moorage.events.nodes import TrafficReported
from moorage.model.desired import Flow

LIFETIME_MS = TrafficReported.lifetime_seconds * 1000


class TrafficBook:
    def __init__(self) -> None:
        self._reports: OrderedDict[str, tuple[int, TrafficReported]] = OrderedDict()
        """Each node's latest report with its time, oldest first."""
        self._egress = self._ingress = Flow()

    def record(self, report: TrafficReported, time_ms: int) -> None:
        self.forget(report.node)
        if report.egress.capacity or report.ingress.capacity:
            self._reports[report.node] = time_ms, report
            self._count(report, +1)

    def forget(self, node: str) -> None:
        if known := self._reports.pop(node, None):
            self._count(known[1], -1)

    def expire(self, now_ms: int) -> None:
        while (oldest := next(iter(self._reports.values()), None)) and now_ms - oldest[0] > LIFETIME_MS:
            self.forget(oldest[1].node)

    def of(self, node: str) -> Traffic | None:
        known = self._reports.get(node)
        return Traffic(known[1].egress, known[1].ingress) if known else None

    def total(self) -> Traffic | None:
        return Traffic(self._egress, self._ingress, len(self._reports)) if self._reports else None

    def _count(self, report: TrafficReported, sign: int) -> None:
        self._egress, self._ingress = _add(self._egress, report.egress, sign), _add(self._ingress, report.ingress, sign)


def _add(total: Flow, flow: Flow, sign: int) -> Flow:
    system, ls, be = (a + sign * b for a, b in zip(total.rates, flow.rates, strict=True))
    return Flow(total.capacity + sign * flow.capacity, (system, ls, be))
