"""The commands that say why a pod is where it is, where new ones would go, and how queues share the cluster."""

from pathlib import Path
from typing import Annotated

import typer

from moorage._compat import keep_old_names
from moorage.cli._flags import options as o
from moorage.cli._flags.plan import PlanFlags
from moorage.cli._flags.simulate import SimulateFlags
from moorage.cli.commands.base import command
from moorage.cli.commands.history import At, Since, Until

keep_old_names(__name__)

commands = typer.Typer()

Pod = Annotated[str, typer.Argument(metavar="NAMESPACE/POD", help="A pod, or else a gang, a job or a queue.")]
Export = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="An export to read in place of the bus.")]
AsGang = Annotated[bool, o.option("gang", "Take the name for a gang's, even if a pod has it too.")]
AsJob = Annotated[bool, o.option("job", "Take the name for a job's.")]
AsQueue = Annotated[bool, o.option("queue", "Take the name for a queue's.")]
ForecastSeconds = Annotated[
    float, o.option("forecast-seconds", "The longest that the forecast may run.", metavar="N", min=0)
]
By = Annotated[str, o.option("by", "queue, namespace, or label:KEY.", metavar="WHAT")]
Csv = Annotated[bool, o.option("csv", "Print CSV.")]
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
    job: AsJob = False,
    queue: AsQueue = False,
    namespace: o.InNamespace = "default",
    forecast_seconds: ForecastSeconds = 5,
) -> None:
    """Say what happened to a pod and why, when a waiting one will start, and what would make it fit."""
    from moorage.cli.commands._handlers.explain import run_explain

    kinds = [kind for kind, is_given in (("gang", gang), ("job", job), ("queue", queue)) if is_given]
    if len(kinds) > 1:
        raise typer.BadParameter("give only one of --gang, --job and --queue")
    run_explain(
        pod,
        file,
        nats,
        uid=uid or "",
        node=node or "",
        at=at,
        as_json=json,
        kind="".join(kinds),
        default_namespace=namespace,
        forecast_seconds=forecast_seconds,
    )


@command(commands)
def usage(
    file: Export = None,
    by: By = "queue",
    since: Since = None,
    until: Until = None,
    nats: o.FoundNats = None,
    json: o.Json = False,
    csv: Csv = False,
) -> None:
    """Add up GPU hours, CPU hours, waits and evictions over a period, and show GPUs that were held but idle."""
    from moorage.cli.commands._handlers.usage import run_usage

    run_usage(file, nats, by, since, until, as_json=json, as_csv=csv)


@command(commands)
def queues(file: Export = None, at: At = "now", nats: o.FoundNats = None, json: o.Json = False) -> None:
    """Show the tree of queues, with what each uses, deserves and borrows, its limits and its waiting jobs."""
    from moorage.cli.commands._handlers.queues import run_queues

    run_queues(file, nats, at=at, as_json=json)


@command(commands)
def plan(flags: PlanFlags) -> None:
    """Say what manifests, a drain or more nodes would do. It changes nothing, and exits with 3 if a pod would wait."""
    from moorage.cli.commands._handlers.plan import run_plan

    raise typer.Exit(run_plan(flags))


@command(commands)
def simulate(flags: SimulateFlags) -> None:
    """Run a trace of jobs through the planner in virtual time, and show waits, evictions and use by queue."""
    from moorage.cli.commands._handlers.simulate import run_simulate

    run_simulate(flags)
