"""The cpuset and CPU quota files of pods' cgroups, in cgroup v1 and v2."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from moorage.enforcer.cgroups import pod_cgroups
from moorage.enforcer.discovery.files import entries, read, read_list
from moorage.model.cpusets import CpuSet, format_cpus


class PodCgroup(NamedTuple):
    cpuset: Path
    cpu: Path
    """The same pod in the hierarchy that has the quota."""
    unified: bool

    @property
    def is_best_effort(self) -> bool:
        return "besteffort" in self.cpuset.parent.name

    def allowed(self, what: str) -> CpuSet:
        """The `cpus` or `mems` that its containers can be given. Empty if that is not known."""
        return read_list(self.cpuset / (f"cpuset.{what}.effective" if self.unified else f"cpuset.effective_{what}"))

    def confine(self, cpus: CpuSet, zones: int) -> None:
        """Only its containers, since v1 lets no parent be narrower than a child. An empty set is left as it is."""
        for container in _children(self.cpuset):
            for name, wanted in (("cpuset.cpus", cpus), ("cpuset.mems", zones)):
                if wanted and read_list(container / name) != wanted:
                    if name == "cpuset.mems" and not self.unified:
                        _write(container / "cpuset.memory_migrate", "1")
                    _write(container / name, format_cpus(wanted))

    def quota(self) -> str:
        """Empty if it has none."""
        return self._quota_of(self.cpu)

    def lift_quotas(self) -> None:
        for folder in (self.cpu, *_children(self.cpu)):
            if self._quota_of(folder):
                _write(folder / self._quota_file, "max" if self.unified else "-1")

    def restore_quota(self, quota: str) -> None:
        if not self.quota():
            _write(self.cpu / self._quota_file, quota)

    @property
    def _quota_file(self) -> str:
        return "cpu.max" if self.unified else "cpu.cfs_quota_us"

    def _quota_of(self, folder: Path) -> str:
        return text if (text := read(folder / self._quota_file))[:1].isdecimal() else ""


def cpuset_hierarchy(root: Path) -> Path | None:
    if (root / "cgroup.controllers").exists():
        return root if "cpuset" in read(root / "cgroup.controllers").split() else None
    return root / "cpuset" if (root / "cpuset").is_dir() else None


def find_pods(root: Path) -> dict[str, PodCgroup]:
    """By uid."""
    if (hierarchy := cpuset_hierarchy(root)) is None:
        return {}
    quotas = root if hierarchy == root else root / "cpu"
    return {
        uid: PodCgroup(hierarchy / each.path, quotas / each.path, hierarchy == root)
        for uid, each in pod_cgroups(hierarchy).items()
    }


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
