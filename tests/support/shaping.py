"""A wired node that a back end in the test's own process shapes."""

import asyncio
import socket

from moorage.enforcer._ebpf import syscalls
from moorage.enforcer._ebpf.backend import EbpfBackend
from moorage.lab import traffic
from moorage.lab.wiring import UPLINK
from moorage.model.desired import DesiredState, Enforcement, NodePod
from moorage.model.network import ClassQos, Direction, Limits, NetworkQos, PodNetwork
from moorage.model.pods import PodRef
from moorage.netqos.shaping import Tuning
from tests.support.site import Site

M = 10**6
CLASSES = NetworkQos(ls=ClassQos(True), be=ClassQos(True))


class ShapedNode(Site):
    """A wired node with `mq` on its uplink, shaped by a back end in this process."""

    def __init__(self, wired, cgroups):
        super().__init__(None, wired, None, by_ebpf=True)
        self.pods, self.qos, self.total, self.cgroups, self.backend = [], CLASSES, 100 * M, cgroups, None
        self.shell(f"tc qdisc add dev {UPLINK} root mq")
        self.restart()

    def restart(self, **tuning):
        if self.backend:
            self.backend.close()
        self.backend = EbpfBackend(Tuning(**tuning), self.cgroups)

    def add(self, level, limit=0, host=None):
        host, uid = host or self.wired.add_pod(), f"{len(self.pods):032}"
        addresses = () if host is self.node else (host.ipv4, host.ipv6)
        network = PodNetwork(level=level, addresses=addresses, on_host=not addresses, limits=Limits(limit, limit))
        self.pods.append(NodePod(PodRef(uid, "default", uid), network=network))
        return host

    def check(self):
        async def check():
            await self.backend.survey()
            return await self.backend.apply(DesiredState("n", self.qos, self.total, tuple(self.pods)))

        return self.node.namespace.call(lambda: asyncio.run(check()))

    def enforce(self):
        report = self.check()
        assert (report.state, report.back_end) == (Enforcement.FULL, "eBPF" if self.by_ebpf else "tc"), report
        return report

    def programs(self):
        def attached():
            return [syscalls.attached(socket.if_nametoindex(UPLINK), direction) for direction in Direction]

        return self.node.namespace.call(attached)

    def leaves_of_pod(self, pod):
        return self.leaves_of(traffic.between(pod, self.peer))
