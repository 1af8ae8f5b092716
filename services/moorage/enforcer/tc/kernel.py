"""The kernel's shaping state, and the steps that change it. Each step applies only a difference, and records it."""

import errno
from dataclasses import dataclass, field

from moorage.enforcer.nft import tables
from moorage.enforcer.nft.connection import Connection, Family
from moorage.enforcer.nft.tables import Found, Table
from moorage.enforcer.tc.routing import Counts, Routing, ifb_name, is_our_ifb, routing, speed_of
from moorage.netqos._queues import Queues
from moorage.netqos.htb import HANDLE, Tree, misplaced
from moorage.netqos.links import Link, is_our_veth, uplinks, veth_names
from moorage.netqos.shaping import Tuning

_ADVICE = {
    errno.EPERM: "; the enforcer needs CAP_NET_ADMIN",
    **dict.fromkeys(
        (errno.ENOENT, errno.EOPNOTSUPP, errno.EPROTONOSUPPORT, errno.EAFNOSUPPORT),
        "; the kernel may lack that feature",
    ),
}


def refusal(error: OSError) -> str:
    return f"the kernel refused {error.filename or 'netlink'}: {error.strerror}{_ADVICE.get(error.errno or 0, '')}"


@dataclass
class Kernel:
    """A cached copy of the kernel's interfaces, HTB trees, counters and nftables tables."""

    links: dict[int, Link]
    trees: dict[int, Tree] = field(default_factory=dict)
    counts: dict[int, dict[int, Counts]] = field(default_factory=dict)
    """The classes' counters. This and `trees` are by interface index, for the interfaces with Moorage's qdisc."""
    tables: dict[Family, Found | None] = field(default_factory=dict)
    queues: dict[int, Queues | None] = field(default_factory=dict)
    """The sizes that each tree was last given, which are not read back."""

    @classmethod
    async def read(cls, tuning: Tuning) -> "Kernel":
        async with routing() as route:
            kernel = cls(await route.links())
            for link in uplinks(kernel.links, tuning.interfaces):
                kernel.links[link.id] = link._replace(speed=speed_of(link))
            for link in kernel.links.values():
                if link.root_handle == HANDLE:
                    kernel.trees[link.id], kernel.counts[link.id] = await route.classes(link)
        return kernel

    def read_tables(self, nft: Connection) -> None:
        for family in Family:
            self.tables[family] = tables.read(nft, family)

    @property
    def is_clean(self) -> bool:
        are_ours = (link.programs or is_our_ifb(link) or is_our_veth(link) for link in self.links.values())
        return not (self.trees or any(self.tables.values()) or any(are_ours))

    def ifb_of(self, uplink: Link) -> Link | None:
        return next((link for link in self.links.values() if link.name == ifb_name(uplink) and is_our_ifb(link)), None)

    async def ensure_ifb(self, route: Routing, uplink: Link) -> Link:
        return await self._ensure_up(route, self.ifb_of(uplink) or await route.add_ifb(ifb_name(uplink)))

    def veth_of(self, uplink: Link) -> list[Link]:
        """The ends of the uplink's veth, that for egress first."""
        ends = {link.name: link for link in self.links.values() if is_our_veth(link)}
        return [ends[name] for name in veth_names(uplink) if name in ends]

    async def ensure_veth(self, route: Routing, uplink: Link) -> list[Link]:
        if len(ends := self.veth_of(uplink)) == 1:  # someone has renamed or moved the other end
            await self.delete(route, ends.pop())
        ends = ends or await route.add_veth(*veth_names(uplink))
        return [await self._ensure_up(route, await route.restore_mtu(end)) for end in ends]

    async def _ensure_up(self, route: Routing, link: Link) -> Link:
        self.links[link.id] = link
        if not link.up:
            await route.bring_up(link)
            self.links[link.id] = link._replace(up=True)
        return self.links[link.id]

    async def grow(self, route: Routing, link: Link, wanted: Tree, queues: Queues | None = None) -> None:
        """Adds and alters classes. Those that are no longer wanted stay until nothing is classified into them."""
        if link.id not in self.trees or misplaced(self.trees[link.id], wanted):
            await self.uproot(route, link)
            await route.add_root(link)
            self.links[link.id] = link._replace(root_kind="htb", root_handle=HANDLE)
            self.trees[link.id] = {}
        tree, is_resized = self.trees[link.id], queues != self.queues.get(link.id)
        for minor, each in wanted.items():
            if (before := tree.get(minor)) != each or is_resized:
                if before and before.own_queue and not each.own_queue:
                    await route.delete_class(link, minor)  # also removes the qdisc that someone gave it
                await route.set_class(link, minor, each, queues or Queues())
                tree[minor] = each
        self.queues[link.id] = queues

    async def prune(self, route: Routing, link: Link, wanted: Tree) -> None:
        for minor in self.trees[link.id].keys() - wanted.keys():
            await route.delete_class(link, minor)
            del self.trees[link.id][minor]

    async def uproot(self, route: Routing, link: Link) -> None:
        if link.root_handle:
            await route.delete_root(link)
        self.links[link.id] = link._replace(root_kind="", root_handle=0)
        self.trees.pop(link.id, None)

    async def delete(self, route: Routing, ifb: Link) -> None:
        await route.delete_link(ifb)
        for index in (ifb.id, ifb.lower):  # a veth takes its other end with it
            self.links.pop(index, None)
            self.trees.pop(index, None)

    def set_table(self, nft: Connection, family: Family, wanted: Table | None) -> bool:
        """Changes a table in one transaction. Returns whether its rules were replaced, which resets their counters."""
        found, target = self.tables.get(family), wanted.installed() if wanted else None
        nft.commit(family, list(tables.changes(found, wanted)))
        self.tables[family] = target
        return (found and found.chains) != (target and target.chains)
