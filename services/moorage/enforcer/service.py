"""The enforcer service: it passes the desired state, the runtime's pods and the hardware to the pinner and the shaper.

Neither of those waits for NATS.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from moorage.bus.connection import Bus
from moorage.enforcer._gpu_usage import GpuAverages
from moorage.enforcer.discovery.watching import Discovery
from moorage.enforcer.inbox import Inbox
from moorage.enforcer.network import Network
from moorage.enforcer.newcomers import merged, pod_in
from moorage.enforcer.nri.messages import Resources
from moorage.enforcer.nri.plugin import Plugin
from moorage.enforcer.pinning.pinner import Pinner
from moorage.enforcer.rates import Rates
from moorage.enforcer.reporting import Reporter
from moorage.enforcer.settings import NodeSettings
from moorage.enforcer.shaper import Shaper, Version
from moorage.enforcer.telemetry import Telemetry
from moorage.events.base import ENFORCER
from moorage.events.nodes import HardwareReported, NetworkReported, PinningReported
from moorage.model.desired import DesiredState, Enforcement, NetworkReport, NodePod
from moorage.model.hardware import GpuUsage, Hardware
from moorage.model.network import describe_rate
from moorage.model.values import printable
from moorage.runtime.tasks import side_by_side, wait_for
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.enforcer")

_CHECKS_PER_LOOK = 2
"""Fetching the desired state and discovering the machine go at half the pace of the checks for drift."""
_CHECKS_PER_RATE = 3
_HOLD_CONTAINER_SECONDS = 1
"""How long a container's start may be delayed. The runtime drops a plugin that takes two seconds."""
_FIRST_REPAIR_SECONDS = 0.5
"""The delay before the first repair, so that the runtime can list the pods that the registrar has not."""
_RECHECK_SECONDS = 0.5


