"""The flags of `moorage simulate`."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli._flags import options as o

_TABLE = "For a CSV of jobs"
_OUTPUT = "Output"
_NETWORK = "Network"


class TopologyName(StrEnum):
    NONE = "none"
    PREFERRED = "preferred"
    REQUIRED = "required"


class SharingName(StrEnum):
    PARTITIONS = "partitions"
    POOL = "pool"
    NEVER = "never"
    DESERVED = "deserved"
    FAIR = "fair"


TraceFile = Annotated[
    Path | None, typer.Argument(metavar="[TRACE]", help="A CSV of jobs, or an export. Default: the log on the bus.")
]
Manifests = Annotated[
    list[str] | None,
    typer.Option(
        "--filename",
        "-f",
        envvar="MOORAGE_FILENAME",
        metavar="PATH",
        help="Queues and Nodes to try, as a file, a folder, or - for standard input; may be repeated.",
    ),
]
Sharings = Annotated[
    list[SharingName] | None,
    o.option("sharing", "Fixed partitions, one pool without queues, or a kind of reclaim. Repeat it to compare."),
]
OtherConfig = Annotated[
    Path | None,
    o.option("config", "Default: the log's settings; for a CSV, the defaults with packing.", metavar="FILE"),
]
Resource = Annotated[
    str | None, o.option("resource", "What the figures count. Default: nvidia.com/gpu, or else cpu.", metavar="NAME")
]
Checkpoints = Annotated[str, o.duration_option("job-checkpoint", "How often a job saves the work that it has done.")]
EveryRetry = Annotated[bool, o.option("every-retry", "Run also the retries that refresh Pending reasons. Slower.")]
Tenants = Annotated[
    Path | None, o.option("tenants", "A CSV of queues: tenant, deserved_gpus.", metavar="FILE", rich_help_panel=_TABLE)
]
Nodes = Annotated[
    int | None,
    o.option("nodes", "Default: as many as the queues deserve.", min=1, max=20_000, rich_help_panel=_TABLE),
]
GpusPerNode = Annotated[
    int, o.option("gpus-per-node", "A larger job is a gang.", min=1, max=1024, rich_help_panel=_TABLE)
]
RackSize = Annotated[
    int | None,
    o.option("rack-size", "Put each so many nodes, by name, in a rack.", min=1, rich_help_panel=_NETWORK),
]
RackLabel = Annotated[
    str | None, o.option("rack-label", "The node label that names the racks.", metavar="KEY", rich_help_panel=_NETWORK)
]
Topology = Annotated[
    TopologyName, o.option("topology", "Give every gang this rule for one rack.", rich_help_panel=_NETWORK)
]
Movable = Annotated[bool, o.option("movable", "Let every job of one pod be moved.", rich_help_panel=_NETWORK)]
Grace = Annotated[
    int, o.option("grace-seconds", "How long a victim takes to go.", min=0, max=86_400, rich_help_panel=_TABLE)
]
Chart = Annotated[
    Path | None, o.option("chart", "Draw each queue's use over time, as SVG.", metavar="FILE", rich_help_panel=_OUTPUT)
]
JobsCsv = Annotated[
    Path | None, o.option("jobs-csv", "Write one row for each job.", metavar="FILE", rich_help_panel=_OUTPUT)
]


@dataclass(frozen=True)
class SimulateFlags:
    trace: TraceFile = None
    filename: Manifests = None
    sharing: Sharings = None
    config: OtherConfig = None
    resource: Resource = None
    job_checkpoint: Checkpoints = "30m"
    every_retry: EveryRetry = False
    tenants: Tenants = None
    nodes: Nodes = None
    gpus_per_node: GpusPerNode = 8
    grace_seconds: Grace = 30
    chart: Chart = None
    jobs_csv: JobsCsv = None
    nats: o.FoundNats = None
    json: o.Json = False
    rack_size: RackSize = None
    rack_label: RackLabel = None
    topology: Topology = TopologyName.NONE
    movable: Movable = False
