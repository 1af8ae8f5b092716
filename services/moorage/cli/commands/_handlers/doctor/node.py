"""Checks of the machine that an enforcer is to run on."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import closing

from moorage.cli.commands._handlers.doctor.findings import Finding, failure, ok, warning
from moorage.enforcer._ebpf.backend import EbpfBackend
from moorage.enforcer.cgroups import sees_above_own_namespace
from moorage.enforcer.discovery.gpus import Gpus
from moorage.enforcer.discovery.neighbours import processes
from moorage.enforcer.discovery.watching import discover
from moorage.enforcer.nft import tables
from moorage.enforcer.nft.connection import Connection, Family
from moorage.enforcer.pinning.cpusets import cpuset_hierarchy, find_pods
from moorage.enforcer.settings import NodeSettings
from moorage.enforcer.tc import rules
from moorage.enforcer.tc.kernel import Kernel, refusal
from moorage.lab.errors import LabError
from moorage.lab.namespaces import Namespace
from moorage.model.desired import DesiredState, NodePod
from moorage.model.hardware import Hardware
from moorage.model.network import ClassQos, Limits, NetworkQos, PodNetwork, describe_rate
from moorage.model.pods import PodRef
from moorage.model.policies import Policy
from moorage.netqos.links import uplinks
from moorage.netqos.shaping import Tuning, ebpf_shaping_for

_LIMITED = NodePod(
    PodRef("probe", "probe", "probe"), network=PodNetwork(addresses=("192.0.2.1",), limits=Limits(10**6))
)
_PROBE = DesiredState("probe", NetworkQos(be=ClassQos(True)), 10**9, (_LIMITED,))
_COSTS_OF_TC = (
    "It shapes a multi-queue NIC's egress only with --replace-qdisc, behind one lock; nothing under eBPF host routing;"
    " and no ingress while the enforcer is down"
)
_MODULES = "sch_htb, ifb, nf_tables, nft_fwd_netdev and nft_socket"


def check(settings: NodeSettings) -> Iterator[Finding]:
    hardware = discover(settings.host)
    yield from _hardware(hardware)
    yield from asyncio.run(_gpus(hardware, settings))
    yield from _kubelet(hardware, settings)
    yield from _cgroups(settings)
    yield _nri(settings)
    yield from _kernel(settings)
    yield from _uplinks(settings)


def _hardware(hardware: Hardware) -> Iterator[Finding]:
    for problem in hardware.problems:
        yield (warning if hardware.cpus else failure)(
            "hardware", problem, "check that --host-root shows the node's files"
        )
    if hardware.cpus:
        cores, sockets = {(cpu.socket, cpu.core) for cpu in hardware.cpus}, {cpu.socket for cpu in hardware.cpus}
        yield ok(
            "hardware",
            f"sockets {len(sockets)}, zones {len(hardware.zones)}, cores {len(cores)}, CPUs {len(hardware.cpus)}",
        )
    if hardware.isolated_cpus:
        found = f"the CPUs {hardware.isolated_cpus} are isolated, so no pod is put on them while any is pinned"
        yield warning("hardware", found, "boot without isolcpus; pinning keeps other pods off a CPU by itself")


async def _gpus(hardware: Hardware, settings: NodeSettings) -> list[Finding]:
    gpus = Gpus(settings.host)
    try:
        await gpus.ask()
    finally:
        await gpus.close()
    found = [each for each in gpus.joined_to(hardware.devices) if each.uuid or each.fault]
    findings = (
        [warning("GPUs", gpus.problem, "run nvidia-smi, and look for Xid errors in dmesg")] if gpus.problem else []
    )
    for each in found:
        if each.fault:
            findings.append(
                failure("GPUs", f"{each.name} at {each.address}: {each.fault}", "drain the node and reset the GPU")
            )
        elif each.zone is None and len(hardware.zones) > 1:
            findings.append(
                warning("GPUs", f"the zone of {each.address} is not known", "have the firmware or hypervisor report it")
            )
    return findings or [
        ok("GPUs", f"NVML lists {len(found)}" if found else "there is no NVML, which only NVIDIA GPUs need")
    ]


def _kubelet(hardware: Hardware, settings: NodeSettings) -> Iterator[Finding]:
    kubelet = hardware.kubelet
    if "kubelet" not in processes(settings.host):
        yield warning(
            "kubelet",
            "it is not among the processes, so its flags are not known",
            "show the host's /proc under --host-root",
        )
    if hardware.has_koordlet:
        yield warning(
            "koordlet", "it runs, so it pins and Moorage does not", "take it off this node if Moorage is to pin"
        )
    if kubelet.has_cpu_driver:
        fix = "take it off this node if Moorage is to pin"
        yield warning("dra.cpu", "the CPU DRA driver runs, so it pins and Moorage does not", fix)
    if kubelet.picks_memory and not kubelet.picks_cpus and len(hardware.zones) > 1:
        found = "its memory manager is Static, so Guaranteed Restricted and SingleNUMANode pods are kept off this node"
        fix = "drain the node, set memoryManagerPolicy to None, delete memory_manager_state and restart kubelet"
        yield warning("kubelet", found, fix)
    if kubelet.picks_cpus:
        fix = "drain the node, set cpuManagerPolicy to none, delete cpu_manager_state and restart kubelet"
        yield warning("kubelet", "its CPU manager is static, so it pins and Moorage does not", fix)
    elif kubelet.policy is not Policy.NONE:
        found = f"its topology manager runs {kubelet.policy}, so pods with another policy are kept off this node"
        yield warning("kubelet", found, "set topologyManagerPolicy to none")
    elif not kubelet.reserved_cpus:
        yield warning(
            "kubelet", "it reserves no CPU, so the node's daemons may be left none unpinned", "set reservedSystemCPUs"
        )
    else:
        yield ok("kubelet", f"it leaves the cpusets alone, and reserves the CPUs {kubelet.reserved_cpus}")


def _cgroups(settings: NodeSettings) -> Iterator[Finding]:
    root = settings.cgroup_root
    if (hierarchy := cpuset_hierarchy(root)) is None:
        fix = "mount the host's cgroups there, or pass --cgroup-root"
        yield failure("cgroups", f"there is no cpuset controller under {root}", fix)
    elif not os.access(hierarchy, os.W_OK):
        yield failure("cgroups", f"{hierarchy} cannot be written", "run as root, with it mounted for writing")
    else:
        yield ok("cgroups", f"v{2 if hierarchy == root else 1}, with {len(find_pods(root))} pods")
    if sees_above_own_namespace():
        yield warning(
            "cgroups",
            "this process has a cgroup namespace of its own",
            "use the host's, or the tc back end counts hostNetwork pods as SYSTEM",
        )


def _nri(settings: NodeSettings) -> Finding:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(2)
        try:
            probe.connect(str(settings.nri_socket))
        except OSError as error:
            found = f"{settings.nri_socket}: {error.strerror or error}; containers will start unpinned"
            return warning(
                "NRI", found, 'in containerd 1.7, set disable = false under [plugins."io.containerd.nri.v1.nri"]'
            )
    return ok("NRI", f"the runtime listens at {settings.nri_socket}")


def _kernel(settings: NodeSettings) -> Iterator[Finding]:
    """Checks the kernel's features by shaping an interface in a throwaway network namespace."""
    try:
        with closing(Namespace()) as namespace:
            namespace.configure(lambda route: route.link("add", ifname="probe", kind="bridge", state="up"))
            problems = namespace.call(lambda: asyncio.run(_try_shaping(settings)))
    except LabError as error:
        yield warning("kernel", f"its features were not tried: {error}", "run this as root")
        return
    for problem in problems:
        yield failure("kernel", problem, f"network QoS needs Linux 5.13, with {_MODULES}")
    if not problems:
        yield ok("kernel", f"{os.uname().release} has all that network QoS needs")


