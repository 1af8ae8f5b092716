"""The nftables rules. They set each packet's priority, which HTB takes for the id of its leaf, and drop nothing.

What leaves is classified in the forward hook, before NAT and tunnels hide the pod. What arrives must be classified
before NAT reveals the pod, so flows whose address on the wire is the node's are learnt from their other direction.
"""

import sys
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

from moorage.enforcer.nft import expressions as x
from moorage.enforcer.nft.tables import Chain, Found, Map, Rule, Table
from moorage.netqos.htb import HANDLE, Key
from moorage.netqos.links import Link

_INPUT, _FORWARD, _OUTPUT, _POSTROUTING, _INET_INGRESS = 1, 2, 3, 4, 5
_NETDEV_INGRESS = 0
_MANGLE, _AFTER_NAT = -150, 200
_LAST = 10_000
"""The redirect chain's priority.

What comes back from an IFB skips the ingress hook, so every other chain there must run first.
"""
_LOOPBACK = x.native(1)
_UDP = b"\x11"
_PROTOCOL_TYPE, _PORT_TYPE, _CGROUP_TYPE = 12, 13, 46
_CGROUPS = "cgroups"
_FLOWS = 262_144
_FLOW_TIMEOUT_MS = 30_000


class _Ip(NamedTuple):
    version: int
    family: bytes
    ether_type: bytes
    key_type: int
    size: int
    source_at: int

    @property
    def pods(self) -> str:
        return f"pods{self.version}"

    @property
    def flows(self) -> str:
        return f"flows{self.version}"

    @property
    def only(self) -> bytes:
        return x.meta(x.Meta.FAMILY) + x.equals(self.family)

    def address(self, *, source: bool, register: int = x.KEY) -> bytes:
        return x.payload(x.Header.NETWORK, self.source_at + (0 if source else self.size), self.size, register)

    def flow(self, *, mirrored: bool = False) -> bytes:
        """Loads the flow's key: addresses, protocol and ports, as in this packet or, if `mirrored`, as in its reply."""
        rest = x.KEY + self.size // 2
        addresses = self.address(source=not mirrored) + self.address(source=mirrored, register=x.KEY + self.size // 4)
        ports = (
            x.payload(x.Header.TRANSPORT, at, 2, rest + n) for n, at in enumerate((2, 0) if mirrored else (0, 2), 1)
        )
        return addresses + x.meta(x.Meta.TRANSPORT, rest) + b"".join(ports)

    def pod_map(self, leaf_of: Mapping[Key, int]) -> Map:
        own = {key: HANDLE | leaf for key, leaf in leaf_of.items() if isinstance(key, bytes) and len(key) == self.size}
        return Map(self.pods, self.key_type, self.size, own)

    def flow_map(self) -> Map:
        parts = self.key_type, self.key_type, _PROTOCOL_TYPE, _PORT_TYPE, _PORT_TYPE
        key_type = reduce(lambda whole, part: whole << 6 | part, parts)
        return Map(self.flows, key_type, 2 * self.size + 12, None, size=_FLOWS, timeout_ms=_FLOW_TIMEOUT_MS)


_IPS = (_Ip(4, b"\x02", b"\x08\x00", 7, 4, 12), _Ip(6, b"\x0a", b"\x86\xdd", 8, 16, 8))


def classifier(
    leaf_of: Mapping[Key, int], depths: Collection[int], entrances: Collection[Link], tunnel_ports: Collection[int]
) -> Table:
    """The table that classifies routed and local traffic.

    `depths` are those of the pods' cgroups, and `entrances` the interfaces whose ingress is shaped.
    """
    by_cgroup = {depth: x.socket_cgroup(depth) + x.priority_from(_CGROUPS) for depth in sorted(depths)}
    chains = [
        _forward(),
        Chain("sent", _POSTROUTING, _AFTER_NAT, list(_sent(tunnel_ports, learns=bool(entrances)))),
    ]
    if by_cgroup:
        chains.append(Chain("output", _OUTPUT, _MANGLE, [Rule("from a host pod", each) for each in by_cgroup.values()]))
    if by_cgroup and entrances:
        rules = [Rule("local", x.meta(x.Meta.INPUT_INTERFACE) + x.equals(_LOOPBACK) + x.accept())]
        for ip in _IPS:
            learn = ip.flow() + x.remember_priority(ip.flows)
            rules += [Rule("learn a flow to a host pod", ip.only + each + learn) for each in by_cgroup.values()]
        chains.append(Chain("input", _INPUT, _MANGLE, rules))
    chains += [Chain(f"from{link.id}", _INET_INGRESS, 0, list(_arrived()), link.name) for link in entrances]
    maps = (*(ip.pod_map(leaf_of) for ip in _IPS), *(ip.flow_map() for ip in _IPS))
    return Table(chains, (*maps, _cgroup_map(leaf_of)))


def before_nat(leaf_of: Mapping[Key, int]) -> Table:
    """The eBPF back end's table. It classifies what NAT is about to hide, and shows a successor every pod's leaf."""
    return Table([_forward()], (*(ip.pod_map(leaf_of) for ip in _IPS), _cgroup_map(leaf_of)))


def bridge_classifier(leaf_of: Mapping[Key, int]) -> Table:
    rules = [Rule("from a pod", x.meta(x.Meta.ETHER_TYPE) + x.equals(ip.ether_type) + _from_pod(ip)) for ip in _IPS]
    return Table(
        [Chain("forward", _FORWARD, _MANGLE, [*rules, _count_unclassified()])],
        tuple(ip.pod_map(leaf_of) for ip in _IPS),
    )


def redirector(ifbs: Mapping[Link, int], tunnel_ports: Collection[int]) -> Table:
    """The table that redirects ingress to the IFBs.

    It is owned by the enforcer's socket and ends with it, because a redirect to an IFB that nobody looks after could
    cut the node off.
    """
    chains = []
    for link, ifb in ifbs.items():
        rules = [] if link.vxlan_port else [Rule("arrived", x.counter()), *_skip_tunnels(tunnel_ports)]
        rules.append(Rule("to the shaper", x.forward_to(ifb)))
        chains.append(Chain(f"from{link.id}", _NETDEV_INGRESS, _LAST, rules, link.name))
    return Table(chains, owned=True)


def installed_leaves(found: Found | None) -> dict[Key, int]:
    return {
        int.from_bytes(key, sys.byteorder) if name == _CGROUPS else key: priority - HANDLE
        for name, elements in (found.maps if found else {}).items()
        for key, priority in elements.items()
    }


def _forward() -> Chain:
    return Chain("forward", _FORWARD, _MANGLE, [Rule("from a pod", ip.only + _from_pod(ip)) for ip in _IPS])


def _cgroup_map(leaf_of: Mapping[Key, int]) -> Map:
    cgroups = {x.native(key, 8): HANDLE | leaf for key, leaf in leaf_of.items() if isinstance(key, int)}
    return Map(_CGROUPS, _CGROUP_TYPE, 8, cgroups, native_key=True)


def _from_pod(ip: _Ip) -> bytes:
    return ip.address(source=True) + x.priority_from(ip.pods)


def _sent(tunnel_ports: Collection[int], *, learns: bool) -> Iterator[Rule]:
    yield Rule("local", x.meta(x.Meta.OUTPUT_INTERFACE) + x.equals(_LOOPBACK) + x.accept())
    yield from _skip_tunnels(tunnel_ports)
    for ip in _IPS:
        for source in (True, False):  # an older kernel looks a key up in a map only if the value is taken
            yield Rule("known by address", ip.only + ip.address(source=source) + x.priority_from(ip.pods) + x.accept())
        if learns:
            learn = ip.flow(mirrored=True) + x.remember_priority(ip.flows)
            yield Rule("learn the reply", ip.only + _is_classified() + learn)
    yield _count_unclassified()


def _arrived() -> Iterator[Rule]:
    for ip in _IPS:
        yield Rule("to a pod", ip.only + ip.address(source=False) + x.priority_from(ip.pods) + x.accept())
        yield Rule("of a learnt flow", ip.only + ip.flow() + x.priority_from(ip.flows))


def _skip_tunnels(ports: Collection[int]) -> Iterator[Rule]:
    """Rules that let VXLAN packets pass. The inner packet is handled at the tunnel's own interface."""
    udp_to = x.meta(x.Meta.TRANSPORT) + x.equals(_UDP) + x.payload(x.Header.TRANSPORT, 2, 2)
    return (Rule("VXLAN", udp_to + x.equals(port.to_bytes(2)) + x.accept()) for port in sorted(ports))


def _is_classified(*, negated: bool = False) -> bytes:
    return x.meta(x.Meta.PRIORITY) + x.masked(x.native(0xFFFF_0000)) + x.equals(x.native(HANDLE), negated=negated)


def _count_unclassified() -> Rule:
    return Rule("left as SYSTEM", _is_classified(negated=True) + x.counter())
