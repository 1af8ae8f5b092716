"""Guarantees, ceilings and pod limits, against their settings."""

import asyncio
import socket
import time
from contextlib import contextmanager

from loadtests.network.bench import M, both_ways
from moorage.lab import traffic
from moorage.model.network import Direction

PAYLOAD = 1448 / 1514
"""Of a full Ethernet frame with TCP timestamps."""
SO_MAX_PACING_RATE = 47


@contextmanager
def paced(bench, direction, rate):
    """LS traffic that asks for no more than the rate. Yields a function that gives what it had, headers included."""
    ends = traffic.between(bench.pods["ls"], bench.peer)[:: 1 if direction is Direction.EGRESS else -1]
    ends[0].setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, rate // 8)
    flood, start = traffic.Flood([ends]), time.monotonic()
    yield lambda: flood.bits / seconds / PAYLOAD
    seconds = time.monotonic() - start
    flood.stop()


def compare(bench, what, got, setting):
    error = got / (setting * PAYLOAD) - 1
    bench.say(what, f"{got / M:6.1f} Mbit/s, {error:+.1%} from {setting / M:g} less headers", abs(error) <= 0.05)


async def accuracy(bench):
    print(f"Rates against their settings, by {bench.back_end}")
    for direction in Direction:
        await bench.configure({}, both_ways(request=10))
        [root] = (each.rate for each in bench.report.uplinks if each.direction is direction)
        ls, be = await bench.rates(direction, "ls", "be")
        compare(bench, f"{direction}: BE's guarantee, under an LS flood", be, 50 * M)
        compare(bench, f"{direction}: LS, which borrows the rest", ls, root - 50 * M)
        await bench.limit("ls", "200M")
        compare(bench, f"{direction}: an LS pod's limit", (await bench.rates(direction, "ls", "be"))[0], 200 * M)
        await bench.limit("ls", None)
        with paced(bench, direction, 200 * M) as sent:
            [be] = await bench.rates(direction, "be")
        compare(bench, f"{direction}: BE, which borrows what LS leaves", be, root - sent())
        await bench.configure(both_ways(limit=60), {})
        compare(bench, f"{direction}: LS's ceiling", (await bench.rates(direction, "ls", "be"))[0], 300 * M)
        await bench.configure({}, both_ways(limit="100M"))
        compare(bench, f"{direction}: BE's ceiling", *await bench.rates(direction, "be"), 100 * M)
        for name in ("be", "be2"):
            await bench.limit(name, "80M")
        compare(bench, f"{direction}: a pod's limit", *await bench.rates(direction, "be"), 80 * M)
        compare(
            bench,
            f"{direction}: two such pods under that ceiling",
            sum(await bench.rates(direction, "be", "be2")),
            100 * M,
        )
        for name in ("be", "be2"):
            await bench.limit(name, None)

    await bench.limit("be", "10M")
    with traffic.flooding(bench.pods["be"], bench.peer, Direction.EGRESS, flows=1) as flood:
        seconds = []
        for _ in range(3):
            await asyncio.sleep(1)
            seconds.append(flood.bits / M - sum(seconds))
    bench.say(
        "a 10M pod's first three seconds",
        " ".join(f"{each:6.1f}" for each in seconds),
        all(8.5 < s < 11 for s in seconds),
    )
    await bench.limit("be", None)
