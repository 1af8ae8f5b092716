"""The Terway back end: two files in the folder that terway-qos watches."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from moorage.enforcer.cgroups import pod_cgroups
from moorage.model.desired import DesiredState, Enforcement, NetworkReport
from moorage.model.network import TERWAY, NetworkQos
from moorage.netqos.links import Link
from moorage.netqos.shaping import NO_UPLINK, unknown_total
from moorage.netqos.terway import GLOBAL_FILE, PODS_FILE, global_config, pods_config

_MARK = ".moorage"
"""The marker file that says that the other files are Moorage's to remove."""
_READ_WITHIN_SECONDS = 6
_NEUTRAL = {GLOBAL_FILE: global_config(NetworkQos(), 0)[0], PODS_FILE: b"{}"}


class Files(NamedTuple):
    """The files that terway-qos should have, with the problems and notes to report."""

    contents: dict[str, bytes]
    problems: list[str]
    notes: list[str]


class TerwayBackend:
    def __init__(self, folder: Path, cgroup_root: Path) -> None:
        self.folder = folder
        self._net_cls = cgroup_root / "net_cls"

    @property
    def is_idle(self) -> bool:
        return not os.path.lexists(self.folder / _MARK)

    def plan(self, desired: DesiredState, uplink: Link | None) -> Files:
        if desired.qos.policy != TERWAY or not desired.shapes():
            return Files({}, [], [])
        total, problems = desired.total or (uplink.speed if uplink else 0), []
        if desired.qos.enabled and not total:
            return Files({}, [unknown_total(uplink) if uplink else NO_UPLINK], [])
        if not self._net_cls.is_dir():
            problems.append(f"terway-qos finds pods by cgroup v1, and there is no {self._net_cls}")
        paths = {uid: each.path for uid, each in pod_cgroups(self._net_cls).items()}
        node, node_notes = global_config(desired.qos, total)
        pods, pod_notes = pods_config(desired, paths, systemd=(self._net_cls / "kubepods.slice").is_dir())
        return Files({GLOBAL_FILE: node, PODS_FILE: pods}, problems, node_notes + pod_notes)

    def apply(self, desired: DesiredState, uplink: Link | None) -> NetworkReport:
        contents, problems, notes = self.plan(desired, uplink)
        try:
            if contents:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._write({_MARK: b""} | contents)
            else:
                self._withdraw()
        except OSError as error:
            contents, problems = {}, [*problems, f"cannot write to {self.folder}: {error.strerror}"]
        if not (contents or problems):
            return NetworkReport(Enforcement.OFF)
        state = Enforcement.NONE if not contents else Enforcement.PARTIAL if problems else Enforcement.FULL
        return NetworkReport(state, TERWAY, (), len(desired.pods), tuple(problems), tuple(notes))

    def _withdraw(self) -> None:
        """Removes Moorage's files.

        terway-qos keeps the limits of a file that has gone, so it first gets time to read files without limits.
        """
        if not self.is_idle:
            self._write(_NEUTRAL)
            if all(abs(time.time() - (self.folder / name).stat().st_mtime) > _READ_WITHIN_SECONDS for name in _NEUTRAL):
                for name in (*_NEUTRAL, _MARK):
                    (self.folder / name).unlink()

    def _write(self, contents: Mapping[str, bytes]) -> None:
        for name, content in contents.items():
            with suppress(FileNotFoundError):
                if (self.folder / name).read_bytes() == content:
                    continue
            draft = self.folder / f"{_MARK}.draft"
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / name)
