"""CPU sets: integers with one bit per CPU in memory, and Linux's list format (`0-3,8`) on the wire."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from moorage.model.values import InvalidValueError, quote

CpuSet = int

HIGHEST_CPU = 65535
_RANGE = re.compile(r"\s*([0-9]{1,5})(?:-([0-9]{1,5}))?\s*")


@lru_cache(maxsize=8192)
def parse_cpus(text: str) -> CpuSet:
    cpus = 0
    for part in text.split(",") if text.strip() else ():
        match = _RANGE.fullmatch(part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last <= HIGHEST_CPU:
            raise InvalidValueError(f"{quote(text)} is not a CPU list such as 0-3,8 with ids up to {HIGHEST_CPU}")
        cpus |= (2 << last) - (1 << first)
    return cpus


def format_cpus(cpus: CpuSet) -> str:
    firsts, lasts = members(cpus & ~(cpus << 1)), members(cpus & ~(cpus >> 1))
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


def members(cpus: CpuSet) -> Iterator[int]:
    """The CPU ids in the set, in ascending order."""
    while cpus:
        yield lowest(cpus).bit_length() - 1
        cpus &= cpus - 1


def lowest(cpus: CpuSet) -> CpuSet:
    return cpus & -cpus


def union(sets: Iterable[CpuSet]) -> CpuSet:
    result = 0
    for cpus in sets:
        result |= cpus
    return result
