"""Measures network QoS on a 500 Mbit/s uplink with four queues, behind a switch with a deep queue. Needs root."""

import argparse
import asyncio
import sys
import tempfile
from functools import partial
from pathlib import Path

from loadtests.network import costs, latency, rates
from loadtests.network.bench import FLAGS, Bench
from moorage.bus.connection import Bus
from moorage.lab import programs, shaped
from moorage.lab.control_plane import control_plane
from moorage.lab.hardware import TWO_ZONES
from moorage.lab.nats_server import nats_server
from moorage.lab.processes import Process
from moorage.lab.wiring import wiring
from moorage.model.desired import Enforcement

PARTS = {
    "latency": latency.on_each_node,
    "against-tc": latency.against_tc,
    "rates": rates.accuracy,
    "changes": costs.speed,
    "top-speed": costs.at_top_speed,
}


async def measure(arguments, kubernetes, nats, folder, wired):
    async with (
        control_plane(kubernetes, folder, controllers=()) as plane,
        nats_server(nats, folder / "log") as server,
        wired.node.namespace.relay(server.url),
        plane.client() as client,
        Bus(server.url, "loadtest") as bus,
    ):
        flags = f"--kubeconfig={plane.kubeconfig}", f"--nats={server.url}"
        services = Process("moorage", [sys.executable, "-m", "moorage.cli", "run", *flags], folder / "moorage.log")
        start = partial(shaped.start_enforcer, wired, server.url, folder / "enforcer.log", "--metrics=127.0.0.1:9464")
        bench = Bench(client, await bus.open_log(), wired, start, arguments)
        try:
            await bench.serve_by(arguments.back_end)
            await client.request("POST", "/api/v1/nodes", TWO_ZONES.node(shaped.NODE))
            for name, pod in bench.pods.items():
                await shaped.run_pod(client, name, name[:2].upper(), (pod.ipv4, pod.ipv6))
            await shaped.reported(bench.log, lambda report: report.state is Enforcement.OFF)
            for part in (part for name, part in PARTS.items() if name in (arguments.part or PARTS)):
                await bench.serve_by(arguments.back_end)
                await part(bench)
            return bench.misses
        finally:
            bench.enforcer.stop()
            services.stop()


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.network", description=__doc__)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--part", action="append", choices=PARTS, help="only this part; may be repeated")
    parser.add_argument("--back-end", choices=FLAGS, default="eBPF", help="for the parts that measure only one")
    arguments, needed = parser.parse_args(), (programs.kubernetes(), programs.nats_server())
    with tempfile.TemporaryDirectory(prefix="moorage-network-") as folder, wiring(queues=4) as wired:
        return bool(asyncio.run(measure(arguments, *needed, Path(folder), wired)))


if __name__ == "__main__":
    sys.exit(main())
