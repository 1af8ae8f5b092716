"""Turns the traffic classes' byte counters into rates, and picks the few that are worth reporting to the log.

Every node writes to the same log, so each has an allowance: a few reports at once, then one in ten minutes.
"""

from moorage.enforcer.tc.traffic import Series, Traffic
from moorage.events.nodes import TrafficReported
from moorage.model.desired import Flow
from moorage.model.network import Direction, Level

_BURST = 6
_SECONDS_PER_REPORT = 600
_RENEW_SECONDS = TrafficReported.lifetime_seconds * 3 // 4
_NOTABLE_PERCENT = 5
"""By how much of the capacity a rate must change to be reported."""


class Rates:
    def __init__(self, node: str, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._sent: dict[Series, int] = {}
        self._read_at: float | None = None
        self._reported, self._reported_at = TrafficReported(node), 0.0
        self._allowance = float(_BURST)

    def measure(self, traffic: Traffic) -> TrafficReported | None:
        """The mean rates since the last measurement, or None if they are not to be reported."""
        seconds = 0.0 if self._read_at is None else traffic.read_at - self._read_at
        if self._sent and seconds < self._window_seconds:
            return None
        before, self._read_at = self._sent, traffic.read_at
        self._sent = {series: counts.sent_bytes for series, counts in traffic.by_class.items()}
        self._allowance = min(self._allowance + seconds / _SECONDS_PER_REPORT, _BURST)
        if not before:
            return None

        def flow(direction: Direction) -> Flow:
            carried = dict.fromkeys(Level, 0)
            for series, sent in self._sent.items():
                if series.direction is direction:  # a counter starts again when its tree is built anew
                    carried[series.level] += max(sent - before.get(series, sent), 0)
            system, ls, be = (round(8 * count / seconds) for count in carried.values())
            return Flow(traffic.capacities[direction], (system, ls, be))

        last, report = self._reported, TrafficReported(self._reported.node, *map(flow, Direction))
        changed = _differ(report.egress, last.egress) or _differ(report.ingress, last.ingress)
        expiring = traffic.read_at - self._reported_at >= _RENEW_SECONDS
        if not (changed or expiring) or self._allowance < 1:
            return None
        self._reported, self._reported_at = report, traffic.read_at
        self._allowance -= 1
        return report

    def withdraw(self) -> TrafficReported | None:
        """The report for a node that is no longer shaped: an empty one, or None if the last report was empty too."""
        last, self._reported, self._sent = self._reported, TrafficReported(self._reported.node), {}
        return None if last == self._reported else self._reported


def _differ(one: Flow, other: Flow) -> bool:
    moved = max(abs(a - b) for a, b in zip(one.rates, other.rates, strict=True))
    return one.capacity != other.capacity or 100 * moved > _NOTABLE_PERCENT * one.capacity
