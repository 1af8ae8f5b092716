"""Computes each traffic class's guarantee and ceiling, from percentages and quantities."""

from typing import NamedTuple

from moorage.model.network import BitsPerSecond, Direction, Level, NetworkQos, describe_rate

SLOWEST = 8_000
"""The lowest rate that a class is given, since HTB takes no rate of zero."""

_LARGEST_KEEP_ALIVE = 10_000_000


class Band(NamedTuple):
    """A traffic class's guaranteed rate and its ceiling."""

    guarantee: BitsPerSecond
    ceiling: BitsPerSecond


def asked_bands(
    qos: NetworkQos, direction: Direction, total: BitsPerSecond, room: BitsPerSecond
) -> tuple[dict[Level, Band], list[str]]:
    """The configured rates of the enabled classes, fitted into `room`, and a note on each setting that was adjusted."""
    bands, notes = {}, []
    for level, each in ((Level.LS, qos.ls), (Level.BE, qos.be)):
        if each.enable:
            request, limit = each.request_and_limit(direction, total)
            if 0 < limit < request:
                notes.append(f"the {direction} request of {level.name} is above its limit, and is lowered to that")
            ceiling = min(limit or request, room)  # as in Koordinator, a limit of zero means no borrowing
            bands[level] = Band(min(request, limit or request), ceiling)
    if (asked := sum(band.guarantee for band in bands.values())) > room:
        if asked > total:
            sums = f"{describe_rate(asked)} of {describe_rate(total)}"
            notes.append(f"the {direction} requests add up to {sums}, and are scaled down")
        bands = {level: band._replace(guarantee=band.guarantee * room // asked) for level, band in bands.items()}
    return bands, notes


def class_bands(
    qos: NetworkQos, direction: Direction, total: BitsPerSecond, root: BitsPerSecond
) -> tuple[dict[Level, Band], list[str]]:
    """The rates of all three classes, and notes on adjusted settings.

    Every class gets enough to keep its connections alive, and SYSTEM what the others leave of `root`.
    """
    keep_alive = max(min(total // 100, _LARGEST_KEEP_ALIVE), SLOWEST)
    asked, notes = asked_bands(qos, direction, total, root)
    bands = {}
    for level in (Level.LS, Level.BE):
        guarantee, ceiling = asked.get(level, Band(0, root))
        ceiling = max(ceiling or keep_alive, SLOWEST)
        bands[level] = Band(max(guarantee or min(keep_alive, ceiling), SLOWEST), ceiling)
    # HTB serves every guarantee whatever the root's ceiling, so together they must stay within it.
    if (excess := sum(band.guarantee for band in bands.values()) + keep_alive - root) > 0:
        level, band = max(bands.items(), key=lambda item: item[1].guarantee)
        bands[level] = band._replace(guarantee=max(band.guarantee - excess, SLOWEST))
    left = root - sum(band.guarantee for band in bands.values())
    return {Level.SYSTEM: Band(max(left, SLOWEST), root)} | bands, notes
