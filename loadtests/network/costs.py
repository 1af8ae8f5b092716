"""What shaping costs: the time to apply a change, the enforcer's memory, CPU time per packet, and top speed."""

import asyncio
import socket
import statistics
import time

import psutil

from loadtests.network.bench import FLAGS, limited
from loadtests.rig.running import peak_mebibytes
from moorage.lab import shaped
from moorage.model.network import Direction
from tests.support.site import shell

MANY = 250
PACKETS = 1_000


async def speed(bench):
    print(f"From a fact in the log to the enforcer's report, by {bench.back_end}")
    await bench.configure({}, {})
    await changes(bench, "with 3 pods")
    await bench.configure({}, {}, policy="off")
    for n in range(MANY):
        await shaped.run_pod(bench.client, f"p{n}", "BE", [f"10.9.0.{n}", f"fd00:9::{n}"], limited("10M"))
    await asyncio.sleep(1)
    took = await bench.configure({}, {})
    bench.say(f"{MANY} pods with limits, from nothing", f"{took:6} ms", took <= 1000)
    await changes(bench, f"with {MANY} more")
    peak = peak_mebibytes(bench.enforcer.pid)
    bench.say("the enforcer's peak memory, with metrics", f"{peak:6.0f} MiB", peak < 80)
    bench.say(
        "its CPU at rest",
        f"{await asyncio.to_thread(psutil.Process(bench.enforcer.pid).cpu_percent, 15):6.1f}% of a core",
    )
    await bench.limit("be", None)
    for n in range(MANY):
        await bench.client.request("DELETE", f"/api/v1/namespaces/default/pods/p{n}", {"gracePeriodSeconds": 0})


async def changes(bench, what):
    times = [await bench.limit("be", f"{20 + n}M") for n in range(30)]
    bench.say(
        f"one pod's limit, {what}: median and worst of 30",
        f"{statistics.median(times):6.0f} {max(times):6} ms",
        max(times) <= 100,
    )


async def at_top_speed(bench):
    print("With no limit in the switch and a total of 100G: what a small packet costs, and a TCP flood's rate")
    shell(bench.wired.switch, "tc qdisc del dev node root; tc qdisc del dev peer root")
    await bench.configure({}, {}, policy="off")
    await both_costs(bench, "without QoS")
    for back_end in FLAGS:
        await bench.serve_by(back_end)
        await bench.configure({}, {}, total="100G")
        await both_costs(bench, back_end)
        if back_end == "eBPF":
            await bench.limit("be", "90G")
            await both_costs(bench, "eBPF, through its queue")
            await bench.limit("be", None)


async def both_costs(bench, what):
    pod, within_the_node = bench.pods["be"], (bench.pods["ls"], bench.pods["be2"])
    for direction, hosts in zip(Direction, ((pod, bench.peer), (bench.peer, pod)), strict=True):
        rounds = [(per_packet(*hosts), per_packet(*within_the_node)) for _ in range(100)]
        microseconds = statistics.median(own for own, _ in rounds)
        times = statistics.median(own / local for own, local in rounds)
        [rate] = await bench.rates(direction, "be")
        cost = f"{microseconds:6.2f} µs, {times:4.2f} times one between pods"
        bench.say(f"{what}, {direction}", f"{cost} {rate / 10**9:6.1f} Gbit/s")


def per_packet(source, target):
    """Microseconds of CPU time. The kernel takes each packet all the way within the call that sends it."""
    with (
        source.namespace.socket(kind=socket.SOCK_DGRAM) as sender,
        target.namespace.socket(kind=socket.SOCK_DGRAM) as sink,
    ):
        sink.bind(("", 0))
        sender.connect((target.ipv4, sink.getsockname()[1]))
        start = time.perf_counter()
        for _ in range(PACKETS):
            sender.send(b".")
        return 10**6 * (time.perf_counter() - start) / PACKETS
