"""Shapes by eBPF where the node can, and otherwise as the tc back end does. shaper.bpf.c describes the datapath.

Either way the new datapath is complete before the other one is removed, so a change-over cuts no traffic.
"""

import errno
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from moorage.enforcer._ebpf.attaching import detach_the_rest, put_alone, put_first
from moorage.enforcer._ebpf.program import Plan, Programs
from moorage.enforcer._ebpf.syscalls import attached
from moorage.enforcer.nft.connection import Family
from moorage.enforcer.tc import rules
from moorage.enforcer.tc.backend import TcBackend
from moorage.enforcer.tc.kernel import Kernel, refusal
from moorage.enforcer.tc.routing import Counts, Routing
from moorage.enforcer.tc.traffic import Shaped
from moorage.model.desired import DesiredState, NetworkReport
from moorage.model.network import TC, Direction
from moorage.netqos._queues import queues_for
from moorage.netqos._unqueued import unqueued_rates
from moorage.netqos.htb import CLASSES
from moorage.netqos.links import is_our_veth, uplinks
from moorage.netqos.shaping import Shaper, Shaping, Tuning, ebpf_shaping_for

EBPF = "eBPF"

_RACES = errno.ENODEV, errno.ENXIO, errno.ESTALE
"""An interface has gone, or a list of programs has changed, since it was read."""
_CONTESTED_SECONDS = 60
"""A hook on which another program gets ahead twice within this time counts as lost for as long."""


