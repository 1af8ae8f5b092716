"""The enforcer on Debian 12's Linux 6.1, which has no tcx. Only `make guest-test` runs it, under qemu's emulation."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.lab import _debian, programs, traffic
from moorage.lab.wiring import UPLINK, wiring
from moorage.model.network import Level
from tests.support.needs import need_root
from tests.support.paths import add_nat_and_a_tunnel, by_each_path
from tests.support.real_node import SCRIPTS, rootfs
from tests.support.shaping import M, ShapedNode
from tests.support.site import SHARED, socket_of

SUITE = "bookworm"


@pytest.mark.timeout(1200)
def test_without_tcx_the_tc_back_end_classifies_every_path(tmp_path, pytestconfig):
    need_root("qemu-system-x86_64", "cpio")
    with programs.fetching(folder := programs.cache_directory() / f"kernel-{SUITE}") as needed:
        if needed:
            _debian.unpack(("linux-image-amd64",), tmp_path / "current", SUITE)
            current = (tmp_path / "current/usr/share/doc/linux-image-amd64").readlink().name  # of the kernel's package
            folder.mkdir(exist_ok=True)
            _debian.unpack((current,), folder / "package", SUITE)
            subprocess.run(["bash", SCRIPTS / "build-old-kernel.sh", rootfs(), folder], check=True)
    inside = shlex.join([sys.executable, "-B", "-m", "tests.enforcer.old_kernel"])
    (tmp_path / "start.sh").write_text(f"cd {shlex.quote(str(pytestconfig.rootpath))}; {inside}")
    command = [
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-cpu",
        "Nehalem",
        "-m",
        "1G",
        "-nodefaults",
        "-display",
        "none",
        "-serial",
        "stdio",
        "-no-reboot",
    ]
    command += ["-kernel", folder / "kernel", "-initrd", folder / "initrd", "-append", "console=ttyS0 quiet panic=-1"]
    command += ["-virtfs", f"local,path={tmp_path},mount_tag=shared,security_model=none"]
    command += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
    console = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True).stdout
    assert re.search(r"6\.1\.0-\S+ is served by tc, since the kernel has no tcx", console), console


def in_the_guest():
    with wiring(queues=4) as wired:
        node = ShapedNode(wired, Path("/sys/fs/cgroup"))
        node.by_ebpf = False
        node.shell(f"tc qdisc del dev {UPLINK} root")
        add_nat_and_a_tunnel(node)
        batch, limited = node.add(Level.BE), node.add(Level.LS, 90 * M)
        node.add(Level.BE, host=node.node)
        (cgroup := node.cgroups / f"kubepods/pod{node.pods[-1].ref.uid}").mkdir(parents=True)
        report = node.enforce()
        for pod, leaf in ((batch, SHARED["BE"]), (limited, *node.own_leaves())):
            found = by_each_path(node, pod)
            assert found == dict.fromkeys(found, (leaf, leaf)), found
        ends = traffic.connect(socket_of(cgroup, node.node.namespace), node.peer.namespace.socket(), node.peer.ipv4)
        assert (node.leaves_of(ends), node.leaves_of_pod(node.node)) == ((SHARED["BE"],) * 2, (SHARED["SYSTEM"],) * 2)
        print(f"{os.uname().release} is served by {report.back_end}, since {report.chosen_because}")


if __name__ == "__main__":
    in_the_guest()
