"""A wired node in the test cluster. What its kernel holds is read with tc and nft, which share no code with Moorage."""

import asyncio
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from moorage.lab import shaped, traffic
from moorage.lab.wiring import UPLINK
from moorage.model.desired import Enforcement

MEBIBYTE = 2**20
SHARED = {"SYSTEM": "120", "LS": "130", "BE": "140"}
CLASSES = {"root": "10", "SYSTEM": "20", "LS": "30", "BE": "40"}
USUAL = shaped.config_data(
    "500M", {"egressRequest": 50, "ingressRequest": 40}, {"egressRequest": 10, "egressLimit": 60}
)

_CLASS = re.compile(
    r"class htb 4d6f:(\w+) (?:root|parent 4d6f:(\w+)).*? rate (\S+) ceil (\S+) burst \S+ cburst (\S+).*\n Sent (\d+)"
)


class Class(NamedTuple):
    parent: str
    rate: str
    ceil: str
    burst: str
    sent: int


def shell(namespace, script):
    done = subprocess.run(
        ["sh", "-ec", script], preexec_fn=namespace.enter, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def transfer(sender, receiver, size=MEBIBYTE):
    """After a word from the receiver, as when it asks for something."""
    receiver.send(b"?")
    sender.recv(1)
    (thread := Thread(target=sender.sendall, args=(bytes(size),))).start()
    while size:
        count = len(receiver.recv(MEBIBYTE))
        assert count, "the connection ended early"
        size -= count
    thread.join()


@contextmanager
def cgroup_tree(name):
    """A folder of its own in cgroup v2, which is removed with all that the test has made in it."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    (top := Path(next(mount[1] for mount in mounts if mount[2] == "cgroup2"), name)).mkdir()
    try:
        yield top
    finally:
        for folder in sorted((each for each in [top, *top.rglob("*")] if each.is_dir()), reverse=True):
            folder.rmdir()


def socket_of(cgroup, namespace):
    """A socket keeps the cgroup of the process that made it."""

    def prepare():
        namespace.enter()
        (cgroup / "cgroup.procs").write_text("0")

    ours, theirs = socket.socketpair()
    script = "import socket as s; made = s.socket(); s.send_fds(s.socket(fileno=0), [b'.'], [made.fileno()])"
    with ours, theirs:
        subprocess.run([sys.executable, "-c", script], stdin=theirs, preexec_fn=prepare, check=True)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


class Site:
    def __init__(self, cluster, wired, log, by_ebpf=False):
        self.cluster, self.wired, self.log, self.by_ebpf = cluster, wired, log, by_ebpf
        self.node, self.peer, self.terway = wired.node, wired.peer, cluster and cluster.folder / "terway"

    def shell(self, script):
        return shell(self.node.namespace, script)

    def start_enforcer(self, *flags):
        log = self.cluster.folder / f"enforcer-{len(self.cluster.processes)}.log"
        flags = "--check-interval=300ms", "--ebpf" if self.by_ebpf else "--no-ebpf", *flags
        self.cluster.processes.append(
            process := shaped.start_enforcer(self.wired, self.cluster.enforcers_url, log, *flags)
        )
        return process

    async def command(self, command, *flags, prepare=lambda: None):
        done = await asyncio.to_thread(
            subprocess.run,
            [sys.executable, "-m", "moorage.cli", command, *shaped.apart(self.cluster.folder), *flags],
            preexec_fn=lambda: (self.node.namespace.enter(), prepare()),
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    async def configure(self, data=USUAL):
        await shaped.set_config(self.cluster.client, data)

    async def pod(self, name, qos, annotations=None):
        host = self.wired.add_pod()
        await shaped.run_pod(self.cluster.client, name, qos, (host.ipv4, host.ipv6), annotations)
        return host

    async def annotate(self, name, annotations):
        await self.cluster.patch("Pod", name, {"metadata": {"annotations": annotations}})

    async def reported(self, holds):
        return await shaped.reported(self.log, holds)

    async def enforced(self, pods):
        return await self.reported(lambda report: (report.state, report.pods) == (Enforcement.FULL, pods))

    def ifb(self, uplink=UPLINK):
        return "moorage" + self.shell(f"ip -o link show {uplink}").partition(":")[0]

    def queues(self, uplink=UPLINK):
        """The devices with the HTB trees of egress and ingress."""
        return [self.ifb(uplink) + end for end in "ei"] if self.by_ebpf else [uplink, self.ifb(uplink)]

    def classes(self, device=UPLINK):
        found = _CLASS.findall(self.shell(f"tc -s class show dev {device} 2>/dev/null || true"))
        return {minor: Class(*fields, int(sent)) for minor, *fields, sent in found}

    def own_leaves(self, device=UPLINK):
        return {minor: each for minor, each in self.classes(device).items() if len(minor) == 4}

    def installed(self):
        """All but counters, learnt flows and digests, which cover the IFB's index."""
        trees = [{minor: each[:4] for minor, each in self.classes(dev).items()} for dev in self.queues()]
        tables = self.shell("nft list tables").splitlines()
        rules = [sorted(re.split(r"[\s,]+|\[\w+\]", self.shell(f"nft -s list {table}"))) for table in sorted(tables)]
        return trees, rules, self.shell("ip -o link show up type ifb").count("moorage")

    def is_untouched(self):
        return not self.shell("nft list tables; { ip link; tc qdisc; } | grep -E 'moorage|htb' || true")

    def leaves_of(self, ends, uplink=UPLINK):
        """The leaf that took a mebibyte out of the first end, and the one that took it in. None if none took it all."""
        found = []
        with ends[0], ends[1]:
            least = MEBIBYTE // 2 if self.by_ebpf else MEBIBYTE  # by eBPF, a flood's first packets go round the tree
            for device, pair in zip(self.queues(uplink), (ends, ends[::-1]), strict=True):
                before = self.classes(device)
                transfer(*pair)
                took = [
                    m for m, each in self.classes(device).items() if len(m) > 2 and each.sent - before[m].sent > least
                ]
                found.append(took[0] if took else None)
        return tuple(found)

    def flows(self, pod):
        ends = traffic.between(pod, self.peer)
        with ends[0], ends[1]:
            transfer(*ends)
            transfer(*ends[::-1])
        return True
