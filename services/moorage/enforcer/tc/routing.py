"""Interfaces, qdiscs and classes, through pyroute2."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from socket import AF_INET
from typing import Any, NamedTuple

from pyroute2 import AsyncIPRoute
from pyroute2.ethtool.ioctl import IoctlEthtool, NoSuchDevice, NotSupportedError
from pyroute2.netlink import NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST, nla, nlmsg, rtnl
from pyroute2.netlink.exceptions import NetlinkError
from pyroute2.netlink.rtnl.tcmsg import sched_htb, sched_tbf, tcmsg

from moorage.model.network import BitsPerSecond
from moorage.netqos._queues import Queues
from moorage.netqos.htb import DEFAULT_LEAF, HANDLE, HtbClass, Tree
from moorage.netqos.links import NIC, Link

_UP, _LOOPBACK = 0x1, 0x8
_GLOBAL_SCOPE = 0
_ETHERNET = 1
_NANOSECONDS_PER_TICK = 64

_IFB_PACKETS = 128
"""The length of each shared ingress queue.

With a longer one the backlog would form in the switch, where it delays every class.
"""
_QUANTUM_BYTES = 60_000
_LEAST_BURST_BYTES = 3_200
_LEAST_QUEUE_BYTES = 128 * 1024
"""The smallest queue of a pod's leaf, which must hold a whole segmentation-offload packet."""
_LARGEST_MTU = 65_535
_NO_LIMIT_BYTES_PER_SECOND = 2**42
_PROGRAM = re.compile(r"moorage-[0-9]+-([0-9]+)")
_TC_QUEUES = Queues()
_NO_LINK_LOCAL_ADDRESS = {"attrs": [("AF_INET6", {"attrs": [("IFLA_INET6_ADDR_GEN_MODE", 1)]})]}


class Counts(NamedTuple):
    sent_bytes: int = 0
    drops: int = 0
    backlog_bytes: int = 0


def ifb_name(uplink: Link) -> str:
    return f"moorage{uplink.id}"


def is_our_ifb(link: Link) -> bool:
    return link.kind == "ifb" and re.fullmatch(r"moorage[0-9]+", link.name) is not None


class _ClassMessage(nlmsg):  # type: ignore[misc]
    """An HTB class message without rate tables, which the kernel no longer reads and which slow pyroute2 down."""

    fields = tcmsg.fields
    nla_map = (("TCA_UNSPEC", "none"), ("TCA_KIND", "asciiz"), ("TCA_OPTIONS", "options"))

    class options(nla):  # type: ignore[misc]
        nla_map = ((1, "TCA_HTB_PARMS", "parms"), (6, "TCA_HTB_RATE64", "uint64"), (7, "TCA_HTB_CEIL64", "uint64"))

        class parms(nla):  # type: ignore[misc]
            fields = sched_htb.options.htb_parms.fields


class _QueueMessage(nlmsg):  # type: ignore[misc]
    """A message for a bfifo qdisc, which pyroute2 does not know."""

    fields = tcmsg.fields
    nla_map = (("TCA_UNSPEC", "none"), ("TCA_KIND", "asciiz"), ("TCA_OPTIONS", "uint32"))


class _SegmenterMessage(nlmsg):  # type: ignore[misc]
    """A message for a TBF qdisc. At a rate that never binds, it is a bfifo that cuts large packets."""

    fields = tcmsg.fields
    nla_map = (("TCA_UNSPEC", "none"), ("TCA_KIND", "asciiz"), ("TCA_OPTIONS", "options"))

    class options(nla):  # type: ignore[misc]
        nla_map = ((1, "TCA_TBF_PARMS", "parms"), (4, "TCA_TBF_RATE64", "uint64"), (6, "TCA_TBF_BURST", "uint32"))

        class parms(nla):  # type: ignore[misc]
            fields = sched_tbf.options.tbf_parms.fields


