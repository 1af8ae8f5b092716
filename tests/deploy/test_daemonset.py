"""The chart's DaemonSet and the real image, under a real kubelet, kube-scheduler and DaemonSet controller.

The chart's other pods fit no node, and run as processes beside it. A line in the node's /etc/hosts stands in for DNS.
"""

import asyncio
import os
import shutil
import time
from contextlib import AsyncExitStack, ExitStack, closing
from itertools import pairwise
from types import SimpleNamespace

import pytest

from moorage.bus.connection import Bus
from moorage.lab import shaped, traffic
from moorage.lab.namespaces import Namespace
from moorage.lab.shaped import NODE
from moorage.lab.wiring import UPLINK, Host, wiring
from moorage.model.cpusets import format_cpus, parse_cpus, union
from tests.support.daemonset import NATS, VALUES, installed_chart
from tests.support.installation import CORE, NAMESPACE
from tests.support.manifests import ls, lsr
from tests.support.needs import need, need_root
from tests.support.real_node import Pods, quotas, sandbox, share
from tests.support.site import SHARED, Site, transfer
from tests.support.waiting import eventually

ALL = union(1 << cpu for cpu in os.sched_getaffinity(0))


@pytest.fixture
async def node(image, nats_program, tmp_path):
    """With the chart installed, and its enforcer ready."""
    need_root("tc", "nft")
    need(ALL.bit_count() > 1, "two CPUs")
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        chart, others, cluster = await enter(installed_chart(nats_program, tmp_path))
        plane = cluster.plane

        wired, shared = stack.enter_context(wiring()), share(tmp_path / "node/shared", plane, "127.0.0.1")
        await enter(wired.node.namespace.relay(f"//:{plane.port}"))
        await enter(wired.node.namespace.relay(others.url, at_port=4222))
        stack.callback(shutil.rmtree, tmp_path / "node/var-lib", ignore_errors=True)  # the image, unpacked
        box = stack.enter_context(sandbox(plane, wired.node, shared.parent))
        root = await box.root()
        stack.callback(lambda: print(logs(root)))
        box.run("sh", "-c", f"echo 127.0.0.1 localhost {NATS} >/etc/hosts")
        await eventually(lambda: box.find("kubelet"))
        (shared / "image.tar").hardlink_to(image)
        await asyncio.to_thread(box.run, "ctr", "--namespace=k8s.io", "images", "import", "/shared/image.tar")
        (shared / "image.tar").unlink()

        site = Site(cluster, wired, await (await enter(Bus(others.url, "test"))).open_log(), by_ebpf=True)
        node = SimpleNamespace(chart=chart, cluster=cluster, root=root, site=site, pods=Pods(cluster, shared))
        node.state = root / "run/moorage"
        await rolled_out(node)
        yield node
        assert others.violations() == []


def logs(root):
    return "".join(path.read_text() for path in root.glob("var/log/pods/moorage_*/*/*.log"))


async def rolled_out(node):
    await node.chart.plane.kubectl("rollout", "status", f"-n{NAMESPACE}", "daemonset/moorage-enforcer", "--timeout=2m")


async def own_pods(node):
    return (await node.chart.get(f"{CORE}/pods", fieldSelector=f"spec.nodeName={NODE}"))["items"]


async def enforcer(node):
    [pod] = await own_pods(node)
    [container] = pod["status"]["containerStatuses"]
    assert (container["ready"], container["restartCount"]) == (True, 0)
    return pod["metadata"]["name"]