class EbpfBackend(TcBackend):
    def __init__(self, tuning: Tuning, cgroup_root: Path) -> None:
        super().__init__(tuning, cgroup_root)
        self.why_tc = ""
        """Why the last plan is for the tc back end. Empty if it is for eBPF."""
        self._programs: Programs | None = None
        self._lack = ""
        """What the kernel or this process lacks for eBPF, which no later attempt would have."""
        self._has_served = False
        self._plans: dict[int, Plan] = {}
        """The plans in force, by their queue."""
        self._overtaken_at: dict[tuple[int, Direction], list[float]] = {}
        self._repaired_at_ns: dict[int, int] = {}
        """When the veth of each uplink was last repaired."""

    def close(self) -> None:
        """Closes the sockets and the maps. Shaping by eBPF stays in force in both directions."""
        super().close()
        if self._programs:
            self._programs.close()
        self._programs, self._plans = None, {}

    @property
    def choice(self) -> tuple[str, str]:
        """The back end of the last plan, and why it was chosen."""
        return (TC, self.why_tc) if self.why_tc else (EBPF, "the kernel has tcx")

    async def apply(self, desired: DesiredState) -> NetworkReport:
        lack, report = self._lack, await super().apply(desired)
        if self._lack != lack and not self.why_tc:
            report = await super().apply(desired)
        if not (desired.qos.policy == TC and desired.shapes()):
            return report
        return replace(report, back_end=self.choice[0], chosen_because=self.choice[1])

    def _shaping_for(self, desired: DesiredState, kernel: Kernel, cgroups: Mapping[str, int]) -> Shaping:
        if desired.qos.policy == TC and desired.shapes():
            self.why_tc = self._obstacle(kernel)
        if self.why_tc:
            return super()._shaping_for(desired, kernel, cgroups)
        installed = rules.installed_leaves(kernel.tables.get(Family.INET))
        return ebpf_shaping_for(desired, kernel.links, self._tuning, cgroups, installed)

    def _obstacle(self, kernel: Kernel) -> str:
        if not self._tuning.ebpf or self._tuning.replace_qdisc:
            return f"{'--replace-qdisc' if self._tuning.ebpf else '--no-ebpf'} was given"
        if odd := [link.name for link in uplinks(kernel.links, self._tuning.interfaces) if not link.is_ethernet]:
            return f"{odd[0]} is not Ethernet"
        if not (self._programs or self._lack):
            try:
                attached(socket.if_nametoindex("lo"), Direction.INGRESS)
                self._programs = Programs()
            except OSError as error:
                self._lack = _explained(error)
        return self._lack

    async def _install(self, route: Routing, kernel: Kernel, shaping: Shaping, depths: set[int]) -> None:
        self._plans = {}
        if self.why_tc or not shaping.shapers:
            await super()._install(route, kernel, shaping, depths)
            return
        assert self._programs is not None
        grown, plans = await self._grow_queues(route, kernel, shaping)
        ports = {link.udp_port for link in kernel.links.values() if link.udp_port}
        with self._vital("nothing is shaped", shaping), self._programs.changing_to(plans, shaping.membership, ports):
            for plan in plans:
                with self._vital(f"{grown[plan.queue]} is not shaped", shaping):
                    await self._attach(route, kernel, plan)
        if self._lack or not self._plans:
            return
        self._has_served = True
        with self._part("masqueraded pods count as SYSTEM", shaping):
            self._set_table(kernel, Family.INET, rules.before_nat(shaping.membership.leaf_of))
        for plan in self._plans.values():
            if trouble := next(self._troubles(plan), ""):
                shaping.problems.append(f"{grown[plan.queue]} is not shaped: {trouble}")
            else:
                self._shaped[plan.queue] = Shaped(plan.uplink, grown[plan.queue].summary)
        with self._part("old rules are left", shaping):
            self._redirect(kernel, {}, {})
            self._helpers = {end for plan in plans for end in (plan.queue, plan.far_end)}
            self._set_table(kernel, Family.BRIDGE, None)
            await self._remove_the_rest(route, kernel, shaping, grown)

    async def _grow_queues(
        self, route: Routing, kernel: Kernel, shaping: Shaping
    ) -> tuple[dict[int, Shaper], list[Plan]]:
        """Gives each uplink a veth, with the HTB tree of one direction on each end. Returns the shapers by that end."""
        grown, plans = {}, []
        for shaper in shaping.shapers:
            with self._vital(f"{shaper} is not shaped", shaping):
                before, ends = kernel.veth_of(shaper.link), await kernel.ensure_veth(route, shaper.link)
                queue, far_end = ends if shaper.direction is Direction.EGRESS else reversed(ends)
                await kernel.grow(route, queue, shaper.tree, queues_for(shaper.summary, shaper.link.mtu))
                if ends != before:
                    self._repaired_at_ns[shaper.link.id] = time.monotonic_ns()
                rates = unqueued_rates(shaper.bands, has_classes=shaping.has_classes)
                grown[queue.id] = shaper
                plans.append(Plan(shaper.link.id, shaper.direction, queue.id, far_end.id, rates))
        return grown, plans

    async def _attach(self, route: Routing, kernel: Kernel, plan: Plan) -> None:
        assert self._programs is not None
        programs, hook = self._programs.programs, (plan.uplink, plan.direction)
        if put_alone(programs["dequeued"], plan.far_end):
            self._repaired_at_ns[plan.uplink] = time.monotonic_ns()
        if await put_first(route, kernel, kernel.links[plan.uplink], plan.direction, programs[plan.direction]):
            self._overtaken_at[hook] = [*self._overtaken_at.get(hook, [])[-1:], time.monotonic()]
        self._plans[plan.queue] = plan

    @contextmanager
    def _vital(self, consequence: str, shaping: Shaping) -> Iterator[None]:
        """A part without which eBPF cannot shape. If the kernel refuses it from the start, tc is to serve."""
        with self._part(consequence, shaping):
            try:
                yield
            except OSError as error:
                if not self._has_served and error.errno not in _RACES:
                    self._lack = refusal(error)
                raise

    def _troubles(self, plan: Plan) -> Iterator[str]:
        """What keeps a plan from working, though all of it is installed."""
        assert self._programs is not None
        match self._overtaken_at.get((plan.uplink, plan.direction)):
            case [earlier, last] if max(last - earlier, time.monotonic() - last) < _CONTESTED_SECONDS:
                yield "another tcx program keeps getting ahead of Moorage's"
        if self._programs.counters(plan.queue).stalled_at_ns > self._repaired_at_ns.get(plan.uplink, 0):
            yield "its veth lets no packet through"

    async def _remove_the_rest(
        self, route: Routing, kernel: Kernel, shaping: Shaping, grown: dict[int, Shaper]
    ) -> None:
        programs = self._programs.programs if self._programs else {}
        await detach_the_rest(route, kernel, {(p.uplink, programs[p.direction].id) for p in self._plans.values()})
        for link in [each for each in kernel.links.values() if is_our_veth(each)]:
            if link.id in kernel.links and not {link.id, link.lower} & grown.keys():
                await kernel.delete(route, link)
        await super()._remove_the_rest(route, kernel, shaping, grown)

    def _read_traffic(self, kernel: Kernel) -> None:
        """HTB's own byte counts have the phantom packets, and lack what went straight on."""
        if not (self._programs and self._plans):
            super()._read_traffic(kernel)
            return
        for queue in self._plans.keys() & kernel.counts.keys():
            for level, sent_bytes in self._programs.counters(queue).sent_bytes.items():
                kernel.counts[queue][CLASSES[level]] = Counts(sent_bytes)
        self.traffic.read(kernel, self._shaped, can_be_bypassed=False)


def _explained(error: OSError) -> str:
    if error.errno == errno.EINVAL and "tcx" in error.filename:
        return "the kernel has no tcx, which came with Linux 6.6"
    advice = "; the enforcer needs CAP_BPF and CAP_NET_ADMIN" * (error.errno == errno.EPERM)
    return f"the kernel refused {error.filename}: {error.strerror}{advice}"
