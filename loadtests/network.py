"""Measures network QoS on a 500 Mbit/s link with a deep queue, beside the same traffic without it. Needs root.

Usage: python -m loadtests.network [--seconds N] [--rounds N]
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from loadtests.rig.running import peak_mebibytes
from moorage.bus.connection import Bus
from moorage.events.facts import PodSeen, SloConfigSeen
from moorage.events.nodes import NetworkReported
from moorage.kube.client import MERGE_PATCH
from moorage.lab import programs, shaped, traffic
from moorage.lab.control_plane import control_plane
from moorage.lab.hardware import TWO_ZONES
from moorage.lab.nats_server import nats_server
from moorage.lab.processes import Process
from moorage.lab.wiring import LINK, wiring
from moorage.model.desired import Enforcement
from moorage.model.network import Direction

M = 10**6
PAYLOAD = 1448 / 1514
"""Of a full Ethernet frame with TCP timestamps."""
TARGETS = {Direction.EGRESS: (15, 0.88), Direction.INGRESS: (10, 0.80)}
"""How many times lower the p99 must be, and how much of the link BE must get alone."""
ROOTS = {Direction.EGRESS: 475 * M, Direction.INGRESS: 425 * M}
MANY = 250


def both_ways(**amounts):
    return {f"{direction}{what.title()}": amount for direction in Direction for what, amount in amounts.items()}


def limited(rate):
    return {"koordinator.sh/networkQOS": json.dumps(both_ways(limit=rate) if rate else {})}


class Bench:
    def __init__(self, client, log, wired, arguments):
        self.client, self.log, self.wired, self.peer = client, log, wired, wired.peer
        self.seconds, self.rounds = arguments.seconds, arguments.rounds
        self.pods = {name: wired.add_pod() for name in ("ls", "be", "be2")}
        self.misses = 0

    def say(self, what, result, met=True):
        self.misses += not met
        print(f"  {what:52}{result}{'' if met else '  MISSED'}", flush=True)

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
                assert not reports[-1].event.report.problems, reports[-1].event
                return reports[-1].time_ms - facts[-1].time_ms

    async def configure(self, ls, be, policy="tc"):
        return await self.applied(shaped.set_config(self.client, shaped.config_data(LINK, ls, be, policy)))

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

    def compare(self, what, got, setting):
        error = got / (setting * PAYLOAD) - 1
        self.say(what, f"{got / M:6.1f} Mbit/s, {error:+.1%} from {setting / M:g} less headers", abs(error) <= 0.03)

    async def latency(self):
        print("LS round trips beside a BE flood: median and p99 in ms, and what BE gets; medians of the rounds")
        runs = {(direction, on): [] for direction in Direction for on in (False, True)}
        for _ in range(self.rounds):
            for on in (False, True):
                await self.configure(*((both_ways(request=50), both_ways(request=10)) if on else (None, None)))
                for direction in Direction:
                    hosts = self.pods["ls"], self.pods["be"], self.peer
                    latency, rate = await asyncio.to_thread(traffic.beside_a_flood, *hosts, direction, self.seconds)
                    runs[direction, on].append((*latency, rate / M))
        for direction, (times, share) in TARGETS.items():
            off, on = (
                [statistics.median(each) for each in zip(*runs[direction, on], strict=True)] for on in (False, True)
            )
            self.say(f"{direction}, without QoS", "{:6.2f} {:6.2f} {:4.0f} Mbit/s".format(*off))
            self.say(f"{direction}, with QoS", "{:6.2f} {:6.2f} {:4.0f} Mbit/s".format(*on))
            self.say(f"  p99 lower by (target {times})", f"{off[1] / on[1]:6.1f} times", off[1] / on[1] >= times)
            [alone] = await self.rates(direction, "be")
            self.say(f"  BE alone, of the link (target {share:.0%})", f"{alone / LINK:6.1%}", alone / LINK >= share)

    async def accuracy(self):
        print("Rates against their settings")
        for direction in Direction:
            await self.configure({}, both_ways(request=10))
            ls, be = await self.rates(direction, "ls", "be")
            self.compare(f"{direction}: BE's guarantee, under an LS flood", be, 50 * M)
            self.compare(f"{direction}: LS, which borrows the rest", ls, ROOTS[direction] - 50 * M)
            await self.configure(both_ways(limit=60), {})
            self.compare(f"{direction}: LS's ceiling", (await self.rates(direction, "ls", "be"))[0], 300 * M)
            await self.configure({}, both_ways(limit="100M"))
            self.compare(f"{direction}: BE's ceiling", *await self.rates(direction, "be"), 100 * M)
            for name in ("be", "be2"):
                await self.limit(name, "80M")
            self.compare(f"{direction}: a pod's limit", *await self.rates(direction, "be"), 80 * M)
            self.compare(
                f"{direction}: two such pods under that ceiling", sum(await self.rates(direction, "be", "be2")), 100 * M
            )
            for name in ("be", "be2"):
                await self.limit(name, None)

        await self.limit("be", "10M")
        with traffic.flooding(self.pods["be"], self.peer, Direction.EGRESS, flows=1) as flood:
            seconds = []
            for _ in range(3):
                await asyncio.sleep(1)
                seconds.append(flood.bits / M - sum(seconds))
        self.say(
            "a 10M pod's first three seconds",
            " ".join(f"{each:6.1f}" for each in seconds),
            all(8.5 < s < 11 for s in seconds),
        )

    async def speed(self, enforcer):
        print("From a fact in the log to the enforcer's report")
        await self.changes("with 3 pods")
        await self.configure({}, {}, policy="off")
        for n in range(MANY):
            await shaped.run_pod(self.client, f"p{n}", "BE", [f"10.9.0.{n}", f"fd00:9::{n}"], limited("10M"))
        await asyncio.sleep(1)
        took = await self.configure({}, {})
        self.say(f"{MANY} pods with limits, from nothing", f"{took:6} ms", took <= 1000)
        await self.changes(f"with {MANY} more")
        peak = peak_mebibytes(enforcer.pid)
        self.say("the enforcer's peak memory, with metrics", f"{peak:6.0f} MiB", peak < 80)
        self.say(
            "its CPU at rest",
            f"{await asyncio.to_thread(psutil.Process(enforcer.pid).cpu_percent, 15):6.1f}% of a core",
        )

    async def changes(self, what):
        times = [await self.limit("be", f"{20 + n}M") for n in range(30)]
        self.say(
            f"one pod's limit, {what}: median and worst of 30",
            f"{statistics.median(times):6.0f} {max(times):6} ms",
            max(times) <= 100,
        )

    async def top_speed(self):
        print("One flood, with the switch's limit taken away and a total of 100G")
        self.wired.switch.configure(
            lambda route: [
                route.tc("del", index=route.link_lookup(ifname=n)[0], handle=0, parent=0xFFFFFFFF)
                for n in ("node", "peer")
            ]
        )
        for state, settings in (("without", (None, None)), ("with", ({}, {}))):
            await self.applied(shaped.set_config(self.client, shaped.config_data("100G", *settings)))
            for direction in Direction:
                self.say(f"{direction}, {state} QoS", f"{(await self.rates(direction, 'be'))[0] / 10**9:6.1f} Gbit/s")


async def measure(arguments, kubernetes, nats, folder, wired):
    async with (
        control_plane(kubernetes, folder, controllers=()) as plane,
        nats_server(nats, folder / "log") as server,
        wired.node.namespace.relay(server.url),
        plane.client() as client,
        Bus(server.url, "loadtest") as bus,
    ):
        command = [
            sys.executable,
            "-m",
            "moorage.cli",
            "run",
            f"--kubeconfig={plane.kubeconfig}",
            f"--nats={server.url}",
        ]
        services = Process("moorage", command, folder / "moorage.log")
        flags = ["--metrics=127.0.0.1:9464"]
        enforcer = shaped.start_enforcer(wired, server.url, folder / "enforcer.log", *flags)
        try:
            bench = Bench(client, await bus.open_log(), wired, arguments)
            await client.request("POST", "/api/v1/nodes", TWO_ZONES.node(shaped.NODE))
            for name, pod in bench.pods.items():
                await shaped.run_pod(client, name, name[:2].upper(), (pod.ipv4, pod.ipv6))
            await shaped.reported(bench.log, lambda report: report.state is Enforcement.OFF)
            await bench.latency()
            await bench.accuracy()
            await bench.speed(enforcer)
            await bench.limit("be", None)
            for n in range(MANY):
                await client.request("DELETE", f"/api/v1/namespaces/default/pods/p{n}", {"gracePeriodSeconds": 0})
            await bench.top_speed()
            return bench.misses
        finally:
            enforcer.stop()
            services.stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, needed = parser.parse_args(), (programs.kubernetes(), programs.nats_server())
    with tempfile.TemporaryDirectory(prefix="moorage-network-") as folder, wiring() as wired:
        return bool(asyncio.run(measure(arguments, *needed, Path(folder), wired)))


if __name__ == "__main__":
    sys.exit(main())