async def shape_and_pin(node, stack):
    """Starts the pods `shared` and `pinned`. Returns the first as a host, and where each runs."""
    await node.pods.topology()
    await node.site.configure(shaped.config_data("100M", {}, {}))
    everywhere = await node.pods.start(ls("shared", "100m", memory="64Mi"))
    [network] = (node.root / "run/netns").iterdir()
    host = Host(stack.enter_context(closing(PodNetwork(network))), "", "")
    first = await node.pods.start(lsr("pinned", 1, memory="64Mi"))
    cpus, zones = (await node.cluster.pod("pinned")).cpus, everywhere.split()[1]
    where = {"pinned": f"{cpus} {zones}", "shared": f"{format_cpus(ALL & ~parse_cpus(cpus))} {zones}"}
    assert (everywhere, first) == (f"{format_cpus(ALL)} {zones}", where["pinned"])
    await node.pods.runs_on("shared", where["shared"])
    await node.site.enforced(3)
    assert node.site.leaves_of(traffic.between(host, node.site.peer)) == (SHARED["LS"], SHARED["LS"])
    return host, where


class PodNetwork(Namespace):
    def __init__(self, path):
        self.fd = os.open(path, os.O_RDONLY)


async def under_traffic(node, host, work):
    """Uses one lasting connection and ever new ones until after the work. Returns what it saw after each round."""
    site, queues, seen = node.site, node.site.queues(), []

    def exchange(lasting):
        start, fresh = time.monotonic(), traffic.between(host, site.peer)
        with fresh[0], fresh[1]:
            for ends in (lasting, lasting[::-1], fresh, fresh[::-1]):
                transfer(*ends, size=2**16)
        return time.monotonic() - start

    lasting = traffic.between(host, site.peer)
    with lasting[0], lasting[1]:
        working, is_last = asyncio.create_task(work), False
        while not is_last:
            is_last = working.done()
            seconds = await asyncio.to_thread(exchange, lasting)
            out, into = (site.classes(device)[SHARED["LS"]].sent for device in queues)
            where = {name: node.pods.read(f"{name}.now") for name in ("pinned", "shared")}
            seen.append(SimpleNamespace(seconds=seconds, out=out, into=into, where=where))
            await asyncio.wait([working], timeout=0.02)
    await working
    return seen


async def test_the_enforcer_is_rolled_under_traffic_and_an_uninstall_leaves_nothing(node):
    site, pods = node.site, node.pods
    qdiscs = site.shell(f"tc qdisc show dev {UPLINK}")
    with ExitStack() as stack:
        host, where = await shape_and_pin(node, stack)
        old, installed = await enforcer(node), site.installed()

        async def roll():
            await node.chart.install(**VALUES, enforcer={"env": {"MOORAGE_LOG_FORMAT": "text"}})
            await rolled_out(node)
            await eventually(lambda: site.installed() == installed)

        seen = await under_traffic(node, host, roll())
        print(f"{len(seen)} rounds, the longest of {max(each.seconds for each in seen):.3f} s")
        assert await enforcer(node) != old
        assert max(each.seconds for each in seen) < 5
        assert [each.where for each in seen if each.where != where] == []
        for before, after in pairwise(seen):  # a class that is made anew counts from zero
            assert (after.out - before.out > 2**16, after.into - before.into > 2**16) == (True, True)
        assert site.leaves_of(traffic.between(host, site.peer)) == (SHARED["LS"], SHARED["LS"])
        assert await pods.start(ls("later", "100m", memory="64Mi")) == where["shared"]

        pinned = await node.cluster.pod("pinned")
        assert (site.is_untouched(), quotas(node, pinned), len(list(node.state.iterdir()))) == (False, [], 1)
        await node.chart.helm("uninstall", "moorage")
        assert node.chart.job_output == "Stopped the enforcers. Nodes cleaned up: 1\n"

        async def has_no_pod():
            return not await own_pods(node)

        await eventually(has_no_pod)
        assert (site.is_untouched(), site.shell(f"tc qdisc show dev {UPLINK}")) == (True, qdiscs)
        assert (quotas(node, pinned), list(node.state.iterdir())) == ([100000, 100000], [])
        for name in ("pinned", "shared", "later"):
            await pods.runs_on(name, f"{format_cpus(ALL)} {where['shared'].split()[1]}")
        assert site.flows(host)
        left = await node.chart.plane.kubectl("get", "serviceaccounts,roles,clusterroles,jobs", "-A", "-oname")
        assert "moorage" not in left
