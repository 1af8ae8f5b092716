"""The rates up to which the eBPF back end lets a traffic class's packets go round the HTB tree."""

from collections.abc import Mapping
from typing import NamedTuple

from moorage.model.network import BitsPerSecond, Level
from moorage.netqos.bands import Band

_PERCENT = 90
"""Of the least that HTB gives the class, so that a flood stays in its queue, and what goes round cannot fill it."""
_DEBTS_PER_SECOND = 500
_LEAST_DEBT_BYTES = 32_000


class UnqueuedRates(NamedTuple):
    """A packet goes round the tree while its class is within both of its rates. A rate that is left out is no limit."""

    ceilings: dict[Level, BitsPerSecond]
    """For the class's own traffic."""
    shares: dict[Level, BitsPerSecond]
    """For the traffic of the class and of those above it: what the guarantees of the classes below leave."""
    most_debt: int
    """How many of a class's bytes may have gone round the tree, and be yet to be charged to it."""


def unqueued_rates(bands: Mapping[Level, Band], *, has_classes: bool) -> UnqueuedRates:
    """Without classes only pod limits are enforced, and no other traffic waits."""
    if not has_classes:
        return UnqueuedRates({}, {}, 0)
    root = bands[Level.SYSTEM].ceiling
    shares = {level: root - sum(band.guarantee for lower, band in bands.items() if lower > level) for level in bands}
    ceilings = {level: band.ceiling for level, band in bands.items() if band.ceiling < shares[level]}
    most_debt = min(max(root // 8 // _DEBTS_PER_SECOND, _LEAST_DEBT_BYTES), 2**31)
    return UnqueuedRates(_lowered(ceilings), _lowered(shares), most_debt)


def _lowered(rates: Mapping[Level, BitsPerSecond]) -> dict[Level, BitsPerSecond]:
    return {level: max(rate * _PERCENT // 100, 1_000) for level, rate in rates.items()}
