"""The expressions that rules are made of. Each loads into, or reads from, a run of 32-bit registers."""

import sys
from enum import IntEnum

from moorage._compat import keep_old_names
from moorage.enforcer.nft.codec import attribute, nested

keep_old_names(__name__)

KEY = 8
"""The first register of a value that is compared or looked up. The longest, an IPv6 flow, takes eleven."""
DATA = 20
"""The register for a map's value."""

_VERDICT = 0
_ACCEPT = 1


class Meta(IntEnum):
    """The keys of nftables' `meta` expression."""

    ETHER_TYPE = 1
    PRIORITY = 2
    INPUT_INTERFACE = 4
    OUTPUT_INTERFACE = 5
    FAMILY = 15
    TRANSPORT = 16


class Header(IntEnum):
    """The packet headers that a `payload` expression can read."""

    NETWORK = 1
    TRANSPORT = 2


def native(value: int, size: int = 4) -> bytes:
    """An integer in the machine's byte order, which priorities, interface indexes and cgroup ids are in."""
    return value.to_bytes(size, sys.byteorder)


def meta(key: Meta, register: int = KEY) -> bytes:
    return _expression("meta", attribute(2, key), attribute(1, register))


def payload(header: Header, offset: int, size: int, register: int = KEY) -> bytes:
    return _expression(
        "payload", attribute(1, register), attribute(2, header), attribute(3, offset), attribute(4, size)
    )


def socket_cgroup(level: int) -> bytes:
    """Loads the id of the socket's ancestor cgroup at that depth."""
    return _expression("socket", attribute(1, 3), attribute(2, KEY), attribute(3, level))


def masked(mask: bytes) -> bytes:
    registers = attribute(1, KEY), attribute(2, KEY), attribute(3, len(mask))
    return _expression("bitwise", *registers, _value(4, mask), _value(5, bytes(len(mask))))


def equals(value: bytes, *, negated: bool = False) -> bytes:
    return _expression("cmp", attribute(1, KEY), attribute(2, int(negated)), _value(3, value))


def priority_from(name: str) -> bytes:
    """Sets the packet's priority to what the map holds for the key. The rule ends here if it holds nothing."""
    lookup = _expression("lookup", attribute(1, name), attribute(2, KEY), attribute(3, DATA))
    return lookup + _expression("meta", attribute(2, Meta.PRIORITY), attribute(3, DATA))


def remember_priority(name: str) -> bytes:
    """Stores the packet's priority in a map, under the key.

    The priority is read back from the packet: `nft list` aborts on a rule that stores what a lookup returned.
    """
    update = attribute(1, name), attribute(3, 1), attribute(4, KEY), attribute(5, DATA)
    return meta(Meta.PRIORITY, DATA) + _expression("dynset", *update)


def counter() -> bytes:
    return _expression("counter")


def accept() -> bytes:
    return _expression("immediate", attribute(1, _VERDICT), nested(2, nested(2, attribute(1, _ACCEPT))))


def forward_to(interface: int) -> bytes:
    return _expression("immediate", attribute(1, KEY), _value(2, native(interface))) + _expression(
        "fwd", attribute(1, KEY)
    )


def _value(kind: int, value: bytes) -> bytes:
    return nested(kind, attribute(1, value))


def _expression(name: str, *attributes: bytes) -> bytes:
    return nested(1, attribute(1, name), nested(2, *attributes))