class Routing:
    """An rtnetlink socket. Every failure is an `OSError`, whose filename names what was refused."""

    def __init__(self, socket: Any) -> None:
        self._socket = socket

    async def links(self) -> dict[int, Link]:
        with _asking_for("a list of interfaces"):
            links = {each["index"]: _link(each) async for each in await self._socket.link("dump")}
            async for each in await self._socket.addr("dump"):
                if each["scope"] == _GLOBAL_SCOPE and (link := links.get(each["index"])):
                    gap = (32 if each["family"] == AF_INET else 128) - each["prefixlen"]
                    links[link.id] = link._replace(prefix_gap=max(gap, link.prefix_gap or 0))
            async for each in await self._socket.get_qdiscs():
                if each["parent"] == rtnl.TC_H_ROOT and (link := links.get(each["index"])):
                    links[link.id] = link._replace(root_kind=each.get("kind"), root_handle=each["handle"])
        return links

    async def classes(self, link: Link) -> tuple[Tree, dict[int, Counts]]:
        tree, counts = {}, {}
        with _asking_for("a list of classes"):
            async for each in await self._socket.get_classes(link.id):
                if each["handle"] & ~0xFFFF == HANDLE and each.get("kind") == "htb":
                    tree[minor := each["handle"] & 0xFFFF] = _class(each)
                    totals = each.get_attr("TCA_STATS")
                    counts[minor] = Counts(totals["bytes"], totals["drop"], totals["backlog"])
        return tree, counts

    async def add_ifb(self, name: str) -> Link:
        with _asking_for(f"the IFB {name}"):
            await self._socket.link("add", ifname=name, kind="ifb", txqlen=_IFB_PACKETS)
            [made] = await self._socket.link("get", ifname=name)
        return _link(made)

    async def add_veth(self, *names: str) -> list[Link]:
        """Returns both ends, which take packets of any size and have no address."""
        with _asking_for(f"the veth {names[0]}"):
            peer = {"ifname": names[1], "mtu": _LARGEST_MTU}
            await self._socket.link("add", ifname=names[0], kind="veth", mtu=_LARGEST_MTU, peer=peer)
            ends = [_link(each) for name in names for each in await self._socket.link("get", ifname=name)]
            for end in ends:
                with suppress(NetlinkError):  # a kernel without IPv6
                    await self._socket.link("set", index=end.id, IFLA_AF_SPEC=_NO_LINK_LOCAL_ADDRESS)
        return ends

    async def restore_mtu(self, end: Link) -> Link:
        """A veth drops what is larger than its MTU."""
        with _asking_for(f"the MTU of {end.name}"):
            if end.mtu != _LARGEST_MTU:
                await self._socket.link("set", index=end.id, mtu=_LARGEST_MTU)
        return end._replace(mtu=_LARGEST_MTU)

    async def record_program(self, link: Link, program_id: int) -> None:
        with _asking_for(f"another name for {link.name}"):
            await self._socket.link("property_add", index=link.id, altname=f"moorage-{link.id}-{program_id}")

    async def forget_program(self, link: Link, program_id: int) -> None:
        with _asking_for(f"removing a name of {link.name}"):
            await self._socket.link("property_del", index=link.id, altname=f"moorage-{link.id}-{program_id}")

    async def bring_up(self, link: Link) -> None:
        with _asking_for(f"bringing up {link.name}"):
            await self._socket.link("set", index=link.id, state="up")

    async def delete_link(self, link: Link) -> None:
        with _asking_for(f"removing {link.name}"):
            await self._socket.link("del", index=link.id)

    async def add_root(self, link: Link) -> None:
        """Installs the root HTB qdisc. Until its default leaf exists, it lets everything through."""
        with _asking_for("an HTB qdisc"):
            await self._socket.tc("add", "htb", link.id, HANDLE, default=DEFAULT_LEAF)

    async def delete_root(self, link: Link) -> None:
        """Removes the root qdisc. The kernel puts its default back."""
        with _asking_for(f"removing the qdisc of {link.name}"):
            await self._socket.tc("del", index=link.id, handle=link.root_handle, parent=rtnl.TC_H_ROOT)

    async def set_class(self, link: Link, minor: int, wanted: HtbClass, queues: Queues = _TC_QUEUES) -> None:
        rate, ceil = wanted.bytes_guaranteed, wanted.bytes_allowed
        parms = {"rate": min(rate, 2**32 - 1), "ceil": min(ceil, 2**32 - 1), "prio": wanted.priority}
        parms |= {
            "buffer": _burst_ticks(rate, queues),
            "cbuffer": _burst_ticks(ceil, queues),
            "quantum": _QUANTUM_BYTES,
        }
        parms |= {"rate___reserved": _ETHERNET, "ceil___reserved": _ETHERNET}
        options = {"attrs": [("TCA_HTB_PARMS", parms), ("TCA_HTB_RATE64", rate), ("TCA_HTB_CEIL64", ceil)]}
        with _asking_for("an HTB class"):
            await self._put(_ClassMessage(), rtnl.RTM_NEWTCLASS, link, HANDLE | minor, wanted.parent, "htb", options)
        size = min(max(ceil // queues.queues_per_second[wanted.priority], _LEAST_QUEUE_BYTES), 2**26)
        if wanted.own_queue and queues.largest_packet:
            parms = {"rate": 2**32 - 1, "rate___reserved": _ETHERNET, "limit": size}
            rates = ("TCA_TBF_RATE64", _NO_LIMIT_BYTES_PER_SECOND), ("TCA_TBF_BURST", queues.largest_packet)
            with _asking_for("a TBF qdisc"):
                tbf = {"attrs": [("TCA_TBF_PARMS", parms), *rates]}
                await self._put(_SegmenterMessage(), rtnl.RTM_NEWQDISC, link, 0, minor, "tbf", tbf)
        elif wanted.own_queue:
            with _asking_for("a bfifo qdisc"):
                await self._put(_QueueMessage(), rtnl.RTM_NEWQDISC, link, 0, minor, "bfifo", size)

    async def delete_class(self, link: Link, minor: int) -> None:
        with _asking_for("removing a class"):
            await self._socket.tc("del-class", index=link.id, handle=HANDLE | minor)

    async def watch(self) -> None:
        with _asking_for("news of interfaces"):
            await self._socket.bind(rtnl.RTMGRP_LINK | rtnl.RTMGRP_IPV4_IFADDR | rtnl.RTMGRP_IPV6_IFADDR)

    async def news(self) -> list["News"]:
        with _asking_for("news of interfaces"):
            return [_news(each) async for each in self._socket.get()]

    async def _put(
        self, message: Any, kind: int, link: Link, handle: int, parent: int, name: str, options: object
    ) -> None:
        message.update(index=link.id, handle=handle, parent=HANDLE | parent)
        message["attrs"] = [("TCA_KIND", name), ("TCA_OPTIONS", options)]
        flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE
        async for _ in await self._socket.nlm_request(message, kind, flags):
            pass


class News(NamedTuple):
    """A netlink notification that an interface or one of its addresses has changed."""

    id: int
    lost: bool | None = None
    """Whether the interface is down or gone. None for a notification about an address."""
    subnet: bool = False
    """Whether the interface has gained or lost a subnet, which may change whether it is an uplink."""


@asynccontextmanager
async def routing() -> AsyncIterator[Routing]:
    """Opens an rtnetlink socket. Use one for each piece of work, so that cancelled work leaves no answers behind."""
    async with AsyncIPRoute() as socket:
        yield Routing(socket)


def speed_of(link: Link) -> BitsPerSecond:
    """The link's speed. Zero if the driver does not say."""
    with suppress(OSError, NotSupportedError, NoSuchDevice), closing(IoctlEthtool(link.name)) as ethtool:
        settings = ethtool.get_cmd()
        megabits: int = settings.speed_hi << 16 | settings.speed
        return 0 if megabits in (0xFFFF, 0xFFFF_FFFF) else megabits * 10**6
    return 0


@contextmanager
def _asking_for(what: str) -> Iterator[None]:
    try:
        yield
    except NetlinkError as error:
        raise OSError(error.code, error.args[1], what) from None


def _link(message: Any) -> Link:
    kind = "loopback" if message["flags"] & _LOOPBACK else message.get(("linkinfo", "kind")) or NIC
    lower, port, udp_port = message.get("link") or 0, 0, 0
    if kind == "vxlan":
        data = message.get(("linkinfo", "data"))
        lower, udp_port = data.get("vxlan_link") or 0, data.get("vxlan_port")
        port = 0 if data.get("vxlan_collect_metadata") else udp_port
    lower = 0 if message.get("link_netnsid") is not None or lower == message["index"] else lower
    up, master = bool(message["flags"] & _UP), message.get("master") or 0
    received = 0 if kind == "ifb" else message.get(("stats64", "rx_bytes")) or 0
    name = name.decode(errors="replace") if isinstance(name := message.get("ifname"), bytes) else name
    link = Link(message["index"], name, kind, up, master, lower, vxlan_port=port, received=received, udp_port=udp_port)
    names = properties.get_attrs("IFLA_ALT_IFNAME") if (properties := message.get_attr("IFLA_PROP_LIST")) else ()
    programs = tuple(int(found[1]) for each in names if (found := _PROGRAM.fullmatch(str(each))))
    return link._replace(mtu=message.get("mtu"), is_ethernet=message["ifi_type"] == _ETHERNET, programs=programs)


def _class(message: Any) -> HtbClass:
    options = message.get_attr("TCA_OPTIONS")
    parms = options.get_attr("TCA_HTB_PARMS")
    rate, ceil = (
        options.get_attr("TCA_HTB_RATE64") or parms["rate"],
        options.get_attr("TCA_HTB_CEIL64") or parms["ceil"],
    )
    parent = 0 if message["parent"] == rtnl.TC_H_ROOT else message["parent"] & 0xFFFF
    return HtbClass(parent, rate, ceil, 0 if parms["level"] else parms["prio"], own_queue=bool(message["info"]))


def _news(message: Any) -> News:
    kind = message["header"]["type"]
    if kind in (rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK):
        return News(message["index"], lost=kind == rtnl.RTM_DELLINK or not message["flags"] & _UP)
    return News(message["index"], subnet=message["scope"] == _GLOBAL_SCOPE and message["prefixlen"] not in (32, 128))


def _burst_ticks(bytes_per_second: int, queues: Queues) -> int:
    """The bucket size for a rate, in HTB's ticks."""
    size = max(bytes_per_second // queues.bursts_per_second, _LEAST_BURST_BYTES)
    return min(size * 10**9 // bytes_per_second // _NANOSECONDS_PER_TICK, 2**32 - 1)
