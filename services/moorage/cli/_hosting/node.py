"""Runs `moorage enforcer` and `moorage clean-up`, on asyncio's own loop, since uvloop takes no netlink socket."""

import asyncio
from collections.abc import Iterator
from contextlib import closing

from moorage.cli._flags.groups import TelemetryFlags
from moorage.cli._hosting.serving import serve_with
from moorage.enforcer.discovery.watching import discover
from moorage.enforcer.network import Network
from moorage.enforcer.pinning.pinner import Pinner
from moorage.enforcer.pinning.release import release
from moorage.enforcer.service import Enforcer, fetch_desired
from moorage.enforcer.settings import NodeSettings
from moorage.model._errors import MoorageError
from moorage.model.cpusets import format_cpus
from moorage.model.desired import DesiredState
from moorage.model.values import printable
from moorage.runtime.telemetry.health import ready_unless

_POLL_SECONDS = 0.5


def run_enforcer(node: str, nats_url: str, settings: NodeSettings, telemetry: TelemetryFlags) -> None:
    serve_with(telemetry, Enforcer(node, nats_url, settings).run(), asyncio.run)


def print_plan(node: str, nats_url: str, settings: NodeSettings) -> None:
    async def plan() -> list[str]:
        if (desired := await fetch_desired(node, nats_url)) is None:
            raise MoorageError("there is nothing to plan from")
        with closing((network := Network(settings)).tc):
            return [*await network.describe(desired), *_cpusets(desired, settings)]

    print(*map(printable, asyncio.run(plan())), sep="\n")


def clean_up(settings: NodeSettings) -> None:
    async def remove() -> bool:
        with closing((network := Network(settings)).tc):
            found = not ((await network.tc.survey()).is_clean and network.terway.is_idle)
            while not (problems := (await network.apply(DesiredState(""))).problems):
                if network.terway.is_idle:
                    return found
                await asyncio.sleep(_POLL_SECONDS)
            raise MoorageError(f"cannot clean up: {'; '.join(problems)}")

    found = asyncio.run(remove()) | _unpin(settings)
    print("Removed all that Moorage had installed." if found else "Moorage has installed nothing here.", flush=True)


def stay(telemetry: TelemetryFlags) -> None:
    async def be_ready() -> None:
        with ready_unless("clean-up", lambda: ""):
            await asyncio.Event().wait()

    serve_with(telemetry, be_ready(), asyncio.run)


def _pinner(settings: NodeSettings) -> Pinner:
    (pinner := Pinner(settings)).set_hardware(discover(settings.host))
    return pinner


def _cpusets(desired: DesiredState, settings: NodeSettings) -> Iterator[str]:
    (pinner := _pinner(settings)).plan(desired.pods)
    for pod in desired.pods:
        if cpuset := pinner.cpuset_of(pod.ref.uid):
            memory = f", with memory from zone {format_cpus(cpuset.zones)}" if cpuset.zones else ""
            verb = "is pinned to" if cpuset.pinned else "shares"
            yield f"{pod.ref} {verb} the CPUs {format_cpus(cpuset.cpus)}{memory}"
    yield from (
        f"Not pinned: {each}"
        for each in filter(None, [pinner.obstacle, *(pinner.pins.problems if pinner.pins else ())])
    )


def _unpin(settings: NodeSettings) -> bool:
    pinner = _pinner(settings)
    found = bool(pinner.memory.touched)
    if problems := asyncio.run(release(pinner, settings.nri_socket)):
        raise MoorageError(f"cannot give the CPUs back: {'; '.join(problems)}")
    return found
