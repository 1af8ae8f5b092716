"""`moorage plan`: reads the cluster and the manifests, simulates, and prints the result."""

import asyncio
import time

import msgspec
import typer

from moorage._simulation.changes import Changes, drained_pods
from moorage._simulation.cluster import cluster_in_dump, cluster_in_log, pods_as_created, pods_as_dumped
from moorage._simulation.forecast import forecast, require_own_pods
from moorage._simulation.manifests import STANDARD_INPUT, Manifest, read_manifests
from moorage._simulation.policies import fetch_policies
from moorage.cli._flags.plan import PlanFlags
from moorage.cli._render.forecast import report
from moorage.cli._render.terminal import console
from moorage.cli._render.wording import say_json
from moorage.cli.commands._handlers.log_source import opened
from moorage.events.facts import Seen
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.model._errors import MoorageError
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.planner.configuration.source import ConfigSource

DOES_NOT_FIT = 3


def run_plan(flags: PlanFlags) -> int:
    files, drain = flags.filename or [], list(dict.fromkeys(flags.drain or ()))
    if bool(flags.add_nodes) != bool(flags.like):
        raise MoorageError("--add-nodes N and --like NODE go together")
    if not files and (flags.how_many or not (drain or flags.add_nodes)):
        raise typer.BadParameter("give manifests with -f" + ", or --drain or --add-nodes" * (not flags.how_many))
    if [*files, *(flags.cluster or ())].count(STANDARD_INPUT) > 1:
        raise MoorageError("standard input can be read only once")
    manifests = read_manifests(files, recursive=flags.recursive)
    config = ConfigSource(flags.config).config if flags.config else None
    if flags.cluster:
        dump = read_manifests(flags.cluster, recursive=flags.recursive)
        stored, in_force = cluster_in_dump(dump, "--cluster")
        as_created = pods_as_dumped(dump, drain)
    else:
        dump, (stored, in_force, as_created) = [], asyncio.run(_live(flags.nats, drain))
    policies = [*dump, *(asyncio.run(_policies(flags.kubeconfig)) if flags.kubeconfig else ())]

    config = config or in_force
    result = forecast(
        stored,
        policies,
        manifests,
        config,
        namespace=flags.namespace,
        any_scheduler=flags.any_scheduler,
        now_ms=time.time_ns() // 10**6,
        skip=flags.skip or (),
        changes=Changes(drain, flags.add_nodes, flags.like or "", flags.how_many, as_created),
    )
    if files and not drain:
        require_own_pods(result, config, "--any-scheduler")
    if flags.json:
        say_json(msgspec.json.format(msgspec.json.encode(result)))
    else:
        console.print(*report(result, is_what_if=bool(drain or flags.add_nodes or flags.how_many)), sep="\n")
    return 0 if result.fits else DOES_NOT_FIT


async def _policies(kubeconfig: str) -> list[Manifest]:
    async with Client(Credentials(kubeconfig)) as client:
        return await fetch_policies(client)


async def _live(nats_url: str | None, drain: list[str]) -> tuple[list[Seen], PlannerConfig, dict[str, Pod]]:
    async with opened(None, nats_url) as source:
        stored, config = await cluster_in_log(source)
        return stored, config, await pods_as_created(source, drained_pods(stored, drain))
