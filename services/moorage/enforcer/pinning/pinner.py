"""Decides each pod's cpuset from all that is known of the node, and keeps the cgroups that way."""

import asyncio
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.enforcer.discovery.files import read
from moorage.enforcer.nri import messages
from moorage.enforcer.nri.messages import NO_QUOTA, Resources
from moorage.enforcer.pinning.cpusets import POD, PodCgroup, cpuset_hierarchy, find_pods
from moorage.enforcer.settings import NodeSettings
from moorage.kube.wire.hardware import topology_of
from moorage.model.cpusets import format_cpus, parse_cpus, union
from moorage.model.desired import Enforcement, NodePod, PinningReport
from moorage.model.hardware import Hardware
from moorage.model.policies import Qos
from moorage.numa.machine import Machine
from moorage.numa.pins import Cpuset, Pins

_CPU_DRIVER = "the CPU DRA driver, dra.cpu, owns the cpusets"
_OTHER_PLUGIN = "another NRI plugin sets cpusets, and the runtime fails a container whose cpuset two plugins set"
_MOST_SAID = 8
_MOST_WITHOUT_CGROUP = 8
"""How many quotas are kept, for each pod, of containers that have ended or are yet to start."""


class Touch(msgspec.Struct, frozen=True):
    """What the enforcer has changed about a pod beside its CPUs, to be undone when the pod no longer needs a cpuset."""

    memory: bool = False
    quotas: dict[str, int] = {}
    """The CFS quotas that were lifted, by container, as kubelet last set them."""
    by_nri: bool = False
    """Whether the runtime may have stored the pod's cpuset, which it would put back at the next resize."""
    cpus: str = ""
    """The CPUs that the pod was last given, which tell Moorage's cpuset from another plugin's."""


class _Repair(NamedTuple):
    uid: str
    cgroup: PodCgroup
    cpuset: Cpuset
    quotas: dict[str, int]
    """Only the quotas that must change."""


class _Memory(msgspec.Struct):
    """The pinner's saved state.

    Its file should last as long as cgroups do: through a restart, and not through a reboot.
    """

    pods: tuple[NodePod, ...] = ()
    """The pods as the registrar last listed them, so that a restart without NATS knows of resizes and conflicts."""
    touched: dict[str, Touch] = {}
    ceded: list[str] = []
    """The uids of the pods to which another NRI plugin has given a cpuset."""


