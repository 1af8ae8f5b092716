"""Finds pods' cgroups, whichever driver kubelet names them by."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_POD = re.compile(r"(?:.*-)?pod([0-9a-f_-]{32,36})(?:\.slice)?")
_ABOVE_PODS = re.compile(r".*kube.*|burstable|besteffort")
_DEEPEST = 5


class Cgroup(NamedTuple):
    path: str
    """The cgroup's path, relative to the folder that was searched."""
    id: int
    depth: int
    """How many levels the cgroup lies below the root of its hierarchy."""


def pod_cgroups(folder: Path) -> dict[str, Cgroup]:
    """The pods' cgroups below a folder, by pod uid."""
    above = 0
    with suppress(OSError):
        while above < _DEEPEST and (folder / ("../" * (above + 1))).stat().st_dev == folder.stat().st_dev:
            above += 1
    return {uid: Cgroup("/".join(parts), inode, above + len(parts)) for uid, parts, inode in _search(str(folder), ())}


def unified_pod_cgroups(root: Path) -> dict[str, Cgroup]:
    """The pods' cgroups in the v2 hierarchy, which a host with cgroup v1 may have too."""
    folder = next((each for each in (root, root / "unified") if (each / "cgroup.controllers").exists()), None)
    return pod_cgroups(folder) if folder else {}


def sees_above_own_namespace() -> bool:
    """Whether a cgroup v2 mount has its root above this process's cgroup namespace.

    nftables counts depths from that namespace, so the depths found in the mount would be wrong.
    """
    with suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
        return any(" - cgroup2 " in mount and mount.split()[3].startswith("/..") for mount in mounts)
    return False


def _search(folder: str, parts: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...], int]]:
    with suppress(OSError), os.scandir(folder) as entries:  # cgroups come and go
        for entry in (each for each in entries if each.is_dir(follow_symlinks=False)):
            if named := _POD.fullmatch(entry.name):
                yield named[1].replace("_", "-"), (*parts, entry.name), entry.inode()
            elif _ABOVE_PODS.fullmatch(entry.name) and len(parts) < _DEEPEST:
                yield from _search(entry.path, (*parts, entry.name))
