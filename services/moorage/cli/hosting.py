"""Turns flags into settings, and hosts services in this process. Hosted together, they still share only the log."""

import fcntl
import logging
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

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
from moorage.model.config import PlannerConfig
from moorage.model.policies import Strategy
from moorage.registrar import service as registrar
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import side_by_side
from moorage.watcher import service as watcher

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


def planner_config(
    scheduler_name: str, node_strategy: str, reissue: str, zone_attributes: str, attach: str, gang: str, queues: str
) -> PlannerConfig:
    return PlannerConfig(
        (scheduler_name,),
        Strategy(node_strategy),
        reissue_ms=_milliseconds(reissue),
        zone_attributes=_names(zone_attributes),
        attach_timeout_ms=_milliseconds(attach),
        gang_timeout_ms=_milliseconds(gang),
        volcano_queues=_names(queues),
    )


def _milliseconds(duration: str) -> int:
    return math.ceil(seconds(duration) * 1000)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


async def all_services(
    common: Settings, own: watcher.WatcherSettings, config: PlannerConfig, *, writes_slos: bool = True
) -> None:
    from moorage.planner import service as planner  # it brings NumPy, which no other service needs

    with nearby.announced(common.nats_url):
        services = [watcher.run(common, own), planner.run(common, config), binder.run(common)]
        services.append(registrar.run(common, writes_slos=writes_slos))
        await side_by_side(*services, *([allocator.run(common)] if own.dra else []))


def run_all(
    common: Settings, own: watcher.WatcherSettings, config: PlannerConfig, data_dir: Path, *, writes_slos: bool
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