class Pinner:
    def __init__(self, settings: NodeSettings) -> None:
        self._settings = settings
        self._file = settings.state_dir / "pinning.json"
        self._saved = read(self._file).encode()
        try:
            self.memory = msgspec.json.decode(self._saved, type=_Memory)
        except msgspec.DecodeError:
            self.memory = _Memory()
        self.pins: Pins | None = None
        """The cpuset of each pod. None until the hardware is known."""
        self.obstacle = ""
        """Why the enforcer does not pin on this node. Empty if it does."""
        self._hardware = Hardware()
        self._planned: tuple[NodePod, ...] = ()
        self._machine: Machine | None = None
        self._cgroups: dict[str, PodCgroup] = {}
        self._given_back: set[str] = set()
        """The uids of the pods whose cgroups the last round has restored."""

    def set_hardware(self, hardware: Hardware) -> None:
        topology = topology_of("", hardware)
        self._hardware, self._machine = hardware, Machine.of(topology) if hardware.cpus and topology.zones else None
        self._find_obstacle()

    def note_given_cpuset(self, uid: str, container: messages.Container) -> None:
        """Stands down if a new container has a cpuset already. NRI fails a container whose cpuset two plugins set."""
        kubelet = self._hardware.kubelet
        is_given = container.has_cpus or (container.has_mems and not kubelet.picks_memory)
        if is_given and not kubelet.picks_cpus and uid not in self.memory.ceded:
            self.memory.ceded.append(uid)
            self._find_obstacle()
            self.save()

    def _find_obstacle(self) -> None:
        hardware = self._hardware
        obstacles = (
            (
                hardware.kubelet.picks_cpus,
                "kubelet's static CPU manager owns the cpusets; set its cpuManagerPolicy to none",
            ),
            (hardware.has_koordlet, "koordlet owns the cpusets"),
            (hardware.kubelet.has_cpu_driver, _CPU_DRIVER),
            (bool(self.memory.ceded), _OTHER_PLUGIN),
            (not self._settings.pins, "it is switched off (--no-pinning)"),
            (self._machine is None, "the machine's CPUs are not known"),
        )
        self.obstacle = next((why for holds, why in obstacles if holds), "")

    def plan(self, pods: tuple[NodePod, ...]) -> None:
        self._planned = pods
        binds_memory = self._settings.binds_memory and not self._hardware.kubelet.picks_memory
        of_gpus = union(1 << zone.id for zone in self._hardware.zones if zone.gpu_bytes)
        self.pins = Pins(self._machine, pods, binds_memory=binds_memory, gpu_zones=of_gpus) if self._machine else None
        needed = self.pins and not self.obstacle and (self.pins.is_asked_for or self.memory.touched)
        self._cgroups = find_pods(self._settings.cgroup_root) if needed else {}

    def cpuset_of(self, uid: str) -> Cpuset | None:
        """The cpuset to apply to a pod, or None to leave the pod alone.

        It stays within what the pod's cgroup allows, since the runtime fails a container over a CPU that it cannot
        have.
        """
        if self.pins is None or self.obstacle:
            return None
        cgroup, touch = self._cgroups.get(uid), self.memory.touched.get(uid)
        if (wanted := self._wanted(uid)) is None and touch is None:
            return None
        cpuset = wanted or Cpuset(self.pins.machine.cpus)
        cpus, zones = cpuset.cpus, cpuset.zones or (self.pins.memory_zones if touch and touch.memory else 0)
        if cgroup:
            cpus, zones = cgroup.within("cpus", cpus), cgroup.within("mems", zones)
        return cpuset._replace(cpus=cpus, zones=zones) if cpus else None

    def resources_of(self, uid: str, container: str) -> Resources | None:
        if (cpuset := self.cpuset_of(uid)) is None:
            return None
        quota = NO_QUOTA if cpuset.lifts_quota else self.memory.touched.get(uid, Touch()).quotas.get(container, 0)
        return Resources(cpuset.cpus, cpuset.zones, quota)

    def note_quota(self, uid: str, container: str, quota: int) -> None:
        """Records a container's quota as the runtime gives it.

        A quota that an NRI answer lifts never shows in a cgroup.
        """
        touch, cpuset = self.memory.touched.get(uid, Touch()), self.cpuset_of(uid)
        if quota and cpuset and (cpuset.lifts_quota or container in touch.quotas):
            live = self._cgroups[uid].quotas() if uid in self._cgroups else {}
            self.memory.touched[uid] = replace(touch, quotas=_updated(touch.quotas, {container: quota}, live))

    def note_answer(self) -> None:
        self._note_touches(by_nri=True)
        self.save()

    async def reconcile(self, *, by_nri: bool) -> PinningReport:
        """Makes the cgroups match the plan, and reports on that.

        Shared pods leave a CPU before a pinned pod is put there.
        """
        if self.memory.ceded or self.obstacle == _CPU_DRIVER:
            self._cede()
        if (pins := self.pins) is None or self.obstacle:
            said = (f"Moorage does not pin here: {self.obstacle}",)
            asked = any(pod.allocation.cpus for pod in self.memory.pods) and not self._hardware.has_koordlet
            return (
                PinningReport(Enforcement.NONE, problems=said) if asked else PinningReport(Enforcement.OFF, notes=said)
            )
        repairs = sorted(self._repairs(self._note_touches(by_nri=by_nri)), key=lambda each: each.cpuset.pinned)
        problems = [*pins.problems, *self._not_allowed(), *self.save()]
        released = {uid for uid in self.memory.touched if not self._wanted(uid)}
        failures = await asyncio.to_thread(_carry_out, repairs) if repairs else {}
        self._given_back = released - failures.keys()
        problems += failures.values()
        if not pins.is_asked_for:
            return PinningReport(
                Enforcement.PARTIAL if problems else Enforcement.OFF, by_nri, problems=tuple(problems[:_MOST_SAID])
            )
        if cpuset_hierarchy(self._settings.cgroup_root) is None:
            problems.append(f"there is no cpuset controller under {self._settings.cgroup_root}")
        if pins.pinned and not pins.shared:
            problems.append("every CPU is pinned, so unpinned pods share them")
        notes = () if by_nri else ("NRI is not connected, so containers start unpinned and are moved afterwards",)
        state = Enforcement.PARTIAL if problems else Enforcement.FULL
        pinned = {uid: format_cpus(cpus) for uid, cpus in pins.pinned.items()}
        return PinningReport(state, by_nri, pinned, format_cpus(pins.shared), tuple(problems[:_MOST_SAID]), notes)

    def forget_what_is_given_back(self, untold: Container[str] | None) -> None:
        """Drops the records of pods that have gone, or that both the cgroups and the runtime have restored.

        `untold` holds the pods that the runtime is out of date on, and is None while the runtime is away.
        """

        def is_done(uid: str, touch: Touch) -> bool:
            told = not touch.by_nri or (untold is not None and uid not in untold)
            return told and uid in self._given_back and not self._wanted(uid)

        if self.pins and not self.obstacle:
            touched = self.memory.touched.items()
            self.memory.touched = {
                uid: each for uid, each in touched if uid in self._cgroups and not is_done(uid, each)
            }
            self.save()

    def save(self) -> list[str]:
        """Writes the state file, and returns any problem with that. A node that has nothing pinned gets no file."""
        worth_keeping = self.memory.touched or self.memory.ceded or any(pod.allocation.cpus for pod in self.memory.pods)
        if (content := msgspec.json.encode(self.memory) if worth_keeping else b"") != self._saved:
            try:
                if content:
                    self._file.parent.mkdir(parents=True, exist_ok=True)
                    (draft := self._file.with_suffix(".draft")).write_bytes(content)
                    draft.replace(self._file)
                else:
                    self._file.unlink(missing_ok=True)
            except OSError as error:
                return [f"cannot write {self._file}: {error.strerror}; after a restart, shared pods may stay confined"]
            self._saved = content
        return []

    def _cede(self) -> None:
        """Leaves the cpusets to another plugin, while one of its pods lasts, and undoes what it has not overwritten."""
        cgroups = find_pods(self._settings.cgroup_root)
        all_cpus, all_zones = (self.pins.machine.cpus, self.pins.memory_zones) if self.pins else (0, 0)
        for uid, touch in list(self.memory.touched.items()):
            with suppress(OSError):  # it is tried again in the next round
                if cgroup := cgroups.get(uid):
                    cgroup.set_quotas(touch.quotas)
                    cgroup.confine("cpus", cgroup.within("cpus", all_cpus), instead_of=parse_cpus(touch.cpus))
                    cgroup.confine("mems", cgroup.within("mems", all_zones) if touch.memory else 0)
                del self.memory.touched[uid]
        self.memory.ceded = [uid for uid in self.memory.ceded if uid in cgroups or not cgroups]
        self._find_obstacle()
        self.plan(self._planned)
        self.save()

    def _wanted(self, uid: str) -> Cpuset | None:
        assert self.pins is not None
        cgroup = self._cgroups.get(uid)
        return self.pins.cpuset_of(uid, Qos.BE if cgroup and cgroup.is_best_effort else Qos.LS)

    def _note_touches(self, *, by_nri: bool) -> dict[str, dict[str, int]]:
        """Records what is about to be changed about each pod, and returns the quotas that it read, by pod.

        Only those may be lifted, or one could go unrecorded.
        """
        seen = {}
        for uid, cgroup in self._cgroups.items():
            if (wanted := self._wanted(uid)) or uid in self.memory.touched:
                before, lifts = self.memory.touched.get(uid, Touch()), bool(wanted and wanted.lifts_quota)
                seen[uid] = cgroup.quotas() if lifts or before.quotas else {}
                self.memory.touched[uid] = Touch(
                    before.memory or bool(wanted and wanted.zones),
                    _to_restore(before.quotas, seen[uid], lifts=lifts, by_nri=by_nri),
                    before.by_nri or by_nri,
                    format_cpus(cgroup.within("cpus", wanted.cpus)) if wanted else before.cpus,
                )
        return seen

    def _repairs(self, quotas: dict[str, dict[str, int]]) -> Iterator[_Repair]:
        for uid, seen in quotas.items():
            if cpuset := self.cpuset_of(uid):
                if cpuset.lifts_quota:
                    changes = {name: NO_QUOTA for name, quota in seen.items() if quota}
                else:
                    changes = {name: old for name, old in self.memory.touched[uid].quotas.items() if not seen.get(name)}
                yield _Repair(uid, self._cgroups[uid], cpuset, changes)

    def _not_allowed(self) -> Iterator[str]:
        """A problem for each pod whose cgroup does not allow its cpuset. A shared pod needs only some of its pool."""
        for uid, cgroup in self._cgroups.items():
            if wanted := self._wanted(uid):
                cpus = wanted.cpus & ~cgroup.within("cpus", wanted.cpus)
                if cpus == wanted.cpus or (cpus and wanted.pinned):
                    yield f"the cgroup {cgroup.cpuset.name} does not allow the CPUs {format_cpus(cpus)}"
                if wanted.zones and (zones := wanted.zones & ~cgroup.within("mems", wanted.zones)):
                    yield f"the cgroup {cgroup.cpuset.name} does not allow memory from zone {format_cpus(zones)}"


