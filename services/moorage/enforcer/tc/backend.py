"""Brings the kernel to the shaping that the node should have, in an order in which no step can cut its traffic.

Classes come first, then the rules that name them, then the redirect to the IFBs; removal goes the other way.
A part that the kernel refuses is named, and the others go ahead.
"""

import asyncio
import errno
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from moorage.enforcer.cgroups import Cgroup, sees_above_own_namespace, unified_pod_cgroups
from moorage.enforcer.nft.connection import Connection, Family
from moorage.enforcer.nft.tables import Table
from moorage.enforcer.tc import rules
from moorage.enforcer.tc.kernel import Kernel, refusal
from moorage.enforcer.tc.routing import Routing, is_our_ifb, routing
from moorage.enforcer.tc.traffic import Shaped, Traffic
from moorage.model.desired import DesiredState, Enforcement, NetworkReport, NodePod
from moorage.model.network import TC, Direction, Level
from moorage.netqos._queues import Queues
from moorage.netqos.links import Link, tunnels, uplinks
from moorage.netqos.shaping import Shaper, Shaping, Tuning, shaping_for

BUSY = "another enforcer is shaping this network namespace"

_LOCK = "\0moorage-enforcer"
"""The lock between enforcers. An abstract socket's name belongs to one network namespace, and goes with its process."""
_BEFORE_WATCHING_AGAIN_SECONDS = 0.1


def _must_be_told_apart(pod: NodePod, desired: DesiredState) -> bool:
    """Whether the pod's traffic must be told apart from the node's own, which is SYSTEM."""
    has_a_class = desired.qos.enabled and pod.network.level is not Level.SYSTEM
    return desired.qos.policy == TC and bool(has_a_class or pod.limits)


