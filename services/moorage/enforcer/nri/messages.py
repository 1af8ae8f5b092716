"""The few fields of NRI's messages that the plugin reads or writes. The numbers are those of its `api.proto`.

A container's environment and arguments arrive in them too, and are never decoded. Readers raise `ValueError`.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from moorage.model.cpusets import CpuSet, format_cpus
from moorage.model.pods import PodRef
from moorage.model.protobuf import delimited, field, integer, numeric, repeated

_RUNTIME = "nri.pkg.api.v1alpha1.Runtime"
_STOPPED = 4
NO_QUOTA = -1


class Event(IntEnum):
    """The events that the plugin subscribes to, named as the methods that newer runtimes call for them."""

    RunPodSandbox = 1
    StopPodSandbox = 2
    RemovePodSandbox = 3
    CreateContainer = 4
    StartContainer = 6
    UpdateContainer = 8
    PostUpdateContainer = 9
    StopContainer = 10
    RemoveContainer = 11


class Sandbox(NamedTuple):
    id: str
    ref: PodRef
    labels: dict[str, str]
    annotations: dict[str, str]
    cgroup_parent: str
    on_host_network: bool
    pid: int
    addresses: tuple[str, ...]
    """The pod's IP addresses. Older runtimes give none."""
    shares: int
    """The pod's CPU request, in 1024ths of a CPU. Zero if the runtime does not say."""


class Container(NamedTuple):
    id: str
    sandbox: str
    stopped: bool
    quota: int
    """The container's CFS quota in the runtime's stored spec. Zero if it has none."""
    has_cpus: bool = False
    has_mems: bool = False
    """This and `has_cpus` tell whether its cpuset is set. At its creation, that is by kubelet or an earlier plugin."""


class Resources(NamedTuple):
    """The cpuset and quota that the runtime is to give one container."""

    cpus: CpuSet
    zones: int = 0
    quota: int = 0
    """The CFS quota in microseconds a period, or `NO_QUOTA`. Zero, here or in `zones`, leaves the setting alone."""


def sandbox(message: bytes) -> Sandbox:
    linux = field(message, 8)
    namespaces = [_text(each, 1) for each in repeated(linux, 5)]
    return Sandbox(
        _text(message, 1),
        PodRef(_text(message, 3), _text(message, 4), _text(message, 2)),
        _map(message, 5),
        _map(message, 6),
        _text(linux, 3),
        bool(namespaces) and "network" not in namespaces,
        integer(message, 9),
        tuple(each.decode() for each in repeated(message, 10)),
        integer(field(field(field(linux, 2), 2), 1), 1),
    )


def container(message: bytes) -> Container:
    resources = field(field(message, 11), 3)
    is_set = (bool(field(field(resources, 2), number)) for number in (6, 7))
    return Container(_text(message, 1), _text(message, 2), integer(message, 4) == _STOPPED, quota(resources), *is_set)


def quota(resources: bytes) -> int:
    """The CFS quota in a `LinuxResources` message. Zero if it sets no limit."""
    microseconds = integer(field(field(resources, 2), 2), 1)
    return microseconds if microseconds < 2**63 else 0


def call(method: str, payload: bytes) -> bytes:
    return delimited(1, _RUNTIME.encode()) + delimited(2, method.encode()) + delimited(3, payload)


def called(request: bytes) -> tuple[str, bytes]:
    return _text(request, 2), field(request, 3)


def answer(payload: bytes) -> bytes:
    """Wraps a payload in a ttrpc response. It is always a success: an error would keep the container from starting."""
    return delimited(1, b"") + delimited(2, payload)


def failure(response: bytes) -> str:
    status = field(response, 1)
    return _text(status, 2) or "it gave no reason" if integer(status, 1) else ""


def registration(name: str, position: str) -> bytes:
    return delimited(1, name.encode()) + delimited(2, position.encode())


def subscription() -> bytes:
    return numeric(2, sum(1 << event - 1 for event in Event))


def creation(own: Resources | None, others: Mapping[str, Resources]) -> bytes:
    """The answer to CreateContainer."""
    return (delimited(1, delimited(6, delimited(2, _resources(own)))) if own else b"") + _updates(2, others)


def updates(containers: Mapping[str, Resources]) -> bytes:
    """The answer to Synchronize, UpdateContainer or StopContainer."""
    return _updates(1, containers)


def _updates(number: int, containers: Mapping[str, Resources]) -> bytes:
    """Encodes container updates with `ignore_failure`, so that a container that has gone does not fail the others."""
    return b"".join(
        delimited(number, delimited(1, name.encode()) + delimited(2, delimited(1, _resources(each))) + numeric(3, 1))
        for name, each in containers.items()
    )


def _resources(wanted: Resources) -> bytes:
    limit = delimited(2, numeric(1, wanted.quota)) if wanted.quota else b""
    mems = delimited(7, format_cpus(wanted.zones).encode()) if wanted.zones else b""
    return delimited(2, limit + delimited(6, format_cpus(wanted.cpus).encode()) + mems)


def _text(message: bytes, number: int) -> str:
    return field(message, number).decode(errors="replace")


def _map(message: bytes, number: int) -> dict[str, str]:
    return {_text(entry, 1): _text(entry, 2) for entry in repeated(message, number)}