def _to_restore(before: dict[str, int], seen: dict[str, int], *, lifts: bool, by_nri: bool) -> dict[str, int]:
    """The quotas to put back later, updated from those that the cgroups show.

    The runtime reports a container's new quota before its cgroup shows it, so with NRI a recorded container quota is
    not overwritten.
    """
    news = {
        name: quota
        for name, quota in seen.items()
        if quota and ((name == POD or not by_nri) if name in before else lifts)
    }
    quotas = _updated(before, news, seen)
    stale = [name for name in quotas if name not in seen][:-_MOST_WITHOUT_CGROUP]
    return {name: quota for name, quota in quotas.items() if name not in stale}


def _updated(before: dict[str, int], news: dict[str, int], live: Container[str]) -> dict[str, int]:
    """Merges new quotas into the recorded ones.

    When a container grows, kubelet's new quota for the pod's own cgroup can be lifted before it is seen, so it is
    computed as the sum of the containers'.
    """
    quotas = before | news
    if POD in before and POD not in news and any(quota > before.get(name, quota) for name, quota in news.items()):
        quotas[POD] = max(quotas[POD], sum(quota for name, quota in quotas.items() if name != POD and name in live))
    return quotas


def _carry_out(repairs: list[_Repair]) -> dict[str, str]:
    """Writes the repairs to the cgroups, and returns what failed, by uid.

    It runs in a thread and writes `mems` last, since moving memory can take seconds.
    """
    failures = {}
    for moves_memory in (False, True):
        for uid, cgroup, cpuset, quotas in repairs:
            try:
                if moves_memory:
                    cgroup.confine("mems", cpuset.zones)
                else:
                    cgroup.confine("cpus", cpuset.cpus)
                    cgroup.set_quotas(quotas)
            except OSError as error:
                failures[uid] = f"cannot write {error.filename} under {cgroup.cpuset.name}: {error.strerror}"
    return failures
