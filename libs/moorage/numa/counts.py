"""Sets of reachable totals, as integers: bit n says that a total of n can be made exactly.

Whole cores come in different sizes, so having enough CPUs does not mean that a count can be made of them.
"""

from collections.abc import Iterable

from moorage.model.cpusets import members

Counts = int

ONLY_ZERO: Counts = 1


def of_parts(sizes: Iterable[int]) -> Counts:
    counts = ONLY_ZERO
    for size in sizes:
        counts |= counts << size
    return counts


def up_to(counts: Counts, limit: int) -> Counts:
    return counts & ((2 << limit) - 1) if counts.bit_length() > limit else counts


def combined(sets: Iterable[Counts]) -> Counts:
    """The totals that come of taking one count from each set."""
    totals = ONLY_ZERO
    for counts in sets:
        before, totals = totals, 0
        for count in members(counts):
            totals |= before << count
    return totals


def has(counts: Counts, total: int) -> bool:
    return total >= 0 and bool(counts >> total & 1)
