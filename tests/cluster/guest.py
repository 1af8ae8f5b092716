"""A node with two zones and cgroup v2, under qemu's emulation. It takes minutes, so only `make guest-test` runs it.

The control plane stays outside. The guest runs this checkout's enforcer from a read-only share of the machine's root.
"""

import json
import shlex
import sys
from contextlib import closing

import pytest

from moorage.lab.namespaces import Namespace
from moorage.lab.processes import Process
from moorage.lab.shaped import NODE
from tests.support.guests import HOST, PAGES, PATIENCE, guest_image, qemu
from tests.support.manifests import SNN, ls, lsr
from tests.support.real_node import Pods, rootfs, share
from tests.support.waiting import eventually


def start_script(nats_url):
    enforcer = [sys.executable, "-B", "-m", "moorage.cli", "enforcer", f"--node={NODE}", f"--nats={nats_url}"]
    return f"""
        for folder in proc sys dev run; do mount --rbind /$folder /host/$folder; done
        chroot /host {shlex.join(enforcer)} --host-root=/proc/1/root >/shared/enforcer.log 2>&1 &
        exec bash /shared/run-node.sh {NODE} 10.0.2.15 20s"""


@pytest.fixture(scope="module")
def image(plane):
    return guest_image("guest-1", rootfs, plane.programs)


@pytest.fixture
async def pods(slo_cluster, image):
    cluster = slo_cluster
    cluster.start("run", "--lease-duration=30s")
    shared = share(cluster.folder / "shared", cluster.plane, HOST, 'reservedSystemCPUs: "0-1"\n')
    (shared / "start.sh").write_text(start_script(cluster.nats.url.replace("127.0.0.1", HOST)))
    command = qemu(image, shared)
    with closing(Namespace()) as namespace:  # so that the guest reaches these two servers and nothing else
        async with namespace.relay(cluster.nats.url), namespace.relay(f"//:{cluster.plane.port}"):
            cluster.processes.append(Process("qemu", command, cluster.folder / "qemu.log", namespace.enter))
            yield Pods(cluster, shared, PATIENCE)
            print((shared / "enforcer.log").read_text())


@pytest.mark.timeout(1800)
async def test_discovery_matches_the_guest_and_a_pods_pages_lie_in_its_zone(pods):
    async def with_kubelets_settings():
        topology = await pods.topology()
        return (
            topology
            if "0-1" in topology["metadata"]["annotations"]["kubelet.koordinator.sh/cpu-manager-policy"]
            else None
        )

    cluster, topology = pods.cluster, await eventually(with_kubelets_settings, PATIENCE)
    cpus = json.loads(topology["metadata"]["annotations"]["node.koordinator.sh/cpu-topology"])["detail"]
    costs = [[cost["value"] for cost in zone["costs"]] for zone in topology["zones"]]
    print(f"\nCPUs as (id, core, socket, zone): {[tuple(cpu.values()) for cpu in cpus]}\ndistances: {costs}")
    assert cpus == [{"id": n, "core": n // 2 % 2, "socket": n // 4, "node": n // 4} for n in range(8)]
    assert costs == [[10, 21], [21, 10]]

    await eventually(lambda: "NRI is connected" in pods.read("enforcer.log"), PATIENCE)
    assert await pods.start(ls("shared", "100m", memory="64Mi")) == "0-7 0-1"
    first = await pods.start(lsr("pinned", 3, SNN, memory="256Mi"), f"cat /sys/fs/cgroup/cpu.max; {PAGES}")
    quota, *maps = pods.read("pinned.said").splitlines()
    print(*maps, sep="\n")
    pages = [word for line in maps for word in line.split() if word[0] == "N" and word[1].isdigit()]
    print(f"pinned pod, CPUs and zones at its first command: {first}; cpu.max: {quota}; pages: {pages}")
    assert (first, quota.split()[0]) == ("4-6 1", "max")
    assert ({word.partition("=")[0] for word in pages}, sum(int(word[3:]) for word in pages) >= 8192) == ({"N1"}, True)
    await pods.runs_on("shared", "0-3,7 0-1")

    for count, pinned, shared in ((4, "4-7", "0-3"), (2, "4-5", "0-3,6-7")):
        patch = {
            "spec": {
                "containers": [{"name": "main", "resources": {kind: {"cpu": count} for kind in ("requests", "limits")}}]
            }
        }
        await cluster.plane.kubectl("patch", "pod", "pinned", "--subresource=resize", f"--patch={json.dumps(patch)}")
        await pods.runs_on("pinned", f"{pinned} 1")
        await pods.runs_on("shared", f"{shared} 0-1")
        print(f"resized to {count}: it runs on {pinned}, and the shared pod on {shared}")
