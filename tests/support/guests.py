"""Guests with two zones and cgroup v2, under qemu's emulation."""

import shutil
import subprocess

from moorage.lab import programs
from tests.support.needs import need_root
from tests.support.real_node import SCRIPTS

HOST = "10.0.2.2"
PATIENCE = 400
# With a thread for each CPU, qemu 7.2 now and then crashes a kernel that patches its own code.
MACHINE = """-accel tcg,thread=single -machine q35 -cpu Nehalem -m 4G -smp 8,sockets=2,cores=2,threads=2
    -object memory-backend-ram,id=m0,size=2G -numa node,nodeid=0,cpus=0-3,memdev=m0
    -object memory-backend-ram,id=m1,size=2G -numa node,nodeid=1,cpus=4-7,memdev=m1 -numa dist,src=0,dst=1,val=21
    -nodefaults -display none -serial stdio -no-reboot -nic user,model=virtio-net-pci -device virtio-rng-pci"""
PAGES = """awk 'BEGIN { s = "x"; while (length(s) < 33554432) s = s s
    while ((getline line < "/proc/self/numa_maps") > 0) if (line ~ /anon=[0-9][0-9][0-9][0-9]/) print line }'"""


def guest_image(name, root, kubernetes):
    """The folder of the cache with a kernel and a disk. `root` returns the folder that the disk is made from."""
    need_root("qemu-system-x86_64", "cpio", "mke2fs")
    with programs.fetching(folder := programs.cache_directory() / name) as needed:
        if needed:
            subprocess.run(["bash", SCRIPTS / "build-guest.sh", root(), kubernetes / "kubelet", folder], check=True)
    return folder


def qemu(image, shared):
    """The command for a guest that runs `start.sh` of the shared folder."""
    shutil.copy(SCRIPTS / "run-node.sh", shared)
    command = ["qemu-system-x86_64", *MACHINE.split(), "-kernel", image / "kernel", "-initrd", image / "initrd"]
    command += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off net.ifnames=0"]
    command += ["-drive", f"file={image / 'disk'},format=raw,if=virtio,snapshot=on"]
    command += ["-virtfs", f"local,path={shared},mount_tag=shared,security_model=none"]
    command += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
    return command
