"""A service's round trips beside a flood: on each kind of node, and under the floods that are hardest to tame."""

import asyncio
import re
from collections import defaultdict
from contextlib import contextmanager, nullcontext

from loadtests.network.bench import FLAGS, both_ways, medians
from moorage.lab import traffic
from moorage.lab.wiring import UPLINK
from moorage.model.network import Direction
from tests.support.ebpf import host_routing

TARGETS = {Direction.EGRESS: (1.0, 0.95), Direction.INGRESS: (2.0, 0.90)}
"""The most that the p99 may be, in ms, and how much of its unshaped rate BE must keep."""
CLASSES = both_ways(request=50), both_ways(request=10)
FIGURES = "{:6.2f} {:6.2f} {:4.0f} Mbit/s"
HEADING = "LS's median and p99 in ms, and what BE gets; medians of the rounds"


@contextmanager
def masquerade(bench):
    chain = "chain ip cni out '{ type nat hook postrouting priority 100; }'"
    bench.shell(f"nft add table ip cni; nft add {chain}; nft add rule ip cni out oifname {UPLINK} masquerade")
    yield
    bench.shell("nft delete table ip cni")


@contextmanager
def foreign_filter(bench):
    """A mirror of all that crosses the uplink, as a monitoring agent would install."""
    mirror = "u32 match u32 0 0 action mirred egress mirror dev tap"
    bench.shell(f"ip link add tap up type bridge; tc qdisc add dev {UPLINK} clsact")
    for direction in Direction:
        bench.shell(f"tc filter add dev {UPLINK} {direction} {mirror}")
    yield
    for direction in Direction:
        count = re.findall(r"Sent (\d+)", bench.shell(f"tc -s filter show dev {UPLINK} {direction}"))[0]
        bench.say(f"  the filter's count, {direction}", f"{int(count) / 10**6:6.0f} MB", int(count) > 10**8)
    bench.shell(f"tc qdisc del dev {UPLINK} clsact; ip link del tap")


@contextmanager
def killed(bench):
    bench.enforcer.stop(grace_seconds=0)
    yield
    bench.restart()


async def on_each_node(bench):
    print(f"Beside a BE flood, with no flags: {HEADING}")
    await bench.serve_by("eBPF")
    await bench.configure({}, {}, policy="off")
    unshaped = {direction: await bench.beside_a_flood(direction) for direction in Direction}
    for direction, figures in unshaped.items():
        bench.say(f"without QoS, {direction}", FIGURES.format(*figures))
    nodes = {
        "plain": nullcontext(),
        "host routing": host_routing(bench.wired, *bench.pods.values()),
        "masqueraded": masquerade(bench),
        "a foreign filter": foreign_filter(bench),
        "the enforcer killed": killed(bench),
    }
    for name, node in nodes.items():
        await bench.configure(*CLASSES)
        with node:
            if name == "host routing":  # it is attached ahead, and the next check repairs that
                await asyncio.sleep(6)
            for direction, (most_ms, share) in TARGETS.items():
                _, p99, rate = figures = await bench.beside_a_flood(direction)
                kept = rate / unshaped[direction][2]
                bench.say(
                    f"{name}, {direction}", f"{FIGURES.format(*figures)} {kept:6.1%}", p99 <= most_ms and kept >= share
                )


async def against_tc(bench):
    print(f"By turns with the tc back end, which has replaced mq: {HEADING}")
    cases = {f"plain, {each}": (each, b"cubic", False) for each in Direction}
    cases |= {"BBR, ingress": (Direction.INGRESS, b"bbr", False)}
    cases |= {f"LS floods too, {each}": (each, b"cubic", True) for each in Direction}
    runs = defaultdict(list)
    for back_end in [*FLAGS] * bench.rounds:
        await bench.serve_by(back_end)
        await bench.configure(*CLASSES)
        for name, (direction, congestion, has_rival) in cases.items():
            if back_end == "tc" or not name.startswith("plain"):
                with traffic.flooding(bench.pods["ls"], bench.peer, direction) if has_rival else nullcontext():
                    runs[name, back_end].append(await bench.beside_a_flood(direction, congestion, rounds=1))
    for name, (*_, has_rival) in cases.items():
        _, its_p99, its_rate = by_tc = medians(runs[name, "tc"])
        bench.say(f"{name}, by tc", FIGURES.format(*by_tc))
        if runs[name, "eBPF"]:
            _, p99, rate = figures = medians(runs[name, "eBPF"])
            has_its_rate = abs(rate / its_rate - 1) <= 0.05 if has_rival else rate >= its_rate
            bench.say(f"{name}, by eBPF", FIGURES.format(*figures), p99 <= its_p99 and has_its_rate)
