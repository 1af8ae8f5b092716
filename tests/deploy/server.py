"""The chart's enforcer on a node as servers are today: systemd, cgroup v2, containerd 2, runc and crun, and a bond.

The node is a guest under qemu's emulation. That takes minutes, so only `make guest-test` runs it.
"""

import asyncio
import json
import shutil
import subprocess
import time
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from types import SimpleNamespace

import pytest

from moorage.bus.connection import Bus
from moorage.lab import _debian, programs, shaped
from moorage.lab.namespaces import Namespace
from moorage.lab.processes import Process
from moorage.lab.shaped import NODE
from moorage.model.desired import Enforcement
from tests.support.daemonset import NATS, installed_chart
from tests.support.guests import HOST, PAGES, guest_image, qemu
from tests.support.manifests import SNN, ls, lsr
from tests.support.real_node import SCRIPTS, Pods, machine, rootfs, share
from tests.support.waiting import eventually

PATIENCE = 900
LIMIT = 2 * 10**6
START = f"""
    modprobe -a bonding nf_tables; mount --mkdir /dev/vdb /var/lib/containerd
    ip address flush eth0; ip link set eth0 down
    ip link add bond0 type bond mode active-backup; ip link set eth0 master bond0; ip link set eth1 master bond0
    ip link set bond0 up; ip address add 10.0.2.15/24 dev bond0
    echo 1 >/proc/sys/net/ipv4/ip_forward
    nft 'add table cni; add chain cni out {{ type nat hook postrouting priority 100; }}'
    nft add rule cni out oifname bond0 ip saddr 10.244.1.0/24 masquerade
    echo {HOST} {NATS} >>/etc/hosts
    while sleep 1; do
        [ -e /shared/command ] && {{ sh /shared/command >/shared/output 2>&1; rm /shared/command; }}
    done &
    exec bash /shared/run-node.sh {NODE} 10.0.2.15 20s"""


def server_root(folder):
    _debian.unpack(("containerd",), folder / "containerd", "testing")
    subprocess.run(["bash", SCRIPTS / "build-server.sh", rootfs(), folder / "containerd", folder / "root"], check=True)
    return folder / "root"


async def store_with(image, namespace, folder):
    """A disk with containerd's store, which has the image. Under emulation, importing it would take many minutes."""
    (folder / "shared").mkdir(parents=True)
    with machine("importer", namespace, rootfs(), folder, image, "/image.tar", "run-import.sh"):
        await eventually((folder / "shared/imported").exists, PATIENCE)
    command = ["mke2fs", "-q", "-t", "ext4", "-d", folder / "var-lib/containerd", folder / "disk", "3G"]
    await asyncio.to_thread(subprocess.run, command, check=True)
    return folder / "disk"


@pytest.fixture
async def node(image, nats_program, tmp_path):
    disk = guest_image("server-1", partial(server_root, tmp_path), programs.kubernetes())
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        chart, others, cluster = await enter(installed_chart(nats_program, tmp_path))
        shared = share(tmp_path / "shared", cluster.plane, HOST, 'reservedSystemCPUs: "0-1"\n')
        (shared / "start.sh").write_text(START)
        outside = stack.enter_context(closing(Namespace()))  # so that the guest reaches this test and nothing else
        await enter(outside.relay(others.url, at_port=4222))
        await enter(outside.relay(f"//:{cluster.plane.port}"))
        stack.callback(shutil.rmtree, tmp_path / "import", ignore_errors=True)
        store = await store_with(image, outside, tmp_path / "import")
        command = [
            *qemu(disk, shared),
            "-nic",
            "user,model=virtio-net-pci",
            "-drive",
            f"file={store},format=raw,if=virtio",
        ]
        stack.callback((guest := Process("qemu", command, tmp_path / "qemu.log", outside.enter)).stop, 0)
        await guest.until(lambda: asyncio.to_thread((shared / "kubelet.log").exists), PATIENCE)
        log = await (await enter(Bus(others.url, "test"))).open_log()
        yield SimpleNamespace(
            chart=chart, cluster=cluster, shared=shared, pods=Pods(cluster, shared, PATIENCE), outside=outside, log=log
        )


async def in_guest(node, script):
    (node.shared / "draft").write_text(script)
    command = (node.shared / "draft").rename(node.shared / "command")
    await eventually(lambda: not command.exists(), PATIENCE)
    return node.pods.read("output")


def streams(name, port):
    """A pod's first command. Once told to, it sends on one connection, receives on another, and shows its counters."""
    return f"""(cd /shared; until [ -e {name}.go ]; do sleep 1; done
        nc {HOST} {port} </dev/zero & sleep 2; sleep 999 | nc {HOST} {port} >/dev/null &
        while [ -e {name}.go ]; do
            cat /proc/uptime /sys/class/net/eth0/statistics/[tr]x_bytes >{name}.new
            mv {name}.new {name}.counts; sleep 0.5
        done) &
        true"""


