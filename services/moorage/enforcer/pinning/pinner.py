"""Decides each pod's cpuset from all that is known of the node, and keeps the cgroups that way."""

import msgspec

from moorage.enforcer.discovery.files import read
from moorage.enforcer.pinning.cpusets import PodCgroup, cpuset_hierarchy, find_pods
from moorage.enforcer.settings import NodeSettings
from moorage.kube.wire.hardware import topology_of
from moorage.model.cpusets import format_cpus
from moorage.model.desired import Enforcement, NodePod, PinningReport
from moorage.model.hardware import Hardware
from moorage.model.policies import Qos
from moorage.numa.machine import Machine
from moorage.numa.pins import Cpuset, Pins

_MOST_SAID = 8


class Touch(msgspec.Struct, frozen=True):
    """What must be given back to a pod when it no longer needs a cpuset, beside the CPUs."""

    memory: bool = False
    quota: str = ""


class _Memory(msgspec.Struct):
    """Kept in a file that should last as long as cgroups do: through a restart, and not through a reboot."""

    pods: tuple[NodePod, ...] = ()
    """As the registrar last listed them, so that a restart without the bus still knows of resizes and conflicts."""
    touched: dict[str, Touch] = {}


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
        """None until the hardware is known."""
        self.obstacle = ""
        """Why it does not pin."""
        self._hardware = Hardware()
        self._machine: Machine | None = None
        self._cgroups: dict[str, PodCgroup] = {}
        self._failed: set[str] = set()

    def set_hardware(self, hardware: Hardware) -> None:
        topology = topology_of("", hardware)
        self._hardware, self._machine = hardware, Machine.of(topology) if hardware.cpus and topology.zones else None
        obstacles = (
            (
                hardware.kubelet.picks_cpus,
                "kubelet's static CPU manager owns the cpusets; set its cpuManagerPolicy to none",
            ),
            (hardware.has_koordlet, "koordlet owns the cpusets"),
            (not self._settings.pins, "it is switched off (--no-pinning)"),
            (self._machine is None, "the machine's CPUs are not known"),
        )
        self.obstacle = next((why for holds, why in obstacles if holds), "")

    def plan(self, pods: tuple[NodePod, ...]) -> None:
        binds_memory = self._settings.binds_memory and not self._hardware.kubelet.picks_memory
        self.pins = Pins(self._machine, pods, binds_memory=binds_memory) if self._machine else None
        needed = self.pins and not self.obstacle and (self.pins.is_asked_for or self.memory.touched)
        self._cgroups = find_pods(self._settings.cgroup_root) if needed else {}

    def cpuset_of(self, uid: str) -> Cpuset | None:
        """Within what its cgroup allows, since the runtime fails a container over a CPU that it cannot have."""
        if self.pins is None or self.obstacle:
            return None
        cgroup, touch = self._cgroups.get(uid), self.memory.touched.get(uid)
        if (wanted := self._wanted(uid)) is None and touch is None:
            return None
        cpus, zones, pinned = wanted or Cpuset(self.pins.machine.cpus)
        zones = zones or (self.pins.memory_zones if touch and touch.memory else 0)
        if cgroup:
            cpus, zones = cpus & (cgroup.allowed("cpus") or cpus), zones & (cgroup.allowed("mems") or zones)
        return Cpuset(cpus, zones, pinned) if cpus else None

    def reconcile(self, *, by_nri: bool) -> PinningReport:
        """Shared pods leave a CPU before a pinned one is put there."""
        if (pins := self.pins) is None or self.obstacle:
            said = (f"Moorage does not pin here: {self.obstacle}",)
            asked = any(pod.allocation.cpus for pod in self.memory.pods) and not self._hardware.has_koordlet
            return (
                PinningReport(Enforcement.NONE, problems=said) if asked else PinningReport(Enforcement.OFF, notes=said)
            )
        problems, self._failed = list(pins.problems), set()
        self._note_touches()
        problems += self.save()
        for uid, cgroup in sorted(self._cgroups.items(), key=lambda item: item[0] in pins.pinned):
            try:
                self._repair(uid, cgroup)
            except OSError as error:
                self._failed.add(uid)
                problems.append(f"cannot write {error.filename} under {cgroup.cpuset.name}: {error.strerror}")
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

    def forget_what_is_given_back(self) -> None:
        """Once both the cgroups and the runtime have been told."""
        if self.pins and not self.obstacle:
            self.memory.touched = {
                uid: each
                for uid, each in self.memory.touched.items()
                if uid in self._cgroups and (self._wanted(uid) or uid in self._failed)
            }
            self.save()

    def save(self) -> list[str]:
        """A node that has nothing pinned gets no file."""
        worth_keeping = self.memory.touched or any(pod.allocation.cpus for pod in self.memory.pods)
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

    def _wanted(self, uid: str) -> Cpuset | None:
        assert self.pins is not None
        cgroup = self._cgroups.get(uid)
        return self.pins.cpuset_of(uid, Qos.BE if cgroup and cgroup.is_best_effort else Qos.LS)

    def _note_touches(self) -> None:
        for uid, cgroup in self._cgroups.items():
            if wanted := self._wanted(uid):
                before = self.memory.touched.get(uid, Touch())
                quota = (cgroup.quota() if wanted.pinned else "") or before.quota
                self.memory.touched[uid] = Touch(before.memory or bool(wanted.zones), quota)

    def _repair(self, uid: str, cgroup: PodCgroup) -> None:
        if cpuset := self.cpuset_of(uid):
            cgroup.confine(cpuset.cpus, cpuset.zones)
            if cpuset.pinned:
                cgroup.lift_quotas()
            elif quota := self.memory.touched.get(uid, Touch()).quota:
                cgroup.restore_quota(quota)
