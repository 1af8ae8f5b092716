"""`moorage demo`: a throwaway cluster, all services and the examples, in one process."""

import asyncio
import logging
import shlex
import socket
import sys
import tempfile
from contextlib import ExitStack, aclosing
from pathlib import Path

from moorage.auditor import service as auditor
from moorage.auditor.access import Access
from moorage.bus.connection import Bus
from moorage.bus.log import Log
from moorage.cli._flags.groups import DashboardFlags
from moorage.cli._hosting import dashboard
from moorage.cli._hosting import services as hosting
from moorage.cli._hosting.serving import serve
from moorage.cli._render import drawing
from moorage.cli._render.explanation import show
from moorage.cli._render.queues import draw_queues
from moorage.cli._render.terminal import console, plain
from moorage.events.facts import PodSeen
from moorage.events.view import View
from moorage.history._report import gather, queue_book
from moorage.history.sources import BusSource
from moorage.lab import programs, showroom
from moorage.lab.control_plane import ControlPlane, control_plane
from moorage.lab.kubelets import Kubelets
from moorage.lab.nats_server import nats_server
from moorage.model._errors import MoorageError
from moorage.model.placements import PendingReason
from moorage.model.pods import Pod
from moorage.planner.configuration.source import ConfigSource
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import first_to_end
from moorage.watcher.service import WatcherSettings

_SETTLE_SECONDS = 120


def run_demo(showing: DashboardFlags, *, once: bool) -> None:
    with ExitStack() as stack:
        access = None if once else dashboard.access(showing)
        listener = (stack.enter_context(dashboard.listen(access)), access) if access else None
        kubernetes, nats = programs.kubernetes(), programs.nats_server()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-demo-")))
        serve(_demo(kubernetes, nats, folder, listener, once), logging.WARNING)


async def _demo(
    kubernetes: Path, nats: Path, folder: Path, listener: tuple[socket.socket, Access] | None, once: bool
) -> None:
    console.print("Starting etcd, Kubernetes and NATS on loopback", style="dim")
    async with (
        control_plane(kubernetes, folder) as plane,
        nats_server(nats, folder / "log") as server,
        plane.client() as client,
        Bus(server.url, "demo") as bus,
    ):
        await showroom.furnish(client)
        services = hosting.all_services(Settings(server.url, str(plane.kubeconfig)), WatcherSettings(), ConfigSource())
        examples = _run_examples(plane, await bus.open_log(), auditor.url_of(listener[0]) if listener else "", once)
        showing = [auditor.run(server.url, *listener)] if listener else []
        await first_to_end(examples, services, Kubelets(client).run(), server.keep_running(), *showing)


async def _run_examples(plane: ControlPlane, log: Log, dashboard_url: str, once: bool) -> None:
    view = View(log.id)
    for example in showroom.numbered_examples():
        console.print(plain(f"Applying examples/{example.name}", "dim"))
        made = (await plane.kubectl("apply", "-f", str(example), "-o", "name")).split()
        await _settle(log, view, [name.removeprefix("pod/") for name in made if name.startswith("pod/")])
    console.print("", drawing.KEY, "", *drawing.draw_cluster(view.facts), sep="\n")
    queues = (await queue_book(BusSource(log), view)).states()
    console.print("", plain("$ moorage queues", "dim"), *draw_queues(queues), sep="\n")
    if stuck := next(
        (p for p in _pods(view) if p.condition and p.condition.reason == PendingReason.UNSCHEDULABLE), None
    ):
        console.print("", plain(f"$ moorage explain {stuck.ref}", "dim"), sep="\n")
        show(await gather(BusSource(log), stuck.ref.namespace, stuck.ref.name))
    if not once:
        command = shlex.quote(sys.argv[0])
        lines = (
            *([f"\nThe dashboard is at {dashboard_url}"] if dashboard_url else []),
            "\nThe cluster stays up until Ctrl-C. In another terminal:\n",
            f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))} PATH={shlex.quote(str(plane.programs))}:$PATH",
            "  kubectl get pods -o wide",
            f"  {command} explain default/{_pods(view)[0].ref.name}",
            f"  {command} top",
        )
        console.print(*lines, sep="\n", soft_wrap=True)
        await asyncio.Event().wait()


async def _settle(log: Log, view: View, names: list[str]) -> None:
    """Follows the log until each of these pods is bound or refused."""
    try:
        async with asyncio.timeout(_SETTLE_SECONDS), aclosing(log.follow(after=view.sequence)) as batches:
            async for batch in batches:
                for record in batch:
                    view.apply(record)
                if {pod.ref.name for pod in _pods(view) if pod.node or pod.condition}.issuperset(names):
                    return
    except TimeoutError:
        raise MoorageError(f"{', '.join(names)} had no answer within {_SETTLE_SECONDS} s") from None


def _pods(view: View) -> list[Pod]:
    return [fact.pod for fact in view.facts if isinstance(fact, PodSeen)]