def rates(node, name, listener):
    """What the pod of `streams` sends and receives, in bits per second, by the counters of its own interface."""

    def rate_of(column, move):
        marks = []
        for seconds in (5, 15):  # to settle, and to measure
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                with suppress(TimeoutError):
                    move()
            marks.append([float(each) for each in node.pods.read(f"{name}.counts").split()])
        return 8 * (marks[1][column] - marks[0][column]) / (marks[1][0] - marks[0][0])

    (go := node.shared / f"{name}.go").touch()
    with listener.accept()[0] as sending, listener.accept()[0] as receiving:
        for each in (sending, receiving):
            each.settimeout(0.1)
        found = rate_of(-1, lambda: sending.recv(2**16)), rate_of(-2, lambda: receiving.send(bytes(2**16)))
    go.unlink()
    return found


async def resize(node, name, count):
    resources = {kind: {"cpu": count} for kind in ("requests", "limits")}
    patch = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
    await node.cluster.plane.kubectl("patch", "pod", name, "--subresource=resize", f"--patch={json.dumps(patch)}")


@pytest.mark.timeout(3000)
async def test_a_pinned_pod_starts_on_its_cpus_and_memory_is_resized_and_is_shaped_over_a_bond(node):
    pods, cluster = node.pods, node.cluster
    await pods.topology()
    facts = await in_guest(node, "uname -r; containerd --version; crun --version | head -1; ls /sys/fs/cgroup")
    print(f"\n{facts.partition('cgroup.')[0]}", end="")
    assert ("containerd/v2" in facts, "kubepods.slice" in facts, "cgroup.controllers" in facts) == (True,) * 3
    await shaped.set_config(cluster.client, shaped.config_data("1G", {}, {}))
    crun = {"metadata": {"name": "crun"}, "handler": "crun"}
    await cluster.client.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", crun)

    with node.outside.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        listener.settimeout(PATIENCE)
        port = listener.getsockname()[1]
        assert await pods.start(ls("shared", "100m", memory="64Mi"), streams("shared", port)) == "0-7 0-1"
        pinned = lsr("pinned", 3, SNN, memory="256Mi", runtimeClassName="crun")
        limits = dict.fromkeys(("egressLimit", "ingressLimit"), str(LIMIT))
        pinned["metadata"]["annotations"]["koordinator.sh/networkQOS"] = json.dumps(limits)
        first = await pods.start(pinned, f"cat /sys/fs/cgroup/cpu.max; {PAGES}; {streams('pinned', port)}")
        quota, *maps = pods.read("pinned.said").splitlines()
        zones = {word.partition("=")[0] for line in maps for word in line.split() if word[0] == "N"}
        print(f"under crun, at its first command: CPUs and zones {first}; cpu.max {quota}; pages in {zones}")
        assert (first, quota.split()[0], zones) == ("4-6 1", "max", {"N1"})
        await pods.runs_on("shared", "0-3,7 0-1")

        report = await shaped.reported(node.log, lambda report: (report.state, report.pods) == (Enforcement.FULL, 3))
        assert (report.back_end, {each.name for each in report.uplinks}) == ("eBPF", {"bond0"})
        limited, free = [await asyncio.to_thread(rates, node, name, listener) for name in ("pinned", "shared")]
        print(f"Mbit/s out and in, masqueraded: {[f'{each / 10**6:.2f}' for each in (*limited, *free)]}")
        assert all(0.8 * LIMIT < each < 1.1 * LIMIT for each in limited)
        assert min(free) > 2 * LIMIT

    for count, own, shared in ((4, "4-7", "0-3"), (2, "4-5", "0-3,6-7")):
        await resize(node, "pinned", count)
        await pods.runs_on("pinned", f"{own} 1")
        await pods.runs_on("shared", f"{shared} 0-1")
        print(f"resized to {count}: it runs on {own}, and the shared pod on {shared}")

    async def has_no_quota():
        uid = (await cluster.pod("pinned")).manifest["metadata"]["uid"].replace("-", "_")
        found = await in_guest(node, f"find /sys/fs/cgroup/kubepods.slice/*{uid}* -name cpu.max | xargs grep -H .")
        return "scope/container/cpu.max" in found and all(":max " in line for line in found.splitlines())

    await eventually(has_no_quota, PATIENCE)
    await in_guest(node, "systemctl daemon-reload")  # systemd then writes its own idea of each cgroup again
    await eventually(has_no_quota, PATIENCE)
    await pods.runs_on("pinned", "4-5 1")
    await pods.runs_on("shared", "0-3,6-7 0-1")

    await node.chart.helm("uninstall", "moorage")
    assert node.chart.job_output == "Stopped the enforcers. Nodes cleaned up: 1\n"
    assert await in_guest(node, "{ ip link; tc qdisc; nft list tables; } | grep -E 'moorage|htb'") == ""
    await pods.runs_on("pinned", "0-7 0-1")
