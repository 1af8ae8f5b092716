"""The commands that read the log: `events` and `replay`."""

from pathlib import Path
from typing import Annotated

import typer

from moorage.cli._flags import options as o
from moorage.cli.commands.base import command

commands = typer.Typer()

_MOMENTS = "A moment is a sequence (1234), a time in UTC (2026-03-01T14:05), how long ago (10m), or `now`."

File = Annotated[Path | None, typer.Argument(metavar="FILE", help="An export to read in place of the bus.")]
Pod = Annotated[str | None, o.option("pod", "Only the events about this pod.", metavar="NAMESPACE/POD")]
OnNode = Annotated[str | None, o.option("node", "Only what concerns this node.", metavar="NAME")]
Kinds = Annotated[
    list[str] | None,
    o.option("kind", "A kind such as PodPlaced, or a family such as decision; may be repeated.", metavar="KIND"),
]
Since = Annotated[str | None, o.option("since", f"Begin then. {_MOMENTS}", metavar="MOMENT")]
Until = Annotated[str | None, o.option("until", "End then.", metavar="MOMENT")]
Follow = Annotated[bool, typer.Option("--follow", "-f", envvar="MOORAGE_FOLLOW", help="Keep printing what comes.")]
Export = Annotated[Path | None, o.option("export", "Write a file for `events` and `replay` to read.", metavar="FILE")]
JsonLines = Annotated[bool, o.option("json", "Print JSON Lines.")]

Verify = Annotated[bool, o.option("verify", "Derive every decision again. Exits with 1 at the first difference.")]
At = Annotated[str, o.option("at", f"Read the log up to then. {_MOMENTS}", metavar="MOMENT")]
OtherConfig = Annotated[
    Path | None, o.option("config", "Show the decisions that this configuration would have changed.", metavar="FILE")
]
ComparedSince = Annotated[str | None, o.option("since", "With --config, compare only from then.", metavar="MOMENT")]
OfNode = Annotated[str | None, o.option("node", "Show what this node should have had in force.", metavar="NAME")]


@command(commands)
def events(
    file: File = None,
    pod: Pod = None,
    node: OnNode = None,
    kind: Kinds = None,
    since: Since = None,
    until: Until = None,
    follow: Follow = False,
    export: Export = None,
    nats: o.FoundNats = None,
    json: JsonLines = False,
    namespace: o.InNamespace = "default",
) -> None:
    """Search, follow or export the log."""
    from moorage.cli.commands._handlers.events import parse_search, run_events

    search = parse_search(f"{namespace}/{pod}" if pod and "/" not in pod else pod, node, kind or (), since, until)
    run_events(file, nats, search, follow=follow, export=export, as_json=json)


@command(commands)
def replay(
    file: File = None,
    verify: Verify = False,
    at: At = "now",
    config: OtherConfig = None,
    since: ComparedSince = None,
    node: OfNode = None,
    write_node_slo: o.WriteNodeSlo = True,
    nats: o.FoundNats = None,
    json: o.Json = False,
) -> None:
    """Show the cluster at a past moment, prove its decisions, or try another configuration. It changes nothing."""
    from moorage.cli.commands._handlers.replay import Questions, run_replay

    questions = Questions(at, verify, config, since, node, write_node_slo)
    raise typer.Exit(run_replay(file, nats, questions, as_json=json))
