"""The commands and their flags."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from moorage.cli import options as o
from moorage.cli.serving import serve
from moorage.enforcer.settings import NodeSettings
from moorage.model.network import CONFIG_NAME, CONFIG_NAMESPACE
from moorage.netqos.shaping import Tuning

app = typer.Typer(
    help="A NUMA-aware Kubernetes scheduler whose every decision is in an event log.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_SERVICES = "One service each"
_NODES = "On each node"
_NAMESPACE = "kube-system"
_LEASE = _API_TIMEOUT = "15s"
_WATCH = "30s"
_CHECKPOINT = "1m"
_AGE = "14d"
_SIZE = "4Gi"
_NODE = NodeSettings()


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
    from moorage.planner.configuration.errors import ConfigError

    try:
        yield
    except (BusError, CommandError, ConfigError, KubeError, LabError) as error:
        typer.echo(f"moorage: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def demo(once: o.Once = False, network: o.ShowNetwork = False) -> None:
    """Start a throwaway cluster with simulated nodes, schedule the examples on it, and show the result."""
    with _plain_errors():
        if network:
            from moorage.cli.network_demo import run_network_demo

            run_network_demo()
        else:
            from moorage.cli.demo import run_demo

            run_demo(once=once)


@app.command()
def run(
    kubeconfig: o.Kubeconfig = None,
    nats: o.OwnNats = None,
    data_dir: o.DataDir = None,
    config: o.Config = None,
    scheduler_name: o.SchedulerName = None,
    node_strategy: o.Strategy = None,
    zone_attributes: o.ZoneAttributes = None,
    attach_timeout: o.AttachTimeout = None,
    gang_timeout: o.GangTimeout = None,
    volcano_queues: o.VolcanoQueues = None,
    lease_namespace: o.LeaseNamespace = _NAMESPACE,
    lease_duration: o.LeaseDuration = _LEASE,
    api_timeout: o.ApiTimeout = _API_TIMEOUT,
    reissue_after: o.ReissueAfter = None,
    watch_timeout: o.WatchTimeout = _WATCH,
    checkpoint_interval: o.CheckpointInterval = _CHECKPOINT,
    retention: o.RetentionAge = _AGE,
    retention_size: o.RetentionSize = _SIZE,
    dra: o.Dra = True,
    config_namespace: o.ConfigNamespace = CONFIG_NAMESPACE,
    slo_config_name: o.SloConfigName = CONFIG_NAME,
    write_node_slo: o.WriteNodeSlo = True,
) -> None:
    """Schedule a cluster's pods: all services but the enforcer, in one process."""
    from moorage.cli import hosting

    with _plain_errors():
        hosting.run_all(
            hosting.settings(nats or "", kubeconfig, api_timeout, lease_namespace, lease_duration),
            hosting.watcher_settings(
                watch_timeout, checkpoint_interval, retention, retention_size, dra, config_namespace, slo_config_name
            ),
            hosting.config_source(
                config,
                scheduler_name,
                node_strategy,
                reissue_after,
                zone_attributes,
                attach_timeout,
                gang_timeout,
                volcano_queues,
            ),
            data_dir or o.state_directory() / "log",
            writes_slos=write_node_slo,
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
    config_namespace: o.ConfigNamespace = CONFIG_NAMESPACE,
    slo_config_name: o.SloConfigName = CONFIG_NAME,
) -> None:
    """Turn Kubernetes objects into facts on the log. One copy is active; more stand by."""
    from moorage.cli import hosting
    from moorage.watcher import service

    with _plain_errors():
        settings = hosting.settings(nats, kubeconfig, api_timeout, lease_namespace, lease_duration)
        own = hosting.watcher_settings(
            watch_timeout, checkpoint_interval, retention, retention_size, dra, config_namespace, slo_config_name
        )
        serve(service.run(settings, own))


