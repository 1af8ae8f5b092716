"""Turns flags into settings, and hosts services in this process. Hosted together, they still share only the log."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from moorage.allocator import service as allocator
from moorage.binder import service as binder
from moorage.bus._sharing import SharedReader
from moorage.bus.trimming import Retention
from moorage.cli._flags.groups import ApiFlags, LeaderFlags, PlannerFlags, TelemetryFlags, WatcherFlags
from moorage.cli._flags.options import seconds, size
from moorage.cli._hosting import nearby
from moorage.cli._hosting.serving import claimed, serve_with
from moorage.kube.credentials import Credentials
from moorage.lab import programs
from moorage.lab._secured_nats import secured_nats_server
from moorage.model.config import PlannerConfig
from moorage.model.durations import parse_milliseconds
from moorage.model.policies import Strategy
from moorage.registrar import service as registrar
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import Work, side_by_side
from moorage.watcher import service as watcher

if TYPE_CHECKING:
    from moorage.auditor.access import Access
    from moorage.planner.configuration.source import ConfigSource

logger = logging.getLogger("moorage.run")


def settings(nats: str, api: ApiFlags) -> Settings:
    Credentials(api.kubeconfig).check()
    common = Settings(nats, api.kubeconfig, api_timeout_seconds=seconds(api.api_timeout), log_replicas=api.log_replicas)
    if isinstance(api, LeaderFlags):
        return replace(common, lease_namespace=api.lease_namespace, lease_seconds=max(seconds(api.lease_duration), 1))
    return common


def watcher_settings(given: WatcherFlags) -> watcher.WatcherSettings:
    return watcher.WatcherSettings(
        Retention(seconds(given.retention), size(given.retention_size)),
        seconds(given.checkpoint_interval),
        math.ceil(seconds(given.watch_timeout)),
        given.dra,
        given.config_namespace,
        given.slo_config_name,
    )


def config_source(given: PlannerFlags) -> "ConfigSource":
    from moorage.planner.configuration.source import ConfigSource, Flag

    flags: list[tuple[str, str, str | None, Callable[[str], object]]] = [
        ("--scheduler-name", "scheduler_names", given.scheduler_name, lambda name: (name,)),
        ("--node-strategy", "node_strategy", given.node_strategy, Strategy),
        ("--reissue-after", "reissue_ms", given.reissue_after, parse_milliseconds),
        ("--zone-attributes", "zone_attributes", given.zone_attributes, _names),
        ("--attach-timeout", "attach_timeout_ms", given.attach_timeout, parse_milliseconds),
        ("--gang-timeout", "gang_timeout_ms", given.gang_timeout, parse_milliseconds),
        ("--volcano-queues", "volcano_queues", given.volcano_queues, _names),
    ]
    overrides = [Flag(name, field, read(text)) for name, field, text, read in flags if text is not None]
    return ConfigSource(given.config, overrides)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


async def all_services(
    common: Settings,
    own: watcher.WatcherSettings,
    config: "ConfigSource",
    *,
    writes_slos: bool = True,
    dashboard: "Access | None" = None,
    readers_url: str = "",
) -> None:
    """Runs all services but the enforcer. Other commands on this machine find the log at `readers_url`, if given."""
    from moorage.auditor import service as auditor
    from moorage.planner import service as planner  # it imports NumPy, which no other service needs

    common = replace(common, reader=SharedReader())
    await planner.admit(common, config)
    with nearby.announced(readers_url or common.nats_url):
        services = [watcher.run(common, own), planner.run(common, config), binder.run(common)]
        services.append(registrar.run(common, writes_slos=writes_slos))
        services += [auditor.run_as_guest(common.nats_url, dashboard)] if dashboard else []
        await side_by_side(*services, *([allocator.run(common)] if own.dra else []))


async def shadow_services(
    common: Settings,
    own: watcher.WatcherSettings,
    config: PlannerConfig,
    rack_label: str,
    dashboard: "Access | None",
    readers_url: str,
) -> None:
    """Runs the watcher, shadow mode and the dashboard. Without a name to follow, that is kube-scheduler's."""
    from moorage._shadow import service as shadow
    from moorage.auditor import service as auditor

    if config.scheduler_names == PlannerConfig().scheduler_names:
        config = msgspec.structs.replace(config, scheduler_names=("default-scheduler",))
    common = replace(common, is_shadow=True)
    with nearby.announced(readers_url):
        showing = [auditor.run_as_guest(common.nats_url, dashboard)] if dashboard else []
        await side_by_side(watcher.run(common, own), shadow.run(common, config, rack_label), *showing)


def run_all(
    common: Settings,
    own: watcher.WatcherSettings,
    config: "ConfigSource",
    data_dir: Path,
    telemetry: TelemetryFlags,
    *,
    writes_slos: bool,
    dashboard: "Access | None",
    shadow: bool = False,
    rack_label: str = "",
) -> None:
    """Runs `all_services`, or shadow mode, until a signal. Without a NATS URL it starts a server in `data_dir`."""

    def services(common: Settings, readers_url: str) -> Work:
        if shadow:
            return shadow_services(common, own, config.config, rack_label, dashboard, readers_url)
        return all_services(common, own, config, writes_slos=writes_slos, dashboard=dashboard, readers_url=readers_url)

    if common.nats_url:
        serve_with(telemetry, services(common, common.nats_url))
        return
    program = programs.nats_server()

    async def with_own_nats() -> None:
        async with secured_nats_server(program, data_dir) as (server, login):
            logger.info("started nats-server at %s, storing in %s", server.url, data_dir)
            logger.info("to write to it, pass --nats-user=%s --nats-password-file=%s", login.user, login.password_file)
            await side_by_side(services(replace(common, nats_url=login.url), server.url), server.keep_running())

    with claimed(data_dir, "the log", "moorage run"):
        serve_with(telemetry, with_own_nats())
