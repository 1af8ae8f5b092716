"""Moorage's public Python interface: read the event log, simulate scheduling, and add a scheduling plugin.

The names in `__all__` keep working in later releases. `docs/python.md` has examples, and lists the attributes and
hooks that are part of this promise.
"""

import asyncio
import json
import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from moorage._simulation.cluster import cluster_in_dump, cluster_in_log
from moorage._simulation.forecast import Eviction, Fate, Forecast, PodForecast, forecast, require_own_pods
from moorage._simulation.manifests import Manifest, manifests_in, read_manifests
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.events.decisions import EvictionRequested, PodPlaced, PodRefused
from moorage.events.facts import Seen
from moorage.events.outcomes import PodBound
from moorage.events.records import Record
from moorage.history._search import valid_records
from moorage.history.errors import HistoryError
from moorage.history.exports import Export
from moorage.history.sources import BusSource, Source
from moorage.model._errors import MoorageError
from moorage.model.config import PlannerConfig
from moorage.model.placements import Refusal
from moorage.model.pods import Pod
from moorage.planner.configuration.document import HEAVIEST
from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.source import ConfigSource
from moorage.scheduling import plugins
from moorage.scheduling._cluster.events import NODE_EVENTS, ClusterEvent, NodeChanged, PodAdded, PodRemoved
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._framework.plugin import TOP_SCORE, Plugin

__all__ = [
    "TOP_SCORE",
    "ClusterEvent",
    "Eviction",
    "EvictionRequested",
    "Fate",
    "Forecast",
    "MoorageError",
    "NodeChanged",
    "NodeInfo",
    "Plugin",
    "Pod",
    "PodAdded",
    "PodBound",
    "PodForecast",
    "PodPlaced",
    "PodRefused",
    "PodRemoved",
    "Record",
    "Refusal",
    "main",
    "read_log",
    "register_plugin",
    "simulate",
]

_Path = str | os.PathLike[str]
_Manifests = _Path | Mapping[str, Any] | Iterable[_Path | Mapping[str, Any]]
_PluginClass = TypeVar("_PluginClass", bound=type[Plugin])


async def read_log(source: _Path, *, after: int = 0, follow: bool = False) -> AsyncGenerator[Record]:
    """Yields the records of the event log in order, without repeats and without what a replaced leader wrote.

    Args:
        source: A NATS URL (`nats://` or `tls://`), or the path of a file from `moorage events --export`.
        after: Start after the record with this `sequence`.
        follow: Wait for new records at the end of the log. An export cannot be followed.

    Raises:
        MoorageError: NATS cannot be reached or holds no log, or the export is damaged.
    """
    async with _opened(source) as log, aclosing(valid_records(log, after, follow=follow)) as records:
        async for record in records:
            yield record


def simulate(
    manifests: _Manifests,
    *,
    cluster: _Manifests | None = None,
    log: _Path | None = None,
    config: _Path | None = None,
    namespace: str = "default",
    any_scheduler: bool = False,
    skip: Collection[str] = (),
) -> Forecast:
    """Says where the pods of some manifests would go, as `moorage plan` does. It changes nothing.

    It blocks. From a coroutine, call it through `asyncio.to_thread`.

    Args:
        manifests: What would be applied: a file, a folder, a Kubernetes object as a dict, or a list of these.
        cluster: The objects that exist, in the same forms. With `log`, only those that the log does not hold are
            used, such as PriorityClasses and ResourceClaimTemplates.
        log: A NATS URL or an export, whose last state is the cluster.
        config: A configuration file. By default the settings in the log apply, or else the defaults.
        namespace: The namespace of objects that name none.
        any_scheduler: Plan every pod, whatever its `schedulerName`.
        skip: Kinds that make no pods. An object of any other unknown kind keeps the result from fitting.

    Raises:
        MoorageError: An input cannot be used, or the manifests make no pod for Moorage.
    """
    if cluster is None and log is None:
        raise MoorageError("give the cluster to simulate, as cluster= or log=")
    with _as_moorage_errors():
        applied, existing = _read(manifests, "manifests"), _read(() if cluster is None else cluster, "cluster")
        given = None if config is None else ConfigSource(Path(config)).config
    facts, in_force = cluster_in_dump(existing, "cluster=") if log is None else asyncio.run(_cluster_in(log))
    settings = given or in_force
    result = forecast(
        facts,
        existing,
        applied,
        settings,
        namespace=namespace,
        any_scheduler=any_scheduler,
        now_ms=time.time_ns() // 10**6,
        skip=skip,
    )
    require_own_pods(result, settings, "any_scheduler=True")
    return result


