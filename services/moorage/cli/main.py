"""The commands and their flags."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from moorage.cli import options as o
from moorage.model.config import ZONE_ATTRIBUTES

app = typer.Typer(
    help="A NUMA-aware Kubernetes scheduler whose every decision is in an event log.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_SERVICES = "One service each"
_NAME = "moorage"
_NAMESPACE = "kube-system"
_LEASE = _API_TIMEOUT = _REISSUE = "15s"
_WATCH = "30s"
_CHECKPOINT = "1m"
_PATIENCE = "10m"
_ZONE_ATTRIBUTES = ",".join(ZONE_ATTRIBUTES)
_AGE = "14d"
_SIZE = "4Gi"
_SPREAD = o.NodeStrategy.LEAST_ALLOCATED


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"moorage {version('moorage')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    pass


@contextmanager
def _plain_errors() -> Iterator[None]:
    from moorage.bus.errors import BusError
    from moorage.cli.errors import CommandError
    from moorage.kube.errors import KubeError
    from moorage.lab.errors import LabError

    try:
        yield
    except (BusError, CommandError, KubeError, LabError) as error:
        typer.echo(f"moorage: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def demo(once: o.Once = False) -> None:
    """Start a throwaway cluster with simulated nodes, schedule the examples on it, and show the result."""
    from moorage.cli.demo import run_demo

    with _plain_errors():
        run_demo(once=once)


@app.command()
def run(
    kubeconfig: o.Kubeconfig = None,
    nats: o.OwnNats = None,
    data_dir: o.DataDir = None,
    scheduler_name: o.SchedulerName = _NAME,
    node_strategy: o.Strategy = _SPREAD,
    zone_attributes: o.ZoneAttributes = _ZONE_ATTRIBUTES,
    attach_timeout: o.AttachTimeout = _PATIENCE,
    gang_timeout: o.GangTimeout = _PATIENCE,
    volcano_queues: o.VolcanoQueues = "",
    lease_namespace: o.LeaseNamespace = _NAMESPACE,
    lease_duration: o.LeaseDuration = _LEASE,
    api_timeout: o.ApiTimeout = _API_TIMEOUT,
    reissue_after: o.ReissueAfter = _REISSUE,
    watch_timeout: o.WatchTimeout = _WATCH,
    checkpoint_interval: o.CheckpointInterval = _CHECKPOINT,
    retention: o.RetentionAge = _AGE,
    retention_size: o.RetentionSize = _SIZE,
    dra: o.Dra = True,
) -> None:
    """Schedule a cluster's pods: the watcher, planner, allocator and binder in one process."""
    from moorage.cli import hosting

    with _plain_errors():
        hosting.run_all(
            hosting.settings(nats or "", kubeconfig, api_timeout, lease_namespace, lease_duration),
            hosting.watcher_settings(watch_timeout, checkpoint_interval, retention, retention_size, dra),
            hosting.planner_config(
                scheduler_name,
                node_strategy,
                reissue_after,
                zone_attributes,
                attach_timeout,
                gang_timeout,
                volcano_queues,
            ),
            data_dir or o.state_directory() / "log",
        )


@app.command()
def explain(
    pod: Annotated[str, typer.Argument(metavar="NAMESPACE/POD", help="Without a namespace, `default` is meant.")],
    nats: o.FoundNats = None,
    json: o.Json = False,
) -> None:
    """Say why a pod is Pending, or what was chosen for it."""
    from moorage.cli.explain import run_explain

    with _plain_errors():
        run_explain(pod, nats, as_json=json)


@app.command(rich_help_panel=_SERVICES)
def watcher(
    nats: o.Nats,
    kubeconfig: o.Kubeconfig = None,
    lease_namespace: o.LeaseNamespace = _NAMESPACE,
    lease_duration: o.LeaseDuration = _LEASE,
    api_timeout: o.ApiTimeout = _API_TIMEOUT,
    watch_timeout: o.WatchTimeout = _WATCH,
    checkpoint_interval: o.CheckpointInterval = _CHECKPOINT,
    retention: o.RetentionAge = _AGE,
    retention_size: o.RetentionSize = _SIZE,
    dra: o.Dra = True,
) -> None:
    """Turn Kubernetes objects into facts on the log. One copy is active; more stand by."""
    from moorage.cli import hosting
    from moorage.watcher import service

    with _plain_errors():
        settings = hosting.settings(nats, kubeconfig, api_timeout, lease_namespace, lease_duration)
        own = hosting.watcher_settings(watch_timeout, checkpoint_interval, retention, retention_size, dra)
        hosting.serve(service.run(settings, own))


@app.command(rich_help_panel=_SERVICES)
def planner(
    nats: o.Nats,
    kubeconfig: o.Kubeconfig = None,
    scheduler_name: o.SchedulerName = _NAME,
    node_strategy: o.Strategy = _SPREAD,
    zone_attributes: o.ZoneAttributes = _ZONE_ATTRIBUTES,
    attach_timeout: o.AttachTimeout = _PATIENCE,
    gang_timeout: o.GangTimeout = _PATIENCE,
    volcano_queues: o.VolcanoQueues = "",
    lease_namespace: o.LeaseNamespace = _NAMESPACE,
    lease_duration: o.LeaseDuration = _LEASE,
    api_timeout: o.ApiTimeout = _API_TIMEOUT,
    reissue_after: o.ReissueAfter = _REISSUE,
) -> None:
    """Choose nodes, zones, CPUs and devices. One copy is active; more stand by."""
    from moorage.cli import hosting
    from moorage.planner import service

    with _plain_errors():
        settings = hosting.settings(nats, kubeconfig, api_timeout, lease_namespace, lease_duration)
        hosting.serve(
            service.run(
                settings,
                hosting.planner_config(
                    scheduler_name,
                    node_strategy,
                    reissue_after,
                    zone_attributes,
                    attach_timeout,
                    gang_timeout,
                    volcano_queues,
                ),
            )
        )


@app.command(rich_help_panel=_SERVICES)
def allocator(
    nats: o.Nats,
    kubeconfig: o.Kubeconfig = None,
    lease_namespace: o.LeaseNamespace = _NAMESPACE,
    lease_duration: o.LeaseDuration = _LEASE,
    api_timeout: o.ApiTimeout = _API_TIMEOUT,
) -> None:
    """Allocate, reserve and release ResourceClaims. One copy is active; more stand by."""
    from moorage.allocator import service
    from moorage.cli import hosting

    with _plain_errors():
        hosting.serve(service.run(hosting.settings(nats, kubeconfig, api_timeout, lease_namespace, lease_duration)))


@app.command(rich_help_panel=_SERVICES)
def binder(nats: o.Nats, kubeconfig: o.Kubeconfig = None, api_timeout: o.ApiTimeout = _API_TIMEOUT) -> None:
    """Bind pods and tell their owners. Any number of copies share the work."""
    from moorage.binder import service
    from moorage.cli import hosting

    with _plain_errors():
        hosting.serve(service.run(hosting.settings(nats, kubeconfig, api_timeout, _NAMESPACE, _LEASE)))
