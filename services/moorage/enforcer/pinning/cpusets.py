"""The cpuset and CPU quota files of pods' cgroups, in cgroup v1 and v2."""

import errno
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from moorage.enforcer.cgroups import pod_cgroups
from moorage.enforcer.discovery.files import entries, read, read_list
from moorage.enforcer.nri.messages import NO_QUOTA
from moorage.model.cpusets import CpuSet, format_cpus

POD = ""
"""The key for the pod's own cgroup, in maps that are otherwise by container id."""


class PodCgroup(NamedTuple):
    cpuset: Path
    cpu: Path
    """The pod's folder in the hierarchy that has the CPU quota. In cgroup v2 it is the same as `cpuset`."""
    unified: bool

    @property
    def is_best_effort(self) -> bool:
        return "besteffort" in self.cpuset.parent.name

    def within(self, what: str, wanted: CpuSet) -> CpuSet:
        """Those of the `cpus` or `mems` that the pod's containers can be given."""
        return wanted & (self.allowed(what) or wanted)

    def allowed(self, what: str) -> CpuSet:
        """The `cpus` or `mems` that the pod's containers can be given. Empty if that is not known."""
        return read_list(self.cpuset / (f"cpuset.{what}.effective" if self.unified else f"cpuset.effective_{what}"))

    def confine(self, what: str, wanted: CpuSet, instead_of: CpuSet | None = None) -> None:
        """Sets the containers' `cpus` or `mems`, or only those that equal `instead_of`. An empty set does nothing.

        The pod's own cgroup is left alone, since v1 lets no parent be narrower than a child. Writing `mems` returns
        only when the pages have moved, and meanwhile can hold up other cpusets' writes.
        """
        folders = (each for child in _children(self.cpuset) for each in _nested(child, f"cpuset.{what}"))
        for container in folders if wanted else ():
            if (now := read_list(container / f"cpuset.{what}")) != wanted and instead_of in (None, now):
                if what == "mems" and not self.unified:
                    _write(container / "cpuset.memory_migrate", "1")
                _write(container / f"cpuset.{what}", format_cpus(wanted))

    def quotas(self) -> dict[str, int]:
        """The CFS quotas of the pod and its containers, in microseconds a period. Zero for one that has none."""
        return {name: max(map(_quota_in, files)) for name, files in self._quota_files().items()}

    def set_quotas(self, quotas: Mapping[str, int]) -> None:
        """Writes CFS quotas, and keeps the periods. The pod's goes first, since v1 lets no child exceed its parent."""
        for name, files in self._quota_files().items() if quotas else ():
            for file in files if name in quotas else ():
                _write(file, "max" if self.unified and quotas[name] == NO_QUOTA else str(quotas[name]))

    def _quota_files(self) -> dict[str, list[Path]]:
        """The quota files by container id. systemd's driver names a container's folder `cri-containerd-ID.scope`."""
        ids = {re.sub(r"^(?:cri-containerd|crio)-|\.scope$", "", each.name): each for each in _children(self.cpu)}
        file = "cpu.max" if self.unified else "cpu.cfs_quota_us"
        return {POD: [self.cpu / file]} | {name: [e / file for e in _nested(top, file)] for name, top in ids.items()}


def cpuset_hierarchy(root: Path) -> Path | None:
    if (root / "cgroup.controllers").exists():
        return root if "cpuset" in read(root / "cgroup.controllers").split() else None
    return root / "cpuset" if (root / "cpuset").is_dir() else None


def find_pods(root: Path) -> dict[str, PodCgroup]:
    """The pods' cgroups in the cpuset hierarchy, by pod uid."""
    if (hierarchy := cpuset_hierarchy(root)) is None:
        return {}
    quotas = root if hierarchy == root else root / "cpu"
    return {
        uid: PodCgroup(hierarchy / each.path, quotas / each.path, hierarchy == root)
        for uid, each in pod_cgroups(hierarchy).items()
    }


def _nested(container: Path, file: str) -> list[Path]:
    """A container's cgroups that have the file. Under systemd, crun keeps processes and limits one level down."""
    return [container, container / "container"] if (container / "container" / file).exists() else [container]


def _quota_in(file: Path) -> int:
    return int(number[0]) if (number := re.match(r"[0-9]{1,18}", read(file))) else 0


def _children(folder: Path) -> list[Path]:
    return [each for each in entries(folder) if each.is_dir()]


def _write(path: Path, text: str) -> None:
    with _unless_vanished(path), path.open("r+") as file:
        file.truncate()
        file.write(text)


@contextmanager
def _unless_vanished(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENODEV and path.parent.exists():
            raise OSError(error.errno, error.strerror, path.name) from None