class TcBackend:
    def __init__(self, tuning: Tuning, cgroup_root: Path) -> None:
        self.traffic = Traffic()
        self.kernel: Kernel | None = None
        """The kernel's state as last read, with the changes made since. None if it must be read again."""
        self._tuning = tuning
        self._cgroup_root = cgroup_root
        self._nft: Connection | None = None
        self._lock: socket.socket | None = None
        self._shaped: dict[int, Shaped] = {}
        self._helpers: set[int] = set()
        """The indexes of the devices that traffic is redirected to."""
        self._lost: set[int] = set()
        """The interfaces that have gone down since the kernel was last read."""
        self._queues: dict[int, Queues | None] = {}
        self._failed = False

    def close(self) -> None:
        """Closes the sockets. That removes the ingress redirect, and leaves all other shaping in force."""
        for each in (self._nft, self._lock):
            if each:
                each.close()
        self._nft = self._lock = self.kernel = None

    @property
    def is_idle(self) -> bool:
        return self._lock is None and self.kernel is not None and self.kernel.is_clean

    async def survey(self) -> Kernel:
        """Reads the kernel's interfaces, classes, tables and counters anew. It may be cancelled at any point."""
        lost = set(self._lost)
        kernel = await Kernel.read(self._tuning)
        self._lost -= lost
        with suppress(OSError):  # whoever may not read the tables may not change them, and that is reported
            kernel.read_tables(self._connection())
        kernel.queues = self._queues
        self._read_traffic(kernel)
        self.kernel = kernel
        return kernel

    def plan(self, desired: DesiredState, kernel: Kernel) -> tuple[Shaping, set[int]]:
        """The shaping that the node should have, and the depths of the pod cgroups that it classifies by."""
        on_host = {pod.ref.uid for pod in desired.pods if pod.network.on_host and _must_be_told_apart(pod, desired)}
        every: dict[str, Cgroup] = unified_pod_cgroups(self._cgroup_root) if on_host else {}
        ids = {uid: every[uid].id for uid in on_host & every.keys()}
        shaping = self._shaping_for(desired, kernel, ids)
        if on_host and not every:
            shaping.problems.append(
                f"hostNetwork pods count as SYSTEM: no pod has a cgroup v2 under {self._cgroup_root}"
            )
        return shaping, {every[uid].depth for uid in ids}

    async def apply(self, desired: DesiredState) -> NetworkReport:
        try:
            if self.is_idle and desired.qos.policy == TC and desired.shapes():
                self.kernel = None  # an idle node is not checked, so the cached state may be old
            was_known = self.kernel is not None
            report = await self._apply(desired, self.kernel or await self.survey())
            if self._failed and was_known:  # the cached kernel state may have been wrong
                report = await self._apply(desired, await self.survey())
        except OSError as error:
            self.kernel = None
            return NetworkReport(Enforcement.NONE, TC, problems=(refusal(error),))
        return report

    async def resume(self) -> None:
        """Restores the ingress redirect, which ended with the last enforcer, while no desired state is known."""
        with suppress(OSError):
            kernel = await self.survey()
            carriers = uplinks(kernel.links, self._tuning.interfaces)
            ifbs = {link: ifb.id for link in carriers if (ifb := kernel.ifb_of(link)) and ifb.up}
            if kernel.tables.get(Family.INET) and self._take_lock():
                self._redirect(kernel, ifbs, tunnels(kernel.links, carriers))

    async def watch_links(self, changed: Callable[[], None]) -> None:
        """Watches the interfaces, and calls `changed` when the shaping may need to change.

        An IFB that is down or gone drops all that is sent to it, so the redirect is then removed at once.
        """
        while True:
            with suppress(OSError):
                async with routing() as route:
                    await route.watch()
                    changed()
                    while True:
                        for news in await route.news():
                            if news.lost is not None and self._lock:
                                (self._lost.add if news.lost else self._lost.discard)(news.id)
                            if news.lost and news.id in self._helpers:
                                self._stop_redirecting()
                            if (
                                self.kernel is None
                                or news.subnet
                                or any(s.uplink == news.id for s in self._shaped.values())
                            ):
                                changed()
            self._stop_redirecting()  # notifications may have been lost
            await asyncio.sleep(_BEFORE_WATCHING_AGAIN_SECONDS)

    def _shaping_for(self, desired: DesiredState, kernel: Kernel, cgroups: Mapping[str, int]) -> Shaping:
        installed = rules.installed_leaves(kernel.tables.get(Family.INET))
        shaping = shaping_for(desired, kernel.links, self._tuning, cgroups, installed)
        if cgroups and sees_above_own_namespace():
            shaping.problems.append(
                "hostNetwork pods may count as SYSTEM: run the enforcer in the host's cgroup namespace"
            )
        return shaping

    def _read_traffic(self, kernel: Kernel) -> None:
        self.traffic.read(kernel, self._shaped)

    async def _apply(self, desired: DesiredState, kernel: Kernel) -> NetworkReport:
        shaping, depths = self.plan(desired, kernel)
        problems, asked = shaping.problems, desired.qos.policy == TC and desired.shapes()
        self._failed, before, self._shaped = False, self._shaped, {}
        if shaping.shapers or not kernel.is_clean:
            if not self._take_lock():
                return NetworkReport(Enforcement.NONE, TC, problems=(BUSY,))
            async with routing() as route:
                await self._install(route, kernel, shaping, depths)
        if kernel.is_clean and self._lock:
            self._lock.close()
            self._lock = None
        if before != self._shaped:
            self.traffic.restart()
        if not (asked or problems):
            return NetworkReport(Enforcement.OFF)
        bypasses = list(self.traffic.bypasses())
        state = (
            Enforcement.NONE if bypasses or not self._shaped else Enforcement.PARTIAL if problems else Enforcement.FULL
        )
        summaries = tuple(each.summary for each in self._shaped.values())
        return NetworkReport(state, TC, summaries, len(desired.pods), (*problems, *bypasses), tuple(shaping.notes))

    async def _install(self, route: Routing, kernel: Kernel, shaping: Shaping, depths: set[int]) -> None:
        grown: dict[int, Shaper] = {}
        for shaper in shaping.shapers:
            with self._part(f"{shaper} is not shaped", shaping):
                link = shaper.link
                if shaper.direction is Direction.INGRESS:
                    link = await kernel.ensure_ifb(route, link)
                await kernel.grow(route, link, shaper.tree)
                grown[link.id] = shaper

        ifbs = {each.link: index for index, each in grown.items() if each.direction is Direction.INGRESS}
        working = self._classify(kernel, shaping, depths, list(ifbs)) if grown else ()
        ifbs = {link: index for link, index in ifbs.items() if Direction.INGRESS in working}
        redirected = False
        with self._part("ingress is not shaped", shaping):
            self._redirect(kernel, ifbs, shaping.tunnels)
            redirected = True
        self._shaped = {
            index: Shaped(each.link.id, each.summary)
            for index, each in grown.items()
            if each.direction in working and (each.direction is Direction.EGRESS or (redirected and each.link in ifbs))
        }
        with self._part("old rules are left", shaping):
            await self._remove_the_rest(route, kernel, shaping, grown)

    def _classify(
        self, kernel: Kernel, shaping: Shaping, depths: set[int], inbound: list[Link]
    ) -> tuple[Direction, ...]:
        """Installs the classifier, less the parts that the kernel refuses.

        Returns the directions that are classified.
        """
        leaf_of, ports = shaping.membership.leaf_of, {link.vxlan_port for link in shaping.tunnels}
        with self._part("bridged pods count as SYSTEM", shaping):
            self._set_table(kernel, Family.BRIDGE, rules.bridge_classifier(leaf_of) if shaping.bridged else None)
        entrances = [*inbound, *(tunnel for tunnel, link in shaping.tunnels.items() if link in inbound)]
        on_host, arriving = "hostNetwork pods count as SYSTEM", "ingress is not shaped"
        why = ""
        for without in ((), (on_host,), (arriving,), (on_host, arriving)):
            table = rules.classifier(
                leaf_of, () if on_host in without else depths, () if arriving in without else entrances, ports
            )
            try:
                self._set_table(kernel, Family.INET, table)
            except OSError as error:
                self._failed, why = True, why or refusal(error)
                continue
            shaping.problems += [f"{' and '.join(without)}: {why}"] if without else []
            return (Direction.EGRESS,) if arriving in without else tuple(Direction)
        shaping.problems.append(f"no traffic is classified: {why}")
        return ()

    def _redirect(self, kernel: Kernel, ifbs: dict[Link, int], carried: dict[Link, Link]) -> None:
        if self._lost.intersection(ifbs.values()):
            self._stop_redirecting()
            raise OSError(errno.ENETDOWN, "it went down", "a redirect to an IFB")
        ifbs = ifbs | {tunnel: ifbs[link] for tunnel, link in carried.items() if link in ifbs}
        try:
            self._set_table(
                kernel, Family.NETDEV, rules.redirector(ifbs, {t.vxlan_port for t in carried}) if ifbs else None
            )
        except OSError:
            self._stop_redirecting()
            raise
        self._helpers = set(ifbs.values())

    async def _remove_the_rest(
        self, route: Routing, kernel: Kernel, shaping: Shaping, grown: dict[int, Shaper]
    ) -> None:
        if not shaping.shapers:
            for family in (Family.INET, Family.BRIDGE):
                self._set_table(kernel, family, None)
        failed = (each for each in shaping.shapers if each not in grown.values())
        wanted = {each.link.id for each in failed if each.direction is Direction.EGRESS}
        for link in list(kernel.links.values()):
            if link.id in grown:
                await kernel.prune(route, link, grown[link.id].tree)
            elif is_our_ifb(link):
                await kernel.delete(route, link)
            elif link.id in kernel.trees and link.id not in wanted:
                await kernel.uproot(route, link)

    def _set_table(self, kernel: Kernel, family: Family, table: Table | None) -> None:
        if (table or kernel.tables.get(family)) and kernel.set_table(self._connection(), family, table):
            self.traffic.restart()

    def _stop_redirecting(self) -> None:
        """Removes the ingress redirect by closing the socket that owns its table, which cannot fail."""
        if self._nft:
            self._nft.close()
        self._nft, self.kernel, self._helpers = None, None, set()

    @contextmanager
    def _part(self, consequence: str, shaping: Shaping) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failed = True
            shaping.problems.append(f"{consequence}: {refusal(error)}")

    def _connection(self) -> Connection:
        self._nft = self._nft or Connection()
        return self._nft

    def _take_lock(self) -> bool:
        if self._lock is None:
            lock = socket.socket(socket.AF_UNIX)
            try:
                lock.bind(_LOCK)
            except OSError as error:
                lock.close()
                if error.errno != errno.EADDRINUSE:
                    raise
                return False
            self._lock = lock
        return True
