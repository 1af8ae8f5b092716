"""The commands that say why a pod is where it is, where new ones would go, and how queues share the cluster."""

from pathlib import Path
from typing import Annotated

import typer

from moorage._compat import keep_old_names
from moorage.cli._flags import options as o
from moorage.cli._flags.plan import PlanFlags
from moorage.cli._flags.simulate import SimulateFlags
from moorage.cli.commands.base import command
from moorage.cli.commands.history import At

keep_old_names(__name__)

commands = typer.Typer()

Pod = Annotated[
    str, typer.Argument(metavar="NAMESPACE/POD", help="A pod, or else a gang. Without a namespace, `default` is meant.")
]
Export = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="An export to read in place of the bus.")]
AsGang = Annotated[bool, o.option("gang", "Take the name for a gang's, even if a pod has it too.")]
Judged = Annotated[str | None, o.option("node", "Show how every rule judged this node.", metavar="NAME")]
Uid = Annotated[
    str | None, o.option("uid", "Of several pods that had the name, the one whose uid starts so.", metavar="UID")
]


@command(commands)
def explain(
    pod: Pod,
    file: Export = None,
    node: Judged = None,
    uid: Uid = None,
    at: At = "now",
    nats: o.FoundNats = None,
    json: o.Json = False,
    gang: AsGang = False,
) -> None:
    """Say what happened to a pod and why, and what would make a Pending one fit. Or show a gang's domains and ranks."""
    from moorage.cli.commands._handlers.explain import run_explain

    run_explain(pod, file, nats, uid=uid or "", node=node or "", at=at, as_json=json, gang=gang)


@command(commands)
def queues(file: Export = None, at: At = "now", nats: o.FoundNats = None, json: o.Json = False) -> None:
    """Show the tree of queues, with what each uses, deserves and borrows, its limits and its waiting jobs."""
    from moorage.cli.commands._handlers.queues import run_queues

    run_queues(file, nats, at=at, as_json=json)


@command(commands)
def plan(flags: PlanFlags) -> None:
    """Say whether manifests would fit, and where. It changes nothing, and exits with 3 if a pod would stay Pending."""
    from moorage.cli.commands._handlers.plan import run_plan

    raise typer.Exit(run_plan(flags))


@command(commands)
def simulate(flags: SimulateFlags) -> None:
    """Run a trace of jobs through the planner in virtual time, and show waits, evictions and use by queue."""
    from moorage.cli.commands._handlers.simulate import run_simulate

    run_simulate(flags)
