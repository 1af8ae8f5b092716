"""Divides a request between the zones that were chosen for it."""

from collections.abc import Sequence

from moorage.model.cpusets import members
from moorage.numa import counts
from moorage.numa.counts import Counts


def share_evenly(amount: int, free: Sequence[int], unit: int = 1) -> list[int]:
    """Divides `amount` between zones as evenly as their free room allows.

    The zone with least room goes first and takes its fair part of what is left, or all that it has. The shares add up
    to less than `amount` only if the free room does.
    """
    shares = [0] * len(free)
    units = -(-amount // unit)
    for done, zone in enumerate(sorted(range(len(free)), key=free.__getitem__)):
        taken = min(free[zone] // unit, units // (len(free) - done))
        shares[zone] = taken * unit
        units -= taken
    return shares


def share_cpus(total: int, offers: Sequence[Counts], *, evenly: bool) -> list[int]:
    """Divides `total` CPUs between zones, whose offers must be able to make that total.

    Each zone takes a count that it can make and that leaves one which the others can make. Unless `evenly`, the
    roomiest zone goes first and takes all it can.
    """
    direction = 1 if evenly else -1
    order = sorted(range(len(offers)), key=lambda zone: direction * offers[zone].bit_length())
    others = [counts.ONLY_ZERO]
    for zone in reversed(order[1:]):
        others.append(counts.combined([others[-1], offers[zone]]))
    shares = [0] * len(offers)
    for done, zone in enumerate(order):
        rest = others.pop()
        possible = [count for count in members(offers[zone]) if counts.has(rest, total - count)]
        fair = total // (len(order) - done) if evenly else total
        shares[zone] = max((count for count in possible if count <= fair), default=possible[0])
        total -= shares[zone]
    return shares
