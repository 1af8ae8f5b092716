"""A table as it should be, a table as the kernel has it, and the changes that lead from one to the other."""

import hashlib
import struct
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from moorage.enforcer.nft.codec import attribute, attributes, find, nested, text
from moorage.enforcer.nft.connection import Change, Connection, Family, Thing
from moorage.enforcer.nft.expressions import native

NAME = "moorage"

_TABLE = attribute(1, NAME)
_OWNED = 0x2
_ACCEPT = 1
_MAP, _EXPIRING_AND_LEARNT = 0x8, 0x30
_CLASS_ID = 23
_ELEMENTS_PER_MESSAGE = 512


class Map(NamedTuple):
    """An nftables map from a key to a packet priority."""

    name: str
    key_type: int
    key_size: int
    elements: Mapping[bytes, int] | None
    """The map's entries. None for a map that rules fill as packets pass."""
    native_key: bool = False
    size: int = 0
    timeout_ms: int = 0


class Rule(NamedTuple):
    comment: str
    expressions: bytes


class Chain(NamedTuple):
    name: str
    hook: int
    priority: int
    rules: list[Rule]
    device: str = ""

    def label(self, rule: Rule) -> str:
        """The rule's comment, with a digest that lets the rule be recognised without decoding it."""
        digest = hashlib.blake2b(
            f"{self.hook} {self.priority} {self.device!a}".encode() + rule.expressions, digest_size=3
        )
        return f"{rule.comment} [{digest.hexdigest()}]"


class Found(NamedTuple):
    """Moorage's table as the kernel has it."""

    flags: int
    chains: dict[str, list[str]]
    """The labels of each chain's rules."""
    maps: dict[str, Mapping[bytes, int]]
    """The entries of each map. Maps that rules fill are shown empty."""
    bytes_counted: int = 0
    packets_counted: int = 0
    """This and `bytes_counted` are the sums of all the table's counters."""


class Table(NamedTuple):
    """Moorage's table as it should be. An `owned` table is removed when the socket that made it is closed."""

    chains: list[Chain]
    maps: tuple[Map, ...] = ()
    owned: bool = False

    def installed(self) -> Found:
        chains = {chain.name: [chain.label(rule) for rule in chain.rules] for chain in self.chains}
        return Found(_OWNED * self.owned, chains, {each.name: each.elements or {} for each in self.maps})


def read(connection: Connection, family: Family) -> Found | None:
    table = next((each for each in connection.dump(family, Thing.TABLE) if text(find(each, 1)) == NAME), None)
    if table is None:
        return None
    chains: dict[str, list[str]] = {
        text(find(each, 3)): [] if int.from_bytes(find(each, 5)) == _ACCEPT else ["another policy"]
        for each in connection.dump(family, Thing.CHAIN)
        if text(find(each, 1)) == NAME
    }
    counters: list[bytes] = []
    for rule in connection.dump(family, Thing.RULE, _TABLE):
        chains.setdefault(text(find(rule, 2)), []).append(text(find(rule, 7)[2:]))
        counters += (find(each, 2) for _, each in attributes(find(rule, 4)) if text(find(each, 1)) == "counter")
    maps = {text(find(each, 2)): int.from_bytes(find(each, 3)) for each in connection.dump(family, Thing.MAP, _TABLE)}
    elements = {name: _read_elements(connection, family, name) if flags == _MAP else {} for name, flags in maps.items()}
    octets, packets = (sum(int.from_bytes(find(each, part)) for each in counters) for part in (1, 2))
    return Found(int.from_bytes(find(table, 2)), chains, elements, octets, packets)


