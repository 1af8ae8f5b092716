"""A wired node with three pods and an enforcer, and the means to change its settings and measure its traffic."""

import asyncio
import json
import os
import socket
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import chain
from multiprocessing import get_context

from moorage.events.facts import PodSeen, SloConfigSeen
from moorage.events.nodes import NetworkReported
from moorage.kube.client import MERGE_PATCH
from moorage.lab import shaped, traffic
from moorage.lab.wiring import LINK, UPLINK
from moorage.model.network import Direction
from tests.support.site import shell

M = 10**6
FLOWS = 4
FLAGS = {"eBPF": (), "tc": ("--replace-qdisc",)}


def both_ways(**amounts):
    return {f"{direction}{what.title()}": amount for direction in Direction for what, amount in amounts.items()}


def limited(rate):
    return {"koordinator.sh/networkQOS": json.dumps(both_ways(limit=rate) if rate else {})}


def medians(runs):
    return [statistics.median(each) for each in zip(*runs, strict=True)]


def _round_trips(ends, seconds):
    for end in ends:
        end.settimeout(20)  # which a socket that comes from another process has forgotten
    with ends[0], ends[1]:
        return traffic.round_trips(ends, seconds)


class Bench:
    def __init__(self, client, log, wired, start_enforcer, arguments):
        self.client, self.log, self.wired, self.peer = client, log, wired, wired.peer
        self.seconds, self.rounds = arguments.seconds, arguments.rounds
        self.pods = {name: wired.add_pod() for name in ("ls", "be", "be2")}
        self.misses = 0
        self.enforcer = self.report = self.back_end = None
        self._start_enforcer = start_enforcer
        self._service = ProcessPoolExecutor(1, get_context("spawn"))

    def say(self, what, result, met=True):
        self.misses += not met
        print(f"  {what:56}{result}{'' if met else '  MISSED'}", flush=True)

    def shell(self, script):
        return shell(self.wired.node.namespace, script)

    async def serve_by(self, back_end):
        """Starts an enforcer for that back end, on an uplink with `mq` and nothing of Moorage's."""
        if back_end != self.back_end:
            if self.back_end:
                await self.configure({}, {}, policy="off")
                self.enforcer.stop()
            self.shell(f"tc qdisc show dev {UPLINK} | grep -q mq || tc qdisc add dev {UPLINK} root mq")
            self.back_end = back_end
            self.restart()

    def restart(self):
        self.enforcer = self._start_enforcer(*FLAGS[self.back_end])

    async def applied(self, change):
        """Milliseconds from the change's last fact to the enforcer's report, which follows its last netlink call."""
        start = (await self.log.verify()).last_seq
        await change
        while True:
            await asyncio.sleep(0.3)
            records = [record async for record in self.log.read(after=start)]
            facts = [r for r in records if isinstance(r.event, PodSeen | SloConfigSeen)]
            reports = [r for r in records if isinstance(r.event, NetworkReported)]
            if facts and reports and reports[-1].sequence > facts[-1].sequence:
                self.report = reports[-1].event.report
                assert not self.report.problems, self.report
                assert self.report.back_end in ("", self.back_end), self.report
                return reports[-1].time_ms - facts[-1].time_ms

    async def configure(self, ls, be, policy="tc", total=LINK):
        """Passes through "off", since settings that are in force already would bring no report."""
        if self.report and self.report.uplinks and policy != "off":
            await self.configure(ls, be, "off")
        change = shaped.set_config(self.client, shaped.config_data(total, ls, be, policy) | {"at": str(time.time())})
        if policy == "off" and not (self.report and self.report.uplinks):
            return await change
        return await self.applied(change)

    async def limit(self, name, rate):
        patch = {"metadata": {"annotations": limited(rate)}}
        path = f"/api/v1/namespaces/default/pods/{name}"
        return await self.applied(self.client.request("PATCH", path, patch, content_type=MERGE_PATCH))

    async def rates(self, direction, *names):
        with ExitStack() as stack:
            floods = [stack.enter_context(traffic.flooding(self.pods[n], self.peer, direction)) for n in names]
            await asyncio.sleep(1.5)
            start, before = time.monotonic(), [flood.bits for flood in floods]
            await asyncio.sleep(self.seconds)
            return [
                (flood.bits - bits) / (time.monotonic() - start) for flood, bits in zip(floods, before, strict=True)
            ]

    async def beside_a_flood(self, direction, congestion=b"cubic", rounds=None):
        """LS's median and p99 in ms, and BE's Mbit/s: each the median of the rounds."""
        runs = [await asyncio.to_thread(self._round, direction, congestion) for _ in range(rounds or self.rounds)]
        return medians(runs)

    def _round(self, direction, congestion):
        """The service is a process of its own. Where the flood is the node's, each has a CPU, as pinning gives them."""
        cpus = sorted(os.sched_getaffinity(os.getpid()))
        own, others = (cpus[:1], cpus[1:] or cpus) if direction is Direction.EGRESS else (cpus, cpus)
        connections = [traffic.between(self.pods["be"], self.peer) for _ in range(FLOWS)]
        for end in chain(*connections):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion)
        os.sched_setaffinity(0, others)  # of this thread, and so of the flood's
        flood = traffic.Flood([ends[:: 1 if direction is Direction.EGRESS else -1] for ends in connections])
        os.sched_setaffinity(0, cpus)
        ends = traffic.between(self.pods["ls"], self.peer)
        with ends[0], ends[1], ExitStack() as stack:
            stack.callback(flood.stop)
            self._service.submit(os.sched_setaffinity, 0, own).result()
            time.sleep(1)
            start, before = time.monotonic(), flood.bits
            trips = self._service.submit(_round_trips, ends, self.seconds).result()
            return *trips, (flood.bits - before) / (time.monotonic() - start) / M
