"""Describes pods that start before the desired state lists them, from their own labels and annotations.

That description is used only until the registrar lists them, and they get no CPU that a listed pod has.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path

from msgspec.structs import replace

from moorage.enforcer.discovery.files import read
from moorage.enforcer.nri.messages import Sandbox
from moorage.kube.wire.koordinator import parse_numa_spec, parse_resource_status
from moorage.kube.wire.meta import Metadata
from moorage.kube.wire.network import parse_pod_network
from moorage.model.cpusets import parse_cpus
from moorage.model.desired import NodePod
from moorage.model.placements import Allocation
from moorage.model.policies import NumaSpec
from moorage.model.quantities import MEMORY
from moorage.model.values import InvalidValueError

_SHARES_PER_CPU = 1024
_STATIC = "kubernetes.io/config.source"


def pod_in(sandbox: Sandbox, host: Path) -> NodePod | None:
    """The pod that a sandbox belongs to. None for a static pod, which the registrar knows under another uid."""
    if sandbox.annotations.get(_STATIC, "api") != "api":
        return None
    meta, parent = Metadata(labels=sandbox.labels, annotations=sandbox.annotations), sandbox.cgroup_parent
    kubernetes_qos = "BestEffort" if "besteffort" in parent else "Burstable" if "burstable" in parent else "Guaranteed"
    addresses = () if sandbox.on_host_network else sandbox.addresses or _addresses(host / "proc", sandbox.pid)
    network = parse_pod_network(meta, kubernetes_qos, addresses, sandbox.on_host_network)
    allocation, spec = parse_resource_status(meta)[0], NumaSpec()
    if sandbox.shares and parse_cpus(allocation.cpus).bit_count() * _SHARES_PER_CPU > sandbox.shares:
        allocation = Allocation()
    with suppress(InvalidValueError):
        spec = parse_numa_spec(meta, {}, kubernetes_qos, 0)
    binds_memory = spec.policy.is_strict and any(MEMORY in charge.resources for charge in allocation.charges)
    return NodePod(sandbox.ref, kubernetes_qos, network, spec.qos, allocation, binds_memory)


def merged(listed: Iterable[NodePod], running: Iterable[NodePod]) -> tuple[NodePod, ...]:
    """The listed pods, followed by the running ones that are not listed.

    Addresses come from the runtime where it has them, since it knows them before kubelet has reported them.
    """
    pods = {pod.ref.uid: pod for pod in listed}
    for pod in running:
        known = pods.setdefault(pod.ref.uid, pod)
        if addresses := pod.network.addresses:
            pods[pod.ref.uid] = replace(known, network=replace(known.network, addresses=addresses))
    return tuple(pods.values())


def _addresses(proc: Path, pid: int) -> list[str]:
    """The IP addresses in a process's network namespace. /proc shows them to anyone, so it need not be entered."""
    ipv4 = re.findall(r"-- ([0-9.]+)\n\s+/32 host LOCAL", read(proc / f"{pid}/net/fib_trie"))
    ipv6 = re.findall(r"^([0-9a-f]{32}) \w+ \w+ 00 ", read(proc / f"{pid}/net/if_inet6"), re.MULTILINE)
    return [
        *dict.fromkeys(each for each in ipv4 if not each.startswith("127.")),
        *(str(IPv6Address(int(each, 16))) for each in ipv6),
    ]
