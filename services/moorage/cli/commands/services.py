"""The commands that run the cluster's services, together or one each."""

import typer

from moorage.cli._flags import options as o
from moorage.cli._flags.groups import ApiFlags, DashboardFlags, LeaderFlags, PlannerFlags, TelemetryFlags, WatcherFlags
from moorage.cli._hosting.serving import serve_with
from moorage.cli.commands.base import SERVICES, command

commands = typer.Typer()


@command(commands)
def run(
    *,
    nats: o.OwnNats = None,
    data_dir: o.DataDir = None,
    api: LeaderFlags,
    planning: PlannerFlags,
    watching: WatcherFlags,
    telemetry: TelemetryFlags,
    showing: DashboardFlags,
    write_node_slo: o.WriteNodeSlo = True,
    shadow: o.Shadow = False,
    rack_label: o.ShadowRacks = "",
) -> None:
    """Schedule a cluster's pods: all services but the enforcer, in one process."""
    from moorage.cli._hosting import dashboard
    from moorage.cli._hosting import services as hosting

    hosting.run_all(
        hosting.settings(nats or "", api),
        hosting.watcher_settings(watching),
        hosting.config_source(planning),
        data_dir or o.state_directory() / ("shadow" if shadow else "log"),
        telemetry,
        writes_slos=write_node_slo,
        dashboard=dashboard.access(showing),
        shadow=shadow,
        rack_label=rack_label,
    )


@command(commands, SERVICES)
def watcher(nats: o.Nats, api: LeaderFlags, watching: WatcherFlags, telemetry: TelemetryFlags) -> None:
    """Turn Kubernetes objects into facts on the log. One copy is active; more stand by."""
    from moorage.cli._hosting import services as hosting
    from moorage.watcher import service

    serve_with(telemetry, service.run(hosting.settings(nats, api), hosting.watcher_settings(watching)))


@command(commands, SERVICES)
def planner(
    nats: o.Nats, api: LeaderFlags, planning: PlannerFlags, telemetry: TelemetryFlags, pool: o.Pool = None
) -> None:
    """Choose nodes, zones, CPUs and devices. One copy is active for each pool; more stand by."""
    from moorage.cli._hosting import services as hosting
    from moorage.planner import service

    serve_with(telemetry, service.run(hosting.settings(nats, api), hosting.config_source(planning), pool))


@command(commands, SERVICES)
def allocator(nats: o.Nats, api: LeaderFlags, telemetry: TelemetryFlags) -> None:
    """Allocate, reserve and release ResourceClaims. One copy is active; more stand by."""
    from moorage.allocator import service
    from moorage.cli._hosting import services as hosting

    serve_with(telemetry, service.run(hosting.settings(nats, api)))


@command(commands, SERVICES)
def binder(nats: o.Nats, api: ApiFlags, telemetry: TelemetryFlags) -> None:
    """Bind pods and tell their owners. Any number of copies share the work."""
    from moorage.binder import service
    from moorage.cli._hosting import services as hosting

    serve_with(telemetry, service.run(hosting.settings(nats, api)))


@command(commands, SERVICES)
def registrar(nats: o.Nats, api: LeaderFlags, telemetry: TelemetryFlags, write_node_slo: o.WriteNodeSlo = True) -> None:
    """Keep each node's NodeSLO, and tell its enforcer what to enforce. One copy is active; more stand by."""
    from moorage.cli._hosting import services as hosting
    from moorage.registrar import service

    serve_with(telemetry, service.run(hosting.settings(nats, api), writes_slos=write_node_slo))


@command(commands, SERVICES)
def auditor(*, nats: o.FoundNats = None, showing: DashboardFlags, telemetry: TelemetryFlags) -> None:
    """Serve the dashboard and its JSON API. It only reads the log, and any number of copies can run."""
    from moorage.cli._hosting.dashboard import run_auditor

    run_auditor(nats, showing, telemetry)
