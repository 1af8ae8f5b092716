"""Reads the cluster and the manifests, and prints the forecast."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from rich.console import RenderableType

from moorage.cli.errors import CommandError
from moorage.cli.explain import tables
from moorage.cli.explain.tables import heading, indented
from moorage.cli.past.opening import opened
from moorage.cli.past.wording import counted, say_json
from moorage.cli.plan.applying import stored_facts
from moorage.cli.plan.forecast import Fate, Forecast, PodForecast, forecast
from moorage.cli.plan.manifests import STANDARD_INPUT, Manifest, read_manifests
from moorage.cli.plan.policies import fetch_policies
from moorage.cli.terminal import console, plain
from moorage.events.facts import NodeSeen, Seen
from moorage.history.entries import describe_allocation
from moorage.history.inquiry import config_at
from moorage.history.state import state_at
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.model.config import PlannerConfig
from moorage.planner.configuration.source import ConfigSource

if TYPE_CHECKING:
    from moorage.cli.commands.planning import PlanFlags

DOES_NOT_FIT = 3

_ROWS = 200
_PODS_NAMED = 3
_SUMS = {
    Fate.PLACED: "would be placed",
    Fate.PENDING: "would stay Pending",
    Fate.EXISTS: "in the cluster already",
    Fate.PREASSIGNED: "not checked, because of spec.nodeName",
    Fate.NOT_OURS: "left to another scheduler",
}


def run_plan(flags: "PlanFlags") -> int:
    if [*flags.filename, *(flags.cluster or ())].count(STANDARD_INPUT) > 1:
        raise CommandError("standard input can be read only once")
    manifests = read_manifests(flags.filename, recursive=flags.recursive)
    config = ConfigSource(flags.config).config if flags.config else None
    if flags.cluster:
        dump = read_manifests(flags.cluster, recursive=flags.recursive)
        stored, in_force = stored_facts(dump), PlannerConfig()
        if not any(isinstance(fact, NodeSeen) for fact in stored):
            raise CommandError("the files of --cluster hold no Node; start with `kubectl get nodes,pods -A -o yaml`")
    else:
        dump, (stored, in_force) = [], asyncio.run(_live(flags.nats))
    policies = [*dump, *(asyncio.run(_policies(flags.kubeconfig)) if flags.kubeconfig else ())]

    config = config or in_force
    result = forecast(stored, policies, manifests, config, namespace=flags.namespace, any_scheduler=flags.any_scheduler)
    if not result.pods:
        raise CommandError(" ".join(["the manifests make no pods.", *result.notes]))
    if all(each.fate is Fate.NOT_OURS for each in result.pods):
        names = " or ".join(config.scheduler_names)
        raise CommandError(f"no pod has the schedulerName {names}; --any-scheduler plans them as if they had")
    if flags.json:
        say_json(msgspec.json.format(msgspec.json.encode(result)))
    else:
        console.print(*_report(result), sep="\n")
    return 0 if result.fits else DOES_NOT_FIT


async def _live(nats_url: str | None) -> tuple[list[Seen], PlannerConfig]:
    async with opened(None, nats_url) as source:
        view = await state_at(source)
        if not view.complete:
            why = view.fault or view.too_new or "the watcher has yet to list it"
            raise CommandError(f"the log does not show the whole cluster just now: {why}")
        return list(view.facts), await config_at(source, view.sequence) or PlannerConfig()


async def _policies(kubeconfig: str) -> list[Manifest]:
    async with Client(Credentials(kubeconfig)) as client:
        return await fetch_policies(client)


def _report(result: Forecast) -> Iterator[RenderableType]:
    if placed := [each for each in result.pods if each.placement]:
        yield from (*_placements(placed), "")
    alike: dict[object, list[PodForecast]] = defaultdict(list)
    for each in result.pods:
        if each.fate is Fate.PENDING:
            alike[each.origin, each.condition].append(each)
    for pods in alike.values():
        yield heading(f"{_named(pods)} would stay Pending")
        yield from map(indented, _why_pending(pods[0]))
        yield ""
    if result.evictions:
        yield heading(f"{counted(len(result.evictions), 'pod')} would be evicted")
        for eviction in result.evictions[:_ROWS]:
            reason = f", for {eviction.preemptor}" * bool(eviction.preemptor)
            yield plain(f"  {eviction.pod} from {eviction.node}{reason}")
        yield ""
    yield from (plain(note, "dim") for note in dict.fromkeys(result.notes))
    fates = Counter(each.fate for each in result.pods)
    sums = ", ".join(f"{fates[fate]} {words}" for fate, words in _SUMS.items() if fates[fate])
    yield heading(f"{counted(len(result.pods), 'pod')}: {sums}")


def _placements(pods: Sequence[PodForecast]) -> Iterator[RenderableType]:
    table = tables.columns(["pod", "node", "gets"])
    for each in pods[:_ROWS]:
        assert each.placement is not None
        parts = [describe_allocation(each.placement.allocation), *(given.device for given in each.placement.devices)]
        parts += [f"{volume.volume or 'a new volume'} for {volume.claim}" for volume in each.placement.volumes]
        parts += [f"not met: {compromise}" for compromise in each.placement.compromises]
        parts += [] if each.fate is Fate.PLACED else [f"({_SUMS[each.fate]})"]
        table.add_row(plain(each.pod), plain(each.placement.node), plain(", ".join(filter(None, parts))))
    yield table
    if len(pods) > _ROWS:
        yield f"and {len(pods) - _ROWS} more, which --json lists"


def _named(pods: Sequence[PodForecast]) -> str:
    more = f" and {len(pods) - _PODS_NAMED} more" * (len(pods) > _PODS_NAMED)
    return ", ".join(each.pod for each in pods[:_PODS_NAMED]) + more


def _why_pending(pod: PodForecast) -> Iterator[RenderableType]:
    if pod.condition and not (pod.refusals and pod.condition.message.startswith("0/")):
        yield plain(f"{pod.condition.reason}: {pod.condition.message}")
    for group in pod.refusals:
        yield from tables.refusals(group, pod.requests)
    if pod.remedies is not None and (pod.remedies or pod.refusals):
        yield from tables.remedies(pod.remedies)
