"""Builds the files of a machine under a folder, as the kernel lays them out."""

from moorage.model.cpusets import format_cpus


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")
    return root


def listed(ids):
    return format_cpus(sum(1 << each for each in ids))


def machine(root, zones, *, gib=lambda zone: 16, socket=lambda zone: zone, offline=()):
    """`zones` maps each id to its cores, as lists of CPU ids."""
    cpu, node = "sys/devices/system/cpu", "sys/devices/system/node"
    files = {f"{cpu}/online": listed(each for cores in zones.values() for core in cores for each in core)}
    files |= {f"{cpu}/cpu{each}/online": 0 for each in offline} | {f"{cpu}/cpufreq/boost": 1, f"{cpu}/isolated": ""}
    for zone, cores in zones.items():
        own = listed(each for core in cores for each in core)
        files[f"{node}/node{zone}/cpulist"] = own
        files[f"{node}/node{zone}/meminfo"] = (
            f"Node {zone} MemTotal:  {gib(zone) * 2**20} kB\nNode {zone} MemFree: 1 kB"
        )
        distances = (10 if other == zone else 12 if socket(other) == socket(zone) else 32 for other in sorted(zones))
        files[f"{node}/node{zone}/distance"] = " ".join(map(str, distances))
        for number, core in enumerate(cores):
            for each in core:
                topology = {
                    "physical_package_id": socket(zone),
                    "core_id": number,
                    "thread_siblings_list": listed(core),
                }
                files |= {f"{cpu}/cpu{each}/topology/{name}": text for name, text in topology.items()}
                for index, (level, sharers) in enumerate(((1, listed(core)), (3, own))):
                    files |= {f"{cpu}/cpu{each}/cache/index{index}/level": level}
                    files |= {f"{cpu}/cpu{each}/cache/index{index}/shared_cpu_list": sharers}
    return write(root, files)


def pci(root, address, kind, zone, **files):
    path = f"devices/pci0000:{address[5:7]}/0000:00:01.0/{address}"
    write(root / "sys" / path, {"class": kind, "numa_node": zone, **files})
    (root / "sys/bus/pci/devices").mkdir(parents=True, exist_ok=True)
    (root / "sys/bus/pci/devices" / address).symlink_to(f"../../../{path}")


def process(root, pid, name, *arguments, nested=False):
    status = f"Name:\t{name}\nNSpid:\t{pid}" + "\t7" * nested
    write(root / f"proc/{pid}", {"comm": name, "cmdline": "\0".join([name, *arguments, ""]), "status": status})
