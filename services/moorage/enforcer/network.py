"""Shapes the node's network with the back end that its policy names, tc or Terway. The other back end cleans up."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.enforcer._ebpf.backend import EbpfBackend
from moorage.enforcer.settings import NodeSettings
from moorage.enforcer.terway import TerwayBackend
from moorage.model.desired import DesiredState, Enforcement, NetworkReport
from moorage.model.network import TC, TERWAY
from moorage.model.values import quote
from moorage.netqos.links import Link, uplinks

_MOST_SAID = 8


class Network:
    def __init__(self, settings: NodeSettings) -> None:
        self.tc = EbpfBackend(settings.tuning, settings.cgroup_root)
        self.terway = TerwayBackend(settings.terway_dir, settings.cgroup_root)
        self._interfaces = settings.tuning.interfaces
        self._last_uplink: Link | None = None

    async def apply(self, desired: DesiredState) -> NetworkReport:
        by_tc = await self.tc.apply(desired)
        by_terway = self.terway.apply(desired, self._uplink())
        report, other = (by_terway, by_tc) if desired.qos.policy == TERWAY else (by_tc, by_terway)
        problems, notes = report.problems + other.problems, report.notes + _unknown_policy(desired)
        state = Enforcement.PARTIAL if problems and report.state is not Enforcement.NONE else report.state
        return replace(report, state=state, problems=problems[:_MOST_SAID], notes=notes[:_MOST_SAID])

    async def describe(self, desired: DesiredState) -> list[str]:
        """Describes what `apply` would put in force, without changing anything."""
        kernel = await self.tc.survey()
        shaping, _ = self.tc.plan(desired, kernel)
        files = self.terway.plan(desired, self._uplink())
        lines = [*shaping.describe(), *(_members(desired) if shaping.shapers else ())]
        lines += ["The back end would be {}, since {}.".format(*self.tc.choice)] * bool(shaping.shapers)
        for name, content in files.contents.items():
            lines += [f"{self.terway.folder / name}:", *(f"  {line}" for line in content.decode().splitlines())]
        lines += ["Moorage's qdiscs, devices, programs and tables would be removed."] * (
            not (shaping.shapers or kernel.is_clean)
        )
        lines += ["Terway's files would be removed."] * (not (files.contents or self.terway.is_idle))
        lines += [f"Not enforced: {each}" for each in shaping.problems + files.problems]
        lines += [f"Adjusted: {each}" for each in (*shaping.notes, *files.notes, *_unknown_policy(desired))]
        return lines or ["No class is enabled and no pod has a limit, so nothing would be installed."]

    def _uplink(self) -> Link | None:
        if self.tc.kernel:
            self._last_uplink = next(iter(uplinks(self.tc.kernel.links, self._interfaces)), None)
        return self._last_uplink


def _unknown_policy(desired: DesiredState) -> tuple[str, ...]:
    if desired.qos.policy in (TC, TERWAY) or not desired.shapes():
        return ()
    return (f"netQOSPolicy is {quote(desired.qos.policy)}, which turns shaping off; {TC} and {TERWAY} turn it on",)


def _members(desired: DesiredState) -> Iterator[str]:
    for pod in desired.pods if desired.qos.enabled else ():
        known_by = "its cgroup" if pod.network.on_host else ", ".join(pod.network.addresses) or "no address yet"
        yield f"{pod.ref} is {pod.network.level.name}, by {known_by}"
