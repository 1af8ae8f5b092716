"""Kubernetes quantities as integers: millicores for CPU, whole units (bytes, devices) for the rest."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from moorage.model.values import InvalidValueError, quote

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
HUGEPAGES_PREFIX = "hugepages-"

MILLICORES_PER_CPU = 1000
LARGEST = 2**60
"""Larger amounts are read as this one, so that arithmetic on them stays within 64 bits."""

BILLION = 10**9

Resources = dict[str, int]
Billionths = int

_BINARY = {"Ei": 2**60, "Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[0-9]{1,64}\.?[0-9]{0,64}|\.[0-9]{1,64}))"
    r"(?:[eE](?P<exponent>[+-]?[0-9]{1,3})|(?P<suffix>[KMGTPE]i|[numkMGTPE]|))"
)


@lru_cache(maxsize=4096)
def parse_amount(resource: str, text: str) -> int:
    """A quantity as an integer in the resource's unit. Rounds up, as Kubernetes does."""
    value = _value_of(text)
    if value is None or value < 0:
        raise _not_a_quantity(resource, text)
    return min(math.ceil(value * (MILLICORES_PER_CPU if resource == CPU else 1)), LARGEST)


@lru_cache(maxsize=4096)
def parse_exact(text: str) -> Billionths:
    """A quantity in billionths, the finest precision that Kubernetes keeps. It may be negative."""
    value = _value_of(text)
    if value is None:
        raise _not_a_quantity("the amount", text)
    return math.ceil(abs(value) * BILLION) * (-1 if value < 0 else 1)


def format_exact(amount: Billionths) -> str:
    """The amount as the shortest quantity that has no decimal point."""
    units = {suffix: unit * BILLION for suffix, unit in _BINARY.items() if amount >= 2**20 * BILLION}
    units |= {suffix: 10 ** (power + 9) for suffix, power in reversed(_DECIMAL.items())}
    return min((f"{amount // unit}{suffix}" for suffix, unit in units.items() if amount % unit == 0), key=len)


def parse_resources(quantities: Mapping[str, str | float]) -> Resources:
    return {name: parse_amount(name, str(text)) for name, text in sorted(quantities.items())}


def format_amount(resource: str, amount: int) -> str:
    """The exact amount, spelled as Kubernetes would."""
    if resource == CPU:
        whole, fraction = divmod(amount, MILLICORES_PER_CPU)
        return f"{amount}m" if fraction else str(whole)
    if amount and _is_bytes(resource):
        for suffix, unit in _BINARY.items():
            if amount % unit == 0:
                return f"{amount // unit}{suffix}"
    return str(amount)


def describe_amount(resource: str, amount: int) -> str:
    """The amount for a message. An uneven number of bytes is rounded down so that it is easy to read."""
    if _is_bytes(resource):
        for suffix, unit in _BINARY.items():
            if amount >= unit:
                return f"{amount * 100 // unit / 100:g}{suffix}"
    return format_amount(resource, amount)


def smallest_share(resource: str) -> int:
    """The unit in which a resource can be divided between zones."""
    if resource.startswith(HUGEPAGES_PREFIX):
        return max(parse_amount(resource, resource.removeprefix(HUGEPAGES_PREFIX)), 1)
    return 1


def add(left: Resources, right: Resources) -> Resources:
    return left | {name: left.get(name, 0) + amount for name, amount in right.items()}


def larger(left: Resources, right: Resources) -> Resources:
    return left | {name: max(left.get(name, 0), amount) for name, amount in right.items()}


def _is_bytes(resource: str) -> bool:
    return resource in (MEMORY, "ephemeral-storage") or resource.startswith(HUGEPAGES_PREFIX)


def _value_of(text: str) -> Fraction | None:
    match = _QUANTITY.fullmatch(text)
    if match is None:
        return None
    if match["suffix"] in _BINARY:
        return Fraction(match["number"]) * _BINARY[match["suffix"]]
    return Fraction(match["number"]) * Fraction(10) ** int(match["exponent"] or _DECIMAL[match["suffix"]])


def _not_a_quantity(what: str, text: str) -> InvalidValueError:
    return InvalidValueError(f"{what} is {quote(text)}, which is not a quantity such as 500m, 2 or 4Gi")
