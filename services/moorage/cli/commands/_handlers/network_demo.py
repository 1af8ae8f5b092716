"""`moorage demo --network`: a service's round trips beside a batch pod's flood, without network QoS and with it."""

import asyncio
import logging
import multiprocessing
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rich import box
from rich.table import Table

from moorage.bus.connection import Bus
from moorage.bus.log import Log
from moorage.cli._hosting import services as hosting
from moorage.cli._hosting.serving import serve
from moorage.cli._render.terminal import console, plain
from moorage.kube.client import Client
from moorage.lab import programs, shaped, traffic
from moorage.lab.control_plane import control_plane
from moorage.lab.errors import LabError
from moorage.lab.hardware import TWO_ZONES
from moorage.lab.namespaces import become_root_in_a_user_namespace, can_make_namespaces
from moorage.lab.nats_server import nats_server
from moorage.lab.processes import die_with_parent
from moorage.lab.wiring import LINK, Wiring, wiring
from moorage.model.desired import Enforcement
from moorage.model.network import Direction, describe_rate
from moorage.planner.configuration.source import ConfigSource
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import first_to_end
from moorage.watcher.service import WatcherSettings

_SECONDS = 3
_CONFIG = shaped.config_data(
    f"{LINK // 10**6}M", {"egressRequest": 50, "ingressRequest": 50}, {"egressRequest": 10, "ingressRequest": 10}
)


def run_network_demo() -> None:
    kubernetes, nats = programs.kubernetes(), programs.nats_server()
    if can_make_namespaces():
        _run(kubernetes, nats)
        return
    child = multiprocessing.get_context("fork").Process(target=_run_without_root, args=(kubernetes, nats))
    child.start()
    while child.exitcode is None:
        with suppress(KeyboardInterrupt):  # the child got the signal too, and is cleaning up
            child.join()
    sys.exit(child.exitcode)


def _run_without_root(kubernetes: Path, nats: Path) -> None:
    try:
        become_root_in_a_user_namespace()
        die_with_parent()
        _run(kubernetes, nats)
    except LabError as error:
        sys.exit(f"moorage: {error}")


def _run(kubernetes: Path, nats: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="moorage-demo-") as folder, wiring() as wired:
        serve(_demo(kubernetes, nats, Path(folder), wired), logging.ERROR, asyncio.run)


async def _demo(kubernetes: Path, nats: Path, folder: Path, wired: Wiring) -> None:
    console.print("Starting etcd, Kubernetes, NATS, and a node in network namespaces of its own", style="dim")
    async with (
        control_plane(kubernetes, folder, controllers=()) as plane,
        nats_server(nats, folder / "log") as server,
        wired.node.namespace.relay(server.url),
        plane.client() as client,
        Bus(server.url, "demo") as bus,
    ):
        enforcer = shaped.start_enforcer(wired, server.url, folder / "enforcer.log")
        try:
            services = hosting.all_services(
                Settings(server.url, str(plane.kubeconfig)), WatcherSettings(), ConfigSource()
            )
            await first_to_end(_compare_latencies(client, await bus.open_log(), wired), services)
        finally:
            enforcer.stop()


async def _compare_latencies(client: Client, log: Log, wired: Wiring) -> None:
    service, batch = wired.add_pod(), wired.add_pod()
    await client.request("POST", "/api/v1/nodes", TWO_ZONES.node(shaped.NODE))
    for name, qos, host in (("service", "LS", service), ("batch", "BE", batch)):
        await shaped.run_pod(client, name, qos, (host.ipv4, host.ipv6))
    await shaped.reported(log, lambda report: report.state is Enforcement.OFF)

    async def measure() -> dict[Direction, tuple[traffic.Latency, float]]:
        return {
            way: await asyncio.to_thread(traffic.beside_a_flood, service, batch, wired.peer, way, _SECONDS)
            for way in Direction
        }

    console.print(
        f"A BE pod floods the node's {describe_rate(LINK)} link, while an LS pod times round trips", style="dim"
    )
    before = await measure()
    console.print("Applying the ConfigMap slo-controller-config", style="dim")
    for key, value in _CONFIG.items():
        console.print(plain(f"  {key}: {value}", "dim"), soft_wrap=True)
    await shaped.set_config(client, _CONFIG)
    if problems := (await shaped.reported(log, lambda report: report.state is not Enforcement.OFF)).problems:
        raise LabError(f"this kernel cannot shape the traffic: {'; '.join(problems)}")
    after = await measure()

    table = Table("flood", "network QoS", box=box.SIMPLE_HEAD, header_style="dim")
    for name in ("LS median", "LS p99", "BE gets"):
        table.add_column(name, justify="right")
    for way in Direction:
        for state, style, (latency, rate) in (("off", "red", before[way]), ("on", "green", after[way])):
            times = (plain(f"{each:.2f} ms", style) for each in latency)
            table.add_row(way, state, *times, f"{rate / 10**6:.0f} Mbit/s")
    console.print(table)
