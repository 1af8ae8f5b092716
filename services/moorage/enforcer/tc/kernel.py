"""The kernel's shaping state, and the steps that change it. Each step applies only a difference, and records it."""

import errno
from dataclasses import dataclass, field

from moorage.enforcer.nft import tables
from moorage.enforcer.nft.connection import Connection, Family
from moorage.enforcer.nft.tables import Found, Table
from moorage.enforcer.tc.routing import Counts, Routing, ifb_name, is_our_ifb, routing, speed_of
from moorage.netqos.htb import HANDLE, Tree, misplaced
from moorage.netqos.links import Link, uplinks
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
        return not (self.trees or any(self.tables.values()) or any(map(is_our_ifb, self.links.values())))

    def ifb_of(self, uplink: Link) -> Link | None:
        return next((link for link in self.links.values() if link.name == ifb_name(uplink) and is_our_ifb(link)), None)

    async def ensure_ifb(self, route: Routing, uplink: Link) -> Link:
        ifb = self.ifb_of(uplink) or await route.add_ifb(ifb_name(uplink))
        self.links[ifb.id] = ifb
        if not ifb.up:
            await route.bring_up(ifb)
            self.links[ifb.id] = ifb._replace(up=True)
        return self.links[ifb.id]

    async def grow(self, route: Routing, link: Link, wanted: Tree) -> None:
        """Adds and alters classes. Those that are no longer wanted stay until nothing is classified into them."""
        if link.id not in self.trees or misplaced(self.trees[link.id], wanted):
            await self.uproot(route, link)
            await route.add_root(link)
            self.links[link.id] = link._replace(root_kind="htb", root_handle=HANDLE)
            self.trees[link.id] = {}
        tree = self.trees[link.id]
        for minor, each in wanted.items():
            if (before := tree.get(minor)) != each:
                if before and before.own_queue and not each.own_queue:
                    await route.delete_class(link, minor)  # also removes the qdisc that someone gave it
                await route.set_class(link, minor, each)
                tree[minor] = each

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
        del self.links[ifb.id]
        self.trees.pop(ifb.id, None)

    def set_table(self, nft: Connection, family: Family, wanted: Table | None) -> bool:
        """Changes a table in one transaction. Returns whether its rules were replaced, which resets their counters."""
        found, target = self.tables.get(family), wanted.installed() if wanted else None
        nft.commit(family, list(tables.changes(found, wanted)))
        self.tables[family] = target
        return (found and found.chains) != (target and target.chains)