@app.command(rich_help_panel=_SERVICES)
def planner(
    nats: o.Nats,
    kubeconfig: o.Kubeconfig = None,
    config: o.Config = None,
    scheduler_name: o.SchedulerName = None,
    node_strategy: o.Strategy = None,
    zone_attributes: o.ZoneAttributes = None,
    attach_timeout: o.AttachTimeout = None,
    gang_timeout: o.GangTimeout = None,
    volcano_queues: o.VolcanoQueues = None,
    lease_namespace: o.LeaseNamespace = _NAMESPACE,
    lease_duration: o.LeaseDuration = _LEASE,
    api_timeout: o.ApiTimeout = _API_TIMEOUT,
    reissue_after: o.ReissueAfter = None,
) -> None:
    """Choose nodes, zones, CPUs and devices. One copy is active; more stand by."""
    from moorage.cli import hosting
    from moorage.planner import service

    with _plain_errors():
        settings = hosting.settings(nats, kubeconfig, api_timeout, lease_namespace, lease_duration)
        serve(
            service.run(
                settings,
                hosting.config_source(
                    config,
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
        serve(service.run(hosting.settings(nats, kubeconfig, api_timeout, lease_namespace, lease_duration)))


@app.command(rich_help_panel=_SERVICES)
def binder(nats: o.Nats, kubeconfig: o.Kubeconfig = None, api_timeout: o.ApiTimeout = _API_TIMEOUT) -> None:
    """Bind pods and tell their owners. Any number of copies share the work."""
    from moorage.binder import service
    from moorage.cli import hosting

    with _plain_errors():
        serve(service.run(hosting.settings(nats, kubeconfig, api_timeout, _NAMESPACE, _LEASE)))


@app.command(rich_help_panel=_SERVICES)
def registrar(
    nats: o.Nats,
    kubeconfig: o.Kubeconfig = None,
    write_node_slo: o.WriteNodeSlo = True,
    lease_namespace: o.LeaseNamespace = _NAMESPACE,
    lease_duration: o.LeaseDuration = _LEASE,
    api_timeout: o.ApiTimeout = _API_TIMEOUT,
) -> None:
    """Keep each node's NodeSLO, and tell its enforcer what to enforce. One copy is active; more stand by."""
    from moorage.cli import hosting
    from moorage.registrar import service

    with _plain_errors():
        settings = hosting.settings(nats, kubeconfig, api_timeout, lease_namespace, lease_duration)
        serve(service.run(settings, writes_slos=write_node_slo))


@app.command(rich_help_panel=_NODES)
def enforcer(
    node: o.NodeName,
    nats: o.Nats,
    interface: o.Interfaces = None,
    replace_qdisc: o.ReplaceQdisc = False,
    pinning: o.Pinning = True,
    bind_memory: o.BindMemory = True,
    dry_run: o.DryRun = False,
    metrics: o.Metrics = None,
    host_root: o.HostRoot = _NODE.host,
    cgroup_root: o.CgroupRoot = None,
    nri_socket: o.NriSocket = None,
    state_dir: o.StateDir = _NODE.state_dir,
    terway_dir: o.TerwayDir = _NODE.terway_dir,
    egress_percent: o.EgressPercent = _NODE.tuning.egress_percent,
    ingress_percent: o.IngressPercent = _NODE.tuning.ingress_percent,
    check_interval: o.CheckInterval = "5s",
) -> None:
    """Report this node's hardware, pin its containers and shape its traffic. It needs no Kubernetes credentials."""
    from moorage.cli.node import print_plan, run_enforcer

    interfaces = tuple(name for each in interface or () for name in each.split(",") if name)
    tuning = Tuning(interfaces, replace_qdisc, egress_percent, ingress_percent)
    places = host_root, cgroup_root, nri_socket, state_dir, terway_dir
    settings = NodeSettings(*places, tuning, pinning, bind_memory, o.seconds(check_interval))
    with _plain_errors():
        if dry_run:
            print_plan(node, nats, settings)
        else:
            run_enforcer(node, nats, settings, o.address(metrics) if metrics else None)


@app.command(rich_help_panel=_NODES)
def clean_up(
    host_root: o.HostRoot = _NODE.host,
    cgroup_root: o.CgroupRoot = None,
    state_dir: o.StateDir = _NODE.state_dir,
    terway_dir: o.TerwayDir = _NODE.terway_dir,
) -> None:
    """Remove all that an enforcer has installed on this node, and unpin its containers. Stop the enforcer first."""
    from moorage.cli import node

    with _plain_errors():
        node.clean_up(NodeSettings(host_root, cgroup_root, None, state_dir, terway_dir))


@app.command()
def doctor(
    part: o.Part = None,
    kubeconfig: o.Kubeconfig = None,
    nats: o.FoundNats = None,
    json: o.Json = False,
    host_root: o.HostRoot = _NODE.host,
    cgroup_root: o.CgroupRoot = None,
    nri_socket: o.NriSocket = None,
) -> None:
    """Check a node or a cluster, and say how to fix what is found. It exits with 1 on a failure."""
    from moorage.cli.doctor.command import run_doctor

    raise typer.Exit(run_doctor(part, kubeconfig, nats, NodeSettings(host_root, cgroup_root, nri_socket), as_json=json))
