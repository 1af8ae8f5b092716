"""Turns flags into settings, and hosts services in this process. Hosted together, they still share only the log."""

import fcntl
import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.allocator import service as allocator
from moorage.binder import service as binder
from moorage.bus.trimming import Retention
from moorage.cli import nearby
from moorage.cli.errors import CommandError
from moorage.cli.options import seconds, size
from moorage.cli.serving import serve
from moorage.kube.credentials import Credentials
from moorage.lab import programs
from moorage.lab.nats_server import nats_server
from moorage.model.durations import parse_milliseconds
from moorage.model.policies import Strategy
from moorage.registrar import service as registrar
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import side_by_side
from moorage.watcher import service as watcher

if TYPE_CHECKING:
    from moorage.planner.configuration.source import ConfigSource

logger = logging.getLogger("moorage.run")


def settings(nats: str, kubeconfig: str | None, api_timeout: str, lease_namespace: str, lease: str) -> Settings:
    Credentials(kubeconfig).check()
    return Settings(nats, kubeconfig, lease_namespace, max(seconds(lease), 1), seconds(api_timeout))


def watcher_settings(
    watch: str, checkpoint: str, age: str, largest: str, dra: bool, namespace: str, config: str
) -> watcher.WatcherSettings:
    return watcher.WatcherSettings(
        Retention(seconds(age), size(largest)), seconds(checkpoint), math.ceil(seconds(watch)), dra, namespace, config
    )


def config_source(
    file: Path | None,
    scheduler_name: str | None,
    node_strategy: str | None,
    reissue: str | None,
    zone_attributes: str | None,
    attach: str | None,
    gang: str | None,
    queues: str | None,
) -> "ConfigSource":
    """A flag that is None was not given, and leaves its setting to the file."""
    from moorage.planner.configuration.source import ConfigSource, Flag

    flags: list[tuple[str, str, str | None, Callable[[str], object]]] = [
        ("--scheduler-name", "scheduler_names", scheduler_name, lambda name: (name,)),
        ("--node-strategy", "node_strategy", node_strategy, Strategy),
        ("--reissue-after", "reissue_ms", reissue, parse_milliseconds),
        ("--zone-attributes", "zone_attributes", zone_attributes, _names),
        ("--attach-timeout", "attach_timeout_ms", attach, parse_milliseconds),
        ("--gang-timeout", "gang_timeout_ms", gang, parse_milliseconds),
        ("--volcano-queues", "volcano_queues", queues, _names),
    ]
    return ConfigSource(file, [Flag(name, field, read(text)) for name, field, text, read in flags if text is not None])


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


async def all_services(
    common: Settings, own: watcher.WatcherSettings, config: "ConfigSource", *, writes_slos: bool = True
) -> None:
    from moorage.planner import service as planner  # it brings NumPy, which no other service needs

    await planner.admit(common, config)
    with nearby.announced(common.nats_url):
        services = [watcher.run(common, own), planner.run(common, config), binder.run(common)]
        services.append(registrar.run(common, writes_slos=writes_slos))
        await side_by_side(*services, *([allocator.run(common)] if own.dra else []))


def run_all(
    common: Settings, own: watcher.WatcherSettings, config: "ConfigSource", data_dir: Path, *, writes_slos: bool
) -> None:
    if common.nats_url:
        serve(all_services(common, own, config, writes_slos=writes_slos))
        return
    program = programs.nats_server()

    async def with_own_nats() -> None:
        async with nats_server(program, data_dir) as server:
            logger.info("started nats-server at %s, storing in %s", server.url, data_dir)
            services = all_services(replace(common, nats_url=server.url), own, config, writes_slos=writes_slos)
            await side_by_side(services, server.keep_running())

    with ExitStack() as stack:
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((data_dir / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            cause = "another `moorage run` is using it" if isinstance(error, BlockingIOError) else error.strerror
            raise CommandError(f"cannot store the log in {data_dir}: {cause}; name another with --data-dir") from None
        serve(with_own_nats())
