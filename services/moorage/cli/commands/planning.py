"""The commands that say why a pod is where it is, and where new ones would go."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli import options as o
from moorage.cli.commands.base import command
from moorage.cli.commands.history import At

commands = typer.Typer()

Pod = Annotated[str, typer.Argument(metavar="NAMESPACE/POD", help="Without a namespace, `default` is meant.")]
Export = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="An export to read in place of the bus.")]
Judged = Annotated[str | None, o._option("node", "Show how every rule judged this node.", metavar="NAME")]
Uid = Annotated[
    str | None, o._option("uid", "Of several pods that had the name, the one whose uid starts so.", metavar="UID")
]

Filenames = Annotated[
    list[str],
    typer.Option(
        "--filename",
        "-f",
        envvar="MOORAGE_FILENAME",
        metavar="PATH",
        help="A YAML or JSON file, a folder, or - for standard input; may be repeated.",
    ),
]
Recursive = Annotated[bool, typer.Option("--recursive", "-R", envvar="MOORAGE_RECURSIVE", help="Read subfolders too.")]
Namespace = Annotated[
    str,
    typer.Option(
        "--namespace", "-n", envvar="MOORAGE_NAMESPACE", callback=o._object_name, help="For objects that name none."
    ),
]
Dumps = Annotated[
    list[str] | None,
    o._option("cluster", "Plan offline, on the output of `kubectl get -o yaml`; may be repeated.", metavar="PATH"),
]
OtherConfig = Annotated[
    Path | None, o._option("config", "Default: the running planner's settings, or offline none.", metavar="FILE")
]
PolicyReader = Annotated[
    str | None,
    o._option(
        "kubeconfig",
        "Read what the log lacks: PriorityClasses, claim templates, LimitRanges and the like.",
        metavar="FILE",
    ),
]
AnyScheduler = Annotated[bool, o._option("any-scheduler", "Plan every pod, whichever scheduler it names.")]


@dataclass(frozen=True)
class PlanFlags:
    filename: Filenames
    recursive: Recursive = False
    namespace: Namespace = "default"
    cluster: Dumps = None
    config: OtherConfig = None
    any_scheduler: AnyScheduler = False
    kubeconfig: PolicyReader = None
    nats: o.FoundNats = None
    json: o.Json = False


@command(commands)
def explain(
    pod: Pod,
    file: Export = None,
    node: Judged = None,
    uid: Uid = None,
    at: At = "now",
    nats: o.FoundNats = None,
    json: o.Json = False,
) -> None:
    """Say what happened to a pod and why, and what would make a Pending one fit."""
    from moorage.cli.explain.command import run_explain

    run_explain(pod, file, nats, uid=uid or "", node=node or "", at=at, as_json=json)


@command(commands)
def plan(flags: PlanFlags) -> None:
    """Say whether manifests would fit, and where. It changes nothing, and exits with 3 if a pod would stay Pending."""
    from moorage.cli.plan.command import run_plan

    raise typer.Exit(run_plan(flags))
