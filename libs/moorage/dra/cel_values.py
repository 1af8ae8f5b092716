"""Kubernetes' own CEL types: quantities, versions, addresses and networks.

The library carries no foreign values, so each is wrapped in a map with its kind and its canonical text. Equal values
are then equal maps, and `<` fails as it should.
"""

import ipaddress
import re
from collections.abc import Callable
from typing import Any

from moorage.model.quantities import BILLION, Billionths, parse_exact
from moorage.model.values import InvalidValueError, quote

KIND = "@kind"
_TEXT = "@text"

Wrapped = dict[str, str]
Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Prefix = ipaddress.IPv4Interface | ipaddress.IPv6Interface
_Precedence = tuple[int, int, int, bool, list[tuple[bool, int, str]]]

_QUANTITY = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,18}|[KMGTPE]i|[numkMGTPE]|)")
_WITHOUT_DIGITS = re.compile(r"(?=.)[+-]?\.?(?:[eE]\+?[0-9]{1,18}|[eE]-[0-9]|[KMGT]i|[numkMGTPE]|)")
"""Quantities without a digit, which Kubernetes reads as zero."""
_NUMBER = re.compile(r"0|[1-9][0-9]{0,19}")
_IDENTIFIER = re.compile(r"[0-9A-Za-z-]+")


def wrap_quantity(amount: Billionths) -> Wrapped:
    return {KIND: "quantity", _TEXT: str(amount)}


def quantity(text: str) -> Wrapped:
    if _WITHOUT_DIGITS.fullmatch(text):
        return wrap_quantity(0)
    return wrap_quantity(parse_exact(text))


def is_quantity(text: str) -> bool:
    return bool(_QUANTITY.fullmatch(text) or _WITHOUT_DIGITS.fullmatch(text))


def amount_of(value: Wrapped | int) -> Billionths:
    return value * BILLION if isinstance(value, int) else int(_unwrap(value, "quantity"))


def is_integer(value: Wrapped) -> bool:
    whole, fraction = divmod(amount_of(value), BILLION)
    return fraction == 0 and -(2**63) <= whole < 2**63


def as_integer(value: Wrapped) -> int:
    if not is_integer(value):
        raise InvalidValueError("the quantity is not a 64-bit integer")
    return amount_of(value) // BILLION


def semver(text: str, normalize: bool = False) -> Wrapped:
    """Parses a semantic version. Its build metadata is dropped, since no CEL function can observe it."""
    version, plus, build = (_normalized(text) if normalize else text).partition("+")
    core, minus, prerelease = version.partition("-")
    numbers, labels = core.split("."), prerelease.split(".") if minus else []
    if (
        len(numbers) != 3
        or not all(_IDENTIFIER.fullmatch(label) for label in labels + (build.split(".") if plus else []))
        or not all(_NUMBER.fullmatch(n) and int(n) < 2**64 for n in numbers + list(filter(str.isdigit, labels)))
    ):
        raise InvalidValueError(f"{quote(text)} is not a semantic version such as 1.2.3")
    return {KIND: "version", _TEXT: version}


def precedence(value: Wrapped) -> _Precedence:
    core, _, prerelease = _unwrap(value, "version").partition("-")
    major, minor, patch = map(int, core.split("."))
    labels = [(False, int(label), "") if label.isdigit() else (True, 0, label) for label in prerelease.split(".")]
    return major, minor, patch, not prerelease, labels


def compare(left: Wrapped, right: Wrapped) -> int:
    key: Callable[[Wrapped], Any] = precedence if left.get(KIND) == "version" else amount_of
    first, second = key(left), key(right)
    return int(first > second) - int(first < second)


def ip(text: str) -> Wrapped:
    return {KIND: "address", _TEXT: str(_parse_address(text))}


def address_of(value: Wrapped | str) -> Address:
    return _parse_address(value if isinstance(value, str) else _unwrap(value, "address"))


def is_global_unicast(value: Wrapped) -> bool:
    address = address_of(value)
    special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not special and str(address) != "255.255.255.255"


def is_link_local_multicast(value: Wrapped) -> bool:
    packed = address_of(value).packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0xF == 2


def cidr(text: str) -> Wrapped:
    return {KIND: "network", _TEXT: str(prefix_of(text))}


def prefix_of(value: Wrapped | str) -> Prefix:
    text = value if isinstance(value, str) else _unwrap(value, "network")
    host, _, bits = text.partition("/")
    address = _parse_address(host)
    if not _NUMBER.fullmatch(bits) or int(bits) > address.max_prefixlen:
        raise InvalidValueError(f"{quote(text)} is not a network such as 10.0.0.0/8")
    return ipaddress.ip_interface(f"{address}/{bits}")


def contains_cidr(outer: Wrapped, inner: Wrapped | str) -> bool:
    wide, narrow = prefix_of(outer).network, prefix_of(inner).network
    return narrow.network_address in wide and wide.prefixlen <= narrow.prefixlen


def as_string(value: Wrapped) -> str:
    if value.get(KIND) not in ("address", "network"):
        raise InvalidValueError(f"the {value.get(KIND, 'map')} cannot be made a string")
    return value[_TEXT]


def _unwrap(value: Wrapped, kind: str) -> str:
    if value.get(KIND) != kind:
        raise InvalidValueError(f"expected the type {kind}, found {value.get(KIND, 'map')}")
    return value[_TEXT]


def _normalized(text: str) -> str:
    """Normalizes a loosely written version: `v01.2` becomes `1.2.0`."""
    parts = text.removeprefix("v").split(".", 2)
    for index, part in enumerate(parts):
        if len(part) > 1:
            bare = part.lstrip("0")
            parts[index] = bare if bare[:1].isdigit() else "0" + bare
    if len(parts) < 3 and {"+", "-"} & set(parts[-1]):
        return ""
    return ".".join(parts + ["0"] * (3 - len(parts)))


def _parse_address(text: str) -> Address:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        address = None
    if address is None or "%" in text or getattr(address, "ipv4_mapped", None) is not None:
        raise InvalidValueError(f"{quote(text)} is not a plain IPv4 or IPv6 address")
    return address