async def _try_shaping(settings: NodeSettings) -> list[str]:
    with closing(EbpfBackend(Tuning(("probe",)), settings.cgroup_root)) as backend, closing(Connection()) as nft:
        problems = list((await backend.apply(_PROBE)).problems)
        if not backend.why_tc:
            return problems
        try:
            nft.commit(
                Family.INET, list(tables.changes(tables.read(nft, Family.INET), rules.classifier({}, [1], [], [])))
            )
        except OSError as error:
            problems.append(f"hostNetwork pods count as SYSTEM: {refusal(error)}")
    return problems


def _uplinks(settings: NodeSettings) -> Iterator[Finding]:
    links = (kernel := asyncio.run(Kernel.read(Tuning()))).links
    with closing(EbpfBackend(Tuning(), settings.cgroup_root)) as backend:
        shaping, _ = backend.plan(_PROBE, kernel)
    if "CAP_BPF" in backend.why_tc:
        yield warning("back end", f"eBPF was not tried: {backend.why_tc}", "run this as root")
        shaping = ebpf_shaping_for(_PROBE, links, Tuning(), {}, {})
    elif backend.why_tc:
        fix = "the eBPF back end needs Linux 6.6, and Ethernet uplinks"
        yield warning("back end", f"tc, since {backend.why_tc}. {_COSTS_OF_TC}", fix)
    else:
        yield ok("back end", "eBPF, which leaves the uplinks' qdiscs alone")
    for problem in shaping.problems:
        yield warning("uplinks", problem, "see docs/network.md; it matters only once network QoS is enabled")
    for link in uplinks(links):
        if link.speed:
            yield ok("uplinks", f"{link.name}, at {describe_rate(link.speed)}")
        else:
            yield warning(
                "uplinks", f"{link.name} does not tell its speed", "for network QoS, set totalNetworkBandwidth"
            )