class Enforcer:
    def __init__(self, node: str, nats_url: str, settings: NodeSettings) -> None:
        self.network = Network(settings)
        self._telemetry = Telemetry(node, self.network.tc.traffic)
        self._node = node
        self._settings = settings
        self._trouble = Trouble(logger)
        self._bus = Bus(nats_url, ENFORCER, self._trouble.report)
        self._inbox = Inbox(self._bus, node, self._on_desired)
        self._reporter = Reporter(self._bus, self._registrar)
        self._discovery = Discovery(
            settings.host, _CHECKS_PER_LOOK * settings.check_seconds, self._on_hardware, self._on_gpu_usage
        )
        self._gpu_averages = GpuAverages(node)
        self._shaper = Shaper(self.network, settings.check_seconds, self._on_shaped)
        self._rates = Rates(node, _CHECKS_PER_RATE * settings.check_seconds)
        self._pinner = Pinner(settings)
        self._plugin = Plugin(settings.nri_socket, self, self._pinner.note_given_cpuset)
        self._running: dict[str, NodePod | None] = {}
        """The pods that the runtime runs, by sandbox id."""
        self._has_hardware, self._repin = asyncio.Event(), asyncio.Event()
        self._next_round = asyncio.Event()
        """Set when the next round of cgroup repairs, one that has not begun yet, has ended."""
        self._said: dict[str, str] = {}

    async def run(self) -> None:
        every_seconds = _CHECKS_PER_LOOK * self._settings.check_seconds
        async with self._bus, AsyncExitStack() as stack:
            stack.enter_context(self._telemetry.observing(self._inbox.obstacle))
            await side_by_side(
                self._inbox.run(self._trouble, every_seconds),
                self._reporter.run(self._trouble, every_seconds),
                self._discovery.run(),
                self._shaper.run(),
                self._serve_runtime(),
                self._keep_pins(),
            )

    # The `Node` protocol, for the NRI plugin

    def sandboxes_changed(self) -> None:
        known = {
            key: pod for key, pod in self._running.items() if pod and (pod.network.addresses or pod.network.on_host)
        }
        self._running = {
            key: known.get(key) or pod_in(each, self._settings.host) for key, each in self._plugin.sandboxes.items()
        }
        self._distribute()

    def resources_of(self, uid: str, container: str) -> Resources | None:
        return self._pinner.resources_of(uid, container)

    def note_quota(self, uid: str, container: str, quota: int) -> None:
        self._pinner.note_quota(uid, container, quota)

    def note_answer(self) -> None:
        self._pinner.note_answer()
        self._repin.set()

    async def make_ready(self) -> None:
        self._pinner.plan(self._pods())
        self._repin.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_HOLD_CONTAINER_SECONDS):
                await self._next_round.wait()
                await self._shaper.caught_up()

    # Inputs: the desired state and the hardware

    def _registrar(self) -> tuple[int, str] | None:
        return (self._inbox.latest[0].epoch, self._inbox.latest[1].node_uid) if self._inbox.latest else None

    def _on_desired(self) -> None:
        assert self._inbox.latest is not None
        self._telemetry.arrived(*self._inbox.latest, self._inbox.traces)
        self._pinner.memory.pods = self._inbox.latest[1].pods
        self._reporter.news.set()
        self._distribute()

    def _on_hardware(self, hardware: Hardware) -> None:
        self._pinner.set_hardware(hardware)
        self._has_hardware.set()
        self._distribute()
        if self._discovery.has_asked_nvml:
            self._reporter.note(HardwareReported(self._node, hardware))
            kinds = [each.kind for each in hardware.devices]
            counts = len(hardware.cpus), len(hardware.zones), kinds.count("gpu"), kinds.count("nic")
            self._say("found", ["CPUs {}, zones {}, GPUs {}, NICs {}".format(*counts)], hardware.problems)

    def _on_gpu_usage(self, usage: Sequence[GpuUsage]) -> None:
        self._telemetry.gpus = usage
        if report := self._gpu_averages.add(usage, time.time_ns() // 10**6):
            self._reporter.note(report)

    def _pods(self) -> tuple[NodePod, ...]:
        return merged(self._pinner.memory.pods, filter(None, self._running.values()))

    def _distribute(self) -> None:
        pods = self._pods()
        if self._inbox.latest:
            origin, desired = self._inbox.latest
            self._shaper.want((origin.epoch, origin.number), replace(desired, pods=pods))
        self._pinner.plan(pods)
        self._repin.set()

    # Pinning, shaping and reporting

    async def _serve_runtime(self) -> None:
        await self._has_hardware.wait()
        await self._plugin.run()

    async def _keep_pins(self) -> None:
        await self._has_hardware.wait()
        await asyncio.sleep(_FIRST_REPAIR_SECONDS)
        while True:
            this_round, self._next_round = self._next_round, asyncio.Event()
            await self._pin()
            this_round.set()
            pause = self._settings.check_seconds
            await wait_for(self._repin, min(pause, _RECHECK_SECONDS) if self._plugin.may_be_applying else pause)

    async def _pin(self) -> None:
        self._pinner.plan(self._pods())
        report = await self._pinner.reconcile(by_nri=self._plugin.connected)
        self._pinner.forget_what_is_given_back(self._plugin.untold())
        self._telemetry.pinned(report)
        self._reporter.note(PinningReported(self._node, report))
        self._say("pinning is", [report.state, *report.notes], report.problems)

    def _on_shaped(self, version: Version, report: NetworkReport) -> None:
        self._telemetry.shaped(version, report)
        self._reporter.note(NetworkReported(self._node, (0, 0) if report.state is Enforcement.OFF else version, report))
        if rates := self._rates.measure(self.network.tc.traffic) if report.uplinks else self._rates.withdraw():
            self._reporter.note(rates)
        shaped = [f"{each.direction} of {each.name} at {describe_rate(each.rate)}" for each in report.uplinks]
        shaped += [f"by {report.back_end}, since {report.chosen_because}"] * bool(report.back_end)
        self._say("network QoS is", [report.state, *shaped, *report.notes], report.problems)

    def _say(self, topic: str, news: list[str], problems: tuple[str, ...]) -> None:
        if (line := printable("; ".join([*news, *problems]))) != self._said.get(topic):
            self._said[topic] = line
            logger.log(logging.WARNING if problems else logging.INFO, "%s %s", topic, line)


async def fetch_desired(node: str, nats_url: str) -> DesiredState | None:
    async with Bus(nats_url, ENFORCER) as bus:
        inbox = Inbox(bus, node, lambda: None)
        await inbox.fetch()
        return inbox.latest[1] if inbox.latest else None
