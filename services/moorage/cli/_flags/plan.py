"""The flags of `moorage plan`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli._flags import options as o

Filenames = Annotated[
    list[str] | None,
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
        "--namespace", "-n", envvar="MOORAGE_NAMESPACE", callback=o.object_name, help="For objects that name none."
    ),
]
Dumps = Annotated[
    list[str] | None,
    o.option("cluster", "Plan offline, on the output of `kubectl get -o yaml`; may be repeated.", metavar="PATH"),
]
OtherConfig = Annotated[
    Path | None, o.option("config", "Default: the running planner's settings, or offline none.", metavar="FILE")
]
PolicyReader = Annotated[
    str | None,
    o.option(
        "kubeconfig",
        "Read what the log lacks: PriorityClasses, claim templates, LimitRanges and the like.",
        metavar="FILE",
    ),
]
AnyScheduler = Annotated[bool, o.option("any-scheduler", "Plan every pod, whichever scheduler it names.")]
Skip = Annotated[
    list[str] | None, o.option("skip", "An unknown kind that makes no pods; may be repeated.", metavar="KIND")
]
Drain = Annotated[
    list[str] | None, o.option("drain", "Cordon a node and evict its pods; may be repeated.", metavar="NODE")
]
AddNodes = Annotated[int, o.option("add-nodes", "Add so many nodes.", min=0, max=5000, metavar="N", show_default=False)]
Like = Annotated[str | None, o.option("like", "The node that the added ones are like.", metavar="NODE")]
HowMany = Annotated[bool, o.option("how-many", "Count how many times the manifests would fit.")]


@dataclass(frozen=True)
class PlanFlags:
    filename: Filenames = None
    recursive: Recursive = False
    namespace: Namespace = "default"
    cluster: Dumps = None
    config: OtherConfig = None
    any_scheduler: AnyScheduler = False
    kubeconfig: PolicyReader = None
    nats: o.FoundNats = None
    json: o.Json = False
    skip: Skip = None
    drain: Drain = None
    add_nodes: AddNodes = 0
    like: Like = None
    how_many: HowMany = False
