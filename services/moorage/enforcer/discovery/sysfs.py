"""CPUs, zones and PCI devices, from sysfs."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from moorage.enforcer.discovery.files import entries, numbered, read, read_list, read_number
from moorage.model.cpusets import CpuSet, format_cpus, lowest, members, union
from moorage.model.hardware import Cpu, Hardware, MemoryZone, PciDevice
from moorage.model.quantities import HUGEPAGES_PREFIX, MEMORY, Resources, format_amount

_NVIDIA = "0x10de"
_KINDS = {"0x02": "nic", "0x03": "gpu", "0x12": "gpu"}
"""The kind of device for each PCI class: network controllers, display controllers and accelerators."""


def read_machine(host: Path) -> Hardware:
    system = host / "sys/devices/system"
    folders = numbered(system / "cpu", "cpu")
    present = union(1 << cpu for cpu in folders)
    online = read_list(system / "cpu/online") or union(
        1 << cpu for cpu, f in folders.items() if read(f / "online") != "0"
    )
    if not online:
        return Hardware(problems=(f"{system / 'cpu'} lists no CPU",))
    nodes = numbered(system / "node", "node")
    zone_of = {cpu: zone for zone, folder in nodes.items() for cpu in members(read_list(folder / "cpulist") & online)}
    if nodes:
        zones = tuple(_zone(zone, folder, folder / "hugepages", list(nodes)) for zone, folder in nodes.items())
    else:  # a kernel without NUMA
        zone_of = dict.fromkeys(members(online), 0)
        zones = (_zone(0, host / "proc", host / "sys/kernel/mm/hugepages", [0]),)
    if _has_nvidia_gpu(host / "sys/bus/pci/devices"):
        with_cpus = {
            *zone_of.values(),
            *(zone for zone, folder in nodes.items() if numbered(folder, "cpu")),
        }  # or offline
        zones = tuple(zone if zone.id in with_cpus else _of_a_gpu(zone) for zone in zones)
    homeless = online & ~union(1 << cpu for cpu in zone_of)
    problems = [f"no zone lists the CPUs {format_cpus(homeless)}, so they are not used"] if homeless else []
    problems += [f"the memory of zone {zone.id} cannot be read" for zone in zones if MEMORY not in zone.resources]
    return Hardware(
        cpus=tuple(_cpus(system / "cpu", zone_of)),
        zones=zones,
        caches=tuple(
            map(
                format_cpus,
                sorted({_last_cache(system / f"cpu/cpu{cpu}") & online for cpu in zone_of} - {0}, key=lowest),
            )
        ),
        offline_cpus=format_cpus(present & ~online),
        isolated_cpus=format_cpus(read_list(system / "cpu/isolated") & online),
        devices=tuple(_devices(host / "sys/bus/pci/devices")),
        problems=tuple(problems),
    )


def _cpus(folder: Path, zone_of: dict[int, int]) -> Iterator[Cpu]:
    """The CPUs, with cores numbered by their sets of sibling threads.

    `core_id` is not used, since it repeats between the dies of one socket.
    """
    cores: dict[int, list[CpuSet]] = {}
    for cpu, zone in sorted(zone_of.items()):
        topology = folder / f"cpu{cpu}/topology"
        socket = read_number(topology / "physical_package_id") or 0
        siblings = read_list(topology / "core_cpus_list") or read_list(topology / "thread_siblings_list")
        known, siblings = cores.setdefault(socket, []), siblings | 1 << cpu
        known += [] if siblings in known else [siblings]
        yield Cpu(cpu, known.index(siblings), socket, zone)


def _last_cache(cpu: Path) -> CpuSet:
    caches = numbered(cpu / "cache", "index").values()
    last = max(caches, key=lambda cache: read_number(cache / "level") or 0, default=None)
    return read_list(last / "shared_cpu_list") if last else 0


def _zone(zone: int, folder: Path, hugepages: Path, ids: list[int]) -> MemoryZone:
    resources: Resources = {}
    for each in entries(hugepages):
        if size := re.fullmatch(r"hugepages-([1-9][0-9]{0,9})kB", each.name):
            page = int(size[1]) * 1024
            resources[HUGEPAGES_PREFIX + format_amount(MEMORY, page)] = page * (read_number(each / "nr_hugepages") or 0)
    if total := re.search(r"MemTotal:\s*([0-9]{1,15}) kB", read(folder / "meminfo")):
        resources = {MEMORY: max(int(total[1]) * 1024 - sum(resources.values()), 0)} | resources
    distances = read(folder / "distance").split()
    sound = len(distances) == len(ids) and all(re.fullmatch(r"[0-9]{1,3}", each) for each in distances)
    return MemoryZone(zone, resources, dict(zip(ids, map(int, distances), strict=True)) if sound else {})


def _has_nvidia_gpu(folder: Path) -> bool:
    return any(read(e / "vendor") == _NVIDIA and _KINDS.get(read(e / "class")[:4]) == "gpu" for e in entries(folder))


def _of_a_gpu(zone: MemoryZone) -> MemoryZone:
    """A GPU with coherent memory, as in GH200 and GB200, shows that memory as zones without CPUs."""
    return MemoryZone(zone.id, dict.fromkeys(zone.resources, 0), zone.distances, sum(zone.resources.values()))


def _devices(folder: Path) -> Iterator[PciDevice]:
    """The machine's GPUs and NICs.

    Virtual functions are left out: they can be hundreds, and lie under the same PCIe root as their NIC.
    """
    for each in entries(folder):
        if (kind := _KINDS.get(read(each / "class")[:4])) and not os.path.lexists(each / "physfn"):
            root = ""
            with suppress(OSError):
                root = next(
                    (part for part in each.readlink().parts if re.fullmatch(r"pci[0-9a-f]+:[0-9a-f]+", part)), ""
                )
            name = " ".join(os.fsencode(interface.name).decode(errors="replace") for interface in entries(each / "net"))
            yield PciDevice(each.name, kind, read_number(each / "numa_node"), root, name)
