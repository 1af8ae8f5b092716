"""The interactive commands: `demo`, `top` and `doctor`."""

import typer

from moorage.cli._flags import options as o
from moorage.cli._flags.groups import DashboardFlags
from moorage.cli.commands.base import command
from moorage.enforcer.settings import NodeSettings

commands = typer.Typer()

_NODE = NodeSettings()


@command(commands)
def demo(*, once: o.Once = False, network: o.ShowNetwork = False, showing: DashboardFlags) -> None:
    """Start a throwaway cluster with simulated nodes, schedule the examples on it, and show the result."""
    if network:
        from moorage.cli.commands._handlers.network_demo import run_network_demo

        run_network_demo()
    else:
        from moorage.cli.commands._handlers.demo import run_demo

        run_demo(showing, once=once)


@command(commands)
def top(nats: o.FoundNats = None, rows: o.TopRows = None, json: o.Json = False) -> None:
    """Show the fullest nodes, the pending pods and the traffic: live on a terminal, and otherwise once."""
    from moorage.cli.commands._handlers.top import run_top

    run_top(nats, rows, as_json=json)


@command(commands)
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
    from moorage.cli.commands._handlers.doctor.command import run_doctor

    raise typer.Exit(run_doctor(part, kubeconfig, nats, NodeSettings(host_root, cgroup_root, nri_socket), as_json=json))
