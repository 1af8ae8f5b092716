"""`moorage plan`: reads the cluster and the manifests, simulates, and prints the result."""

import asyncio
import time

import msgspec

from moorage._simulation.cluster import cluster_in_dump, cluster_in_log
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
from moorage.planner.configuration.source import ConfigSource

DOES_NOT_FIT = 3


def run_plan(flags: PlanFlags) -> int:
    if [*flags.filename, *(flags.cluster or ())].count(STANDARD_INPUT) > 1:
        raise MoorageError("standard input can be read only once")
    manifests = read_manifests(flags.filename, recursive=flags.recursive)
    config = ConfigSource(flags.config).config if flags.config else None
    if flags.cluster:
        dump = read_manifests(flags.cluster, recursive=flags.recursive)
        stored, in_force = cluster_in_dump(dump, "--cluster")
    else:
        dump, (stored, in_force) = [], asyncio.run(_live(flags.nats))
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
    )
    require_own_pods(result, config, "--any-scheduler")
    if flags.json:
        say_json(msgspec.json.format(msgspec.json.encode(result)))
    else:
        console.print(*report(result), sep="\n")
    return 0 if result.fits else DOES_NOT_FIT


async def _policies(kubeconfig: str) -> list[Manifest]:
    async with Client(Credentials(kubeconfig)) as client:
        return await fetch_policies(client)


async def _live(nats_url: str | None) -> tuple[list[Seen], PlannerConfig]:
    async with opened(None, nats_url) as source:
        return await cluster_in_log(source)