def changes(found: Found | None, wanted: Table | None) -> Iterator[Change]:
    """The changes that turn `found` into `wanted`.

    Maps outlive a change of rules, so that the flows that they have learnt are kept.
    """
    target = wanted.installed() if wanted else None
    if found and not (target and (found.flags, found.maps.keys()) == (target.flags, target.maps.keys())):
        yield Change(Thing.TABLE, _TABLE, "removing its table", deletes=True)
        found = None
    if not (wanted and target):
        return
    if found is None:
        yield Change(Thing.TABLE, _TABLE + attribute(2, target.flags), "an owned table" if wanted.owned else "a table")
        yield from (_add_map(number, each) for number, each in enumerate(wanted.maps))
        found = Found(target.flags, {}, {name: {} for name in target.maps})
    if found.chains != target.chains:
        yield Change(Thing.RULE, _TABLE, "removing its rules", deletes=True)
        for name in found.chains:
            yield Change(Thing.CHAIN, _TABLE + attribute(3, name), f"removing the chain {name}", deletes=True)
        for chain in wanted.chains:
            yield from _add_chain(chain)
    yield from _element_changes(found, wanted)


def _element_changes(found: Found, wanted: Table) -> Iterator[Change]:
    moved = False
    for each in wanted.maps:
        old, new = found.maps[each.name], each.elements or {}
        stale = [key for key, value in old.items() if new.get(key) != value]
        fresh = [key for key, value in new.items() if old.get(key) != value]
        yield from _elements(each.name, [_key(key) for key in stale], deletes=True)
        yield from _elements(each.name, [_key(key) + nested(2, attribute(1, native(new[key]))) for key in fresh])
        moved = moved or bool(stale)
    # A learnt entry keeps its first priority for as long as its flow lives, which may be longer than its pod.
    for each in wanted.maps if moved else ():
        if each.elements is None:
            yield Change(Thing.ELEMENTS, _TABLE + attribute(2, each.name), f"emptying {each.name}", deletes=True)


def _add_map(number: int, each: Map) -> Change:
    learnt = each.elements is None
    parts = [attribute(2, each.name), attribute(3, _MAP | _EXPIRING_AND_LEARNT * learnt), attribute(10, number)]
    parts += [attribute(4, each.key_type), attribute(5, each.key_size), attribute(6, _CLASS_ID), attribute(7, 4)]
    if learnt:
        parts += [nested(9, attribute(1, each.size)), attribute(11, each.timeout_ms.to_bytes(8))]
    # For `nft list`: the key (0) and the data (1) are in the machine's byte order.
    orders = b"".join(struct.pack("=BBI", part, 4, 1) for part in ((0, 1) if each.native_key else (1,)))
    return Change(Thing.MAP, _TABLE + b"".join(parts) + attribute(13, orders), f"the map {each.name}")


def _add_chain(chain: Chain) -> Iterator[Change]:
    hook = nested(
        4, attribute(1, chain.hook), attribute(2, chain.priority), attribute(3, chain.device) if chain.device else b""
    )
    yield Change(
        Thing.CHAIN, _TABLE + attribute(3, chain.name) + hook + attribute(7, "filter"), f"the chain {chain.name}"
    )
    for rule in chain.rules:
        label = chain.label(rule).encode() + b"\0"
        parts = attribute(2, chain.name) + nested(4, rule.expressions) + attribute(7, bytes([0, len(label)]) + label)
        yield Change(Thing.RULE, _TABLE + parts, f"the rule '{rule.comment}'")


def _key(key: bytes) -> bytes:
    return nested(1, attribute(1, key))


def _elements(name: str, elements: list[bytes], *, deletes: bool = False) -> Iterator[Change]:
    for start in range(0, len(elements), _ELEMENTS_PER_MESSAGE):
        listed = nested(3, *(nested(1, each) for each in elements[start : start + _ELEMENTS_PER_MESSAGE]))
        yield Change(Thing.ELEMENTS, _TABLE + attribute(2, name) + listed, f"a change to {name}", deletes)


def _read_elements(connection: Connection, family: Family, name: str) -> Mapping[bytes, int]:
    pages = connection.dump(family, Thing.ELEMENTS, _TABLE + attribute(2, name))
    elements = (each for page in pages for _, each in attributes(find(page, 3)))
    return {find(each, 1, 1): int.from_bytes(find(each, 2, 1), sys.byteorder) for each in elements}
