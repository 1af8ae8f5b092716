"""What kubelet is set to do, and whether koordlet runs: the other programs that may own the node's cpusets."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from moorage.enforcer.discovery.files import entries, read
from moorage.model.cpusets import format_cpus, parse_cpus, union
from moorage.model.hardware import Kubelet
from moorage.model.policies import Policy
from moorage.model.values import InvalidValueError, printable, quote, shorten

_POLICIES = {
    "none": Policy.NONE,
    "best-effort": Policy.BEST_EFFORT,
    "restricted": Policy.RESTRICTED,
    "single-numa-node": Policy.SINGLE_ZONE,
}
_FLAGS = {
    "cpu-manager-policy": "cpuManagerPolicy",
    "cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "memory-manager-policy": "memoryManagerPolicy",
    "reserved-cpus": "reservedSystemCPUs",
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
}
_USUAL_FOLDER = "/var/lib/kubelet"


class _CpuState(msgspec.Struct, rename="camel"):
    policy_name: str = ""
    entries: dict[str, dict[str, str]] | None = None


class _Devices(msgspec.Struct, rename="pascal"):
    registered_devices: dict[str, Any] | None = None


class _DeviceState(msgspec.Struct, rename="pascal"):
    data: _Devices


def processes(host: Path) -> dict[str, Path]:
    """The folders in /proc of kubelet and koordlet, by name.

    Only processes in the host's PID namespace count, since a pod can use any name.
    """
    found: dict[str, Path] = {}
    for folder in (each for each in entries(host / "proc") if each.name.isdecimal()):
        if (name := read(folder / "comm")) in ("kubelet", "koordlet"):
            depth = re.search(r"NSpid:(.*)", read(folder / "status"))
            if depth is None or len(depth[1].split()) == 1:
                found.setdefault(name, folder)
    return found


class KubeletReader:
    """Reads kubelet's settings.

    It remembers the last flags and files, so that the result does not change while kubelet restarts or a file is being
    replaced.
    """

    def __init__(self, host: Path) -> None:
        self._host = host
        self._flags: dict[str, str] = {}
        self._files: dict[Path, dict[str, Any]] = {}

    def read(self, process: Path | None) -> tuple[Kubelet, list[str]]:
        """Returns kubelet's settings, and what could not be read.

        Its state files override its flags, and those override its configuration files.
        """
        if command := read(process / "cmdline") if process else "":
            self._flags = dict(_flags(command.split("\0")))
        flags, problems = self._flags, []
        folder = _under(self._host, flags.get("root-dir", _USUAL_FOLDER))
        usual = [folder / "config.yaml"] if os.path.lexists(folder / "config.yaml") else []
        files = [_under(self._host, flags["config"])] if flags.get("config") else usual
        if flags.get("config-dir"):
            drop_ins = _under(self._host, flags["config-dir"])
            try:
                files += sorted(each for each in drop_ins.iterdir() if each.suffix == ".conf")
            except OSError as error:
                problems.append(_unreadable(drop_ins, error))
        settings: dict[str, Any] = {}
        for file in files:
            try:
                self._files[file] = _settings_in(file.read_text(errors="replace"))
            except (OSError, yaml.YAMLError, ValueError, RecursionError) as error:
                problems.append(_unreadable(file, error))
            settings |= self._files.get(file, {})
        settings |= {key: flags[flag] for flag, key in _FLAGS.items() if flag in flags}
        kubelet, more = _kubelet(settings, folder)
        return kubelet, problems + more


def _settings_in(text: str) -> dict[str, Any]:
    """Parses a kubelet configuration file.

    YAML's scalars stay text, since PyYAML fails on some that only look like a date or a number.
    """
    try:
        document = msgspec.json.decode(text)
    except msgspec.DecodeError:
        document = yaml.load(text, yaml.BaseLoader) or {}
    if not isinstance(document, dict):
        raise ValueError("it is not a mapping")
    return {key: "" if value in (None, "null", "~") else value for key, value in document.items()}


def _unreadable(path: Path, error: Exception) -> str:
    why = (error.strerror if isinstance(error, OSError) else None) or " ".join(str(error).split())
    return printable(f"kubelet's {path} cannot be read: {shorten(why, 80)}")


def _kubelet(settings: dict[str, Any], folder: Path) -> tuple[Kubelet, list[str]]:
    problems = []
    state, pins, resources, reserved = _CpuState(), {}, None, ""
    with suppress(msgspec.DecodeError, InvalidValueError):
        state = msgspec.json.decode(read(folder / "cpu_manager_state"), type=_CpuState)
        pins = {uid: format_cpus(union(map(parse_cpus, each.values()))) for uid, each in (state.entries or {}).items()}
    with suppress(msgspec.DecodeError):
        devices = msgspec.json.decode(read(folder / "device-plugins/kubelet_internal_checkpoint"), type=_DeviceState)
        resources = tuple(sorted(devices.data.registered_devices or ()))
    try:
        reserved = format_cpus(parse_cpus(str(settings.get("reservedSystemCPUs", ""))))
    except InvalidValueError as error:
        problems.append(f"kubelet's reservedSystemCPUs: {error}")
    if (policy := str(settings.get("topologyManagerPolicy") or "none")) not in _POLICIES:
        problems.append(f"kubelet's topologyManagerPolicy is {quote(policy)}, which is not known")

    static = (state.policy_name or settings.get("cpuManagerPolicy")) == "static"
    return Kubelet(
        picks_cpus=static,
        picks_memory=settings.get("memoryManagerPolicy") == "Static",
        whole_cores=static
        and bool(re.search(r"full-pcpus-only\W+true", str(settings.get("cpuManagerPolicyOptions")), re.I)),
        policy=_POLICIES.get(policy, Policy.NONE),
        per_pod=settings.get("topologyManagerScope") == "pod",
        reserved_cpus=reserved,
        pins=dict(sorted(pins.items())),
        plugin_resources=resources,
        has_cpu_driver=any(each.match("dra.cpu-*reg.sock") for each in entries(folder / "plugins_registry")),
    ), problems


def _flags(words: list[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word.removeprefix("--").partition("=")
            yield name, value if equals else following


def _under(host: Path, path: str) -> Path:
    return host / path.lstrip("/")
