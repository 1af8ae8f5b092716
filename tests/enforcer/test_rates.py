from itertools import pairwise

from moorage.enforcer.rates import Rates
from moorage.enforcer.tc.routing import Counts
from moorage.enforcer.tc.traffic import Series, Traffic
from moorage.events.nodes import TrafficReported
from moorage.model.desired import Flow
from moorage.model.network import Direction, Level

CAPACITY = 10**9
DAY = 24 * 3600


def reports(rate_at, seconds, rates=None):
    """By time, of a node whose BE class sends at that rate, and that is checked every five seconds."""
    rates, traffic, sent, found = rates or Rates("n", 15), Traffic(), 0, {}
    traffic.capacities[Direction.EGRESS] = CAPACITY
    for now in range(5, seconds, 5):
        sent += 5 * rate_at(now) // 8
        traffic.by_class, traffic.read_at = {Series("eth0", Direction.EGRESS, Level.BE): Counts(sent)}, now
        if report := rates.measure(traffic):
            found[now] = report
    return found


def test_a_large_change_is_reported_at_once_and_a_small_one_is_not():
    found = reports(lambda now: 8_000_000 if now <= 50 else 16_000_000 if now <= 95 else 400_000_000, 600)
    assert {now: report.egress for now, report in found.items()} == {
        20: Flow(CAPACITY, (0, 0, 8_000_000)),
        110: Flow(CAPACITY, (0, 0, 400_000_000)),
    }


def test_a_restless_node_keeps_to_its_allowance_and_a_steady_one_never_expires():
    assert 140 < len(reports(lambda now: CAPACITY * (now // 45 % 2), DAY)) <= 150
    steady = list(reports(lambda now: 0, DAY))
    assert len(steady) == 96
    assert max(b - a for a, b in pairwise(steady)) < TrafficReported.lifetime_seconds


def test_a_counter_that_starts_again_gives_no_negative_rate():
    assert reports(lambda now: -(10**9), 30)[20].egress.rates == (0, 0, 0)


def test_rates_are_withdrawn_once_when_shaping_ends():
    rates = Rates("n", 15)
    assert rates.withdraw() is None
    reports(lambda now: 8, 30, rates)
    assert [rates.withdraw(), rates.withdraw()] == [TrafficReported("n"), None]
