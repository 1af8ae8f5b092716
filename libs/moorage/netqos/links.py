"""Which of a node's interfaces lead out of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from moorage.model.network import BitsPerSecond

NIC = ""
"""The kind of an interface that a hardware driver made."""

_STACKED = ("vlan", "macvlan", "ipvlan")
_OPAQUE_TUNNELS = ("vxlan", "geneve", "wireguard", "ipip", "sit", "gre", "gretap", "ip6tnl", "ip6gre")


class Link(NamedTuple):
    """A network interface, as netlink describes it."""

    id: int
    name: str
    kind: str = NIC
    up: bool = True
    master: int = 0
    lower: int = 0
    """The interface that this one sends through, or its peer, if that is in this network namespace."""
    prefix_gap: int | None = None
    """The host bits of the interface's widest global prefix: zero for a lone address, and None if it has no address."""
    vxlan_port: int = 0
    """The UDP port of a VXLAN device. Set only for a plain tunnel, which needs no metadata beside its packets."""
    speed: BitsPerSecond = 0
    received: int = 0
    root_kind: str = ""
    root_handle: int = 0
    """The handle of the root qdisc. Zero if the kernel chose the qdisc."""
    mtu: int = 1500
    is_ethernet: bool = True
    udp_port: int = 0
    """The UDP port of a VXLAN device, whatever its mode."""
    programs: tuple[int, ...] = ()
    """The ids of the eBPF programs that an enforcer has attached to it."""


def veth_names(uplink: Link) -> tuple[str, str]:
    """The ends of the eBPF back end's veth for the uplink: the one that queues egress, and the one for ingress."""
    return f"moorage{uplink.id}e", f"moorage{uplink.id}i"


def is_our_veth(link: Link) -> bool:
    return link.kind == "veth" and re.fullmatch(r"moorage[0-9]+[ei]", link.name) is not None


def uplinks(links: Mapping[int, Link], patterns: Sequence[str] = ()) -> list[Link]:
    """The interfaces to shape: those that match `patterns`, or else the lowest below each interface with an address.

    A veth counts only on a node that has no NIC, such as a container, and only if it leads to a subnet.
    """
    if patterns:
        named = (link for link in links.values() if any(fnmatchcase(link.name, each) for each in patterns))
        return [link for link in named if link.kind not in ("loopback", "ifb") and not is_our_veth(link)]
    found = {
        bottom.id: bottom
        for link in links.values()
        if link.prefix_gap is not None
        for bottom in _bottoms(link, links)
        if bottom.kind != "veth" or (link.prefix_gap and not bottom.lower)
    }
    return [link for link in found.values() if link.kind != "veth"] or list(found.values())


def tunnels(links: Mapping[int, Link], carriers: Sequence[Link]) -> dict[Link, Link]:
    """Each VXLAN device whose inner packets can be classified, with the uplink that is assumed to carry it."""
    found = {}
    for link in links.values():
        if link.vxlan_port and carriers and link not in carriers:
            below = _bottoms(links[link.lower], links) if link.lower in links else ()
            found[link] = next((each for each in below if each in carriers), carriers[0])
    return found


def opaque_tunnels(links: Mapping[int, Link]) -> list[Link]:
    return [link for link in links.values() if link.up and link.kind in _OPAQUE_TUNNELS and not link.vxlan_port]


def _bottoms(link: Link, links: Mapping[int, Link]) -> Iterator[Link]:
    if link.kind == "bridge":
        ports = (each for each in links.values() if each.master == link.id and each.kind != "veth")
        yield from (bottom for port in ports for bottom in _bottoms(port, links))
    elif link.kind in _STACKED and link.lower in links:
        yield from _bottoms(links[link.lower], links)
    elif link.kind in (NIC, "bond", "team", "veth", *_STACKED):
        yield link