def register_plugin(plugin: _PluginClass) -> _PluginClass:
    """Adds a `Plugin` subclass to every planner that this process starts from now on. It works as a decorator.

    The plugin runs after the built-in ones, and the configuration file can set its weight under its name.

    Raises:
        MoorageError: The name is taken or malformed, or the class has a hook that could never take effect.
    """
    if not (isinstance(plugin, type) and issubclass(plugin, Plugin)):
        raise MoorageError(f"cannot register {plugin!r}: a plugin is a subclass of Plugin")
    if fault := _fault_of(plugin):
        raise MoorageError(f"cannot register the plugin {plugin.__name__}: {fault}")
    plugins.PLUGINS += (plugin,)
    return plugin


def main() -> None:
    """Runs the `moorage` command on `sys.argv`, with the plugins that have been registered, and exits."""
    from moorage.cli.main import app

    app()


def _fault_of(plugin: type[Plugin]) -> str:
    name = getattr(plugin, "name", None)
    if not (isinstance(name, str) and re.fullmatch("[a-z][-a-z0-9]{0,62}", name)):
        return "give it a `name` of lower-case letters, digits and dashes"
    if other := next((each for each in plugins.PLUGINS if each.name == name), None):
        return f"the name {name} is taken by {other.__module__}.{other.__name__}"
    if type(plugin.weight) is not int or not 0 <= plugin.weight <= HEAVIEST:
        return f"its `weight` must be a whole number from 0 to {HEAVIEST}"
    if plugin.has("score") and not plugin.weight:
        return "it has a `score`, so give it a default `weight` above 0"
    if (plugin.has("filter") or plugin.has("score")) and not plugin.has("key"):
        return "it needs a `key` that returns what `filter` and `score` read of the pod, or they are never called"
    if not (isinstance(plugin.events, tuple) and all(each in NODE_EVENTS for each in plugin.events)):
        return "its `events` must be a tuple of cluster event classes, such as (NodeChanged,)"
    return ""


def _read(given: _Manifests, argument: str) -> list[Manifest]:
    """Parses the objects that one argument of `simulate` gives. The dicts are copied, since a simulation edits them."""
    found: list[Manifest] = []
    for index, item in enumerate([given] if isinstance(given, str | os.PathLike | Mapping) else given):
        if isinstance(item, str | os.PathLike):
            found += read_manifests([os.fspath(item)], recursive=False)
        else:
            found += manifests_in(json.dumps(item, default=str).encode(), f"{argument}[{index}]")
    return found


async def _cluster_in(log: _Path) -> tuple[list[Seen], PlannerConfig]:
    async with _opened(log) as source:
        return await cluster_in_log(source)


@asynccontextmanager
async def _opened(source: _Path) -> AsyncIterator[Source]:
    with _as_moorage_errors():
        if isinstance(source, str) and source.startswith(("nats://", "tls://")):
            async with Bus(source, "api") as bus:
                yield BusSource(await bus.open_log(create=False))
        else:
            yield Export(Path(source))


@contextmanager
def _as_moorage_errors() -> Iterator[None]:
    try:
        yield
    except (BusError, ConfigError, HistoryError) as error:
        raise MoorageError(str(error)) from error
