"""The commands that run on a node."""

from typing import Annotated

import typer

from moorage.cli._flags import options as o
from moorage.cli._flags.groups import TelemetryFlags
from moorage.cli.commands.base import NODES, command
from moorage.enforcer.settings import NodeSettings
from moorage.model.network import Direction
from moorage.netqos.shaping import Tuning

commands = typer.Typer()

_NODE = NodeSettings()

Stay = Annotated[bool, o.option("stay", "Then keep running and be ready, as a DaemonSet's pod must.")]


@command(commands, NODES)
def enforcer(
    *,
    node: o.NodeName,
    nats: o.Nats,
    interface: o.Interfaces = None,
    replace_qdisc: o.ReplaceQdisc = False,
    ebpf: o.Ebpf = True,
    pinning: o.Pinning = True,
    bind_memory: o.BindMemory = True,
    dry_run: o.DryRun = False,
    telemetry: TelemetryFlags,
    host_root: o.HostRoot = _NODE.host,
    cgroup_root: o.CgroupRoot = None,
    nri_socket: o.NriSocket = None,
    state_dir: o.StateDir = _NODE.state_dir,
    terway_dir: o.TerwayDir = _NODE.terway_dir,
    egress_percent: o.EgressPercent = None,
    ingress_percent: o.IngressPercent = None,
    check_interval: o.CheckInterval = "5s",
) -> None:
    """Report this node's hardware, pin its containers and shape its traffic. It needs no Kubernetes credentials."""
    from moorage.cli._hosting.node import print_plan, run_enforcer

    interfaces = tuple(name for each in interface or () for name in each.split(",") if name)
    given = tuple(way for way, percent in zip(Direction, (egress_percent, ingress_percent), strict=True) if percent)
    percents = egress_percent or _NODE.tuning.egress_percent, ingress_percent or _NODE.tuning.ingress_percent
    tuning = Tuning(interfaces, replace_qdisc, *percents, ebpf, given)
    places = host_root, cgroup_root, nri_socket, state_dir, terway_dir
    settings = NodeSettings(*places, tuning, pinning, bind_memory, o.seconds(check_interval))
    if dry_run:
        print_plan(node, nats, settings)
    else:
        run_enforcer(node, nats, settings, telemetry)


@command(commands, NODES)
def clean_up(
    *,
    host_root: o.HostRoot = _NODE.host,
    cgroup_root: o.CgroupRoot = None,
    nri_socket: o.NriSocket = None,
    state_dir: o.StateDir = _NODE.state_dir,
    terway_dir: o.TerwayDir = _NODE.terway_dir,
    stay: Stay = False,
    telemetry: TelemetryFlags,
) -> None:
    """Remove all that an enforcer has installed on this node, and unpin its containers. Stop the enforcer first."""
    from moorage.cli._hosting import node

    node.clean_up(NodeSettings(host_root, cgroup_root, nri_socket, state_dir, terway_dir))
    if stay:
        node.stay(telemetry)
