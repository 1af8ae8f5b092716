"""The flags that commands share, and the checks on their values. Each flag is also a `MOORAGE_*` variable."""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from moorage.model.config import ZONE_ATTRIBUTES
from moorage.model.durations import parse_seconds
from moorage.model.quantities import parse_amount
from moorage.model.values import InvalidValueError


class NodeStrategy(StrEnum):
    LEAST_ALLOCATED = "LeastAllocated"
    MOST_ALLOCATED = "MostAllocated"
    LEAST_FRAGMENTED = "LeastFragmented"


class Checked(StrEnum):
    NODE = "node"
    CLUSTER = "cluster"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def option(flag: str, text: str, **more: Any) -> Any:
    """Declares the flag `--FLAG`, with its help text and its environment variable."""
    return typer.Option(f"--{flag}", envvar=f"MOORAGE_{flag.upper().replace('-', '_')}", help=text, **more)


def seconds(text: str) -> float:
    try:
        return parse_seconds(text)
    except InvalidValueError as error:
        raise typer.BadParameter(str(error)) from None


def size(text: str) -> int:
    try:
        return parse_amount("the size", text)
    except InvalidValueError:
        raise typer.BadParameter(f"{text!r} is not a size such as 500Mi or 4Gi") from None


def _duration(text: str | None) -> str | None:
    if text is not None:
        seconds(text)
    return text


def _size(text: str) -> str:
    size(text)
    return text


def _nats_url(text: str | None) -> str | None:
    for server in text.partition("?")[0].split(",") if text is not None else ():
        try:
            url = urlsplit(server)
            sound = url.scheme in ("nats", "tls") and url.hostname and url.port != 0
        except ValueError:
            sound = False
        if not sound:
            raise typer.BadParameter("it must look like nats://HOST:PORT, with commas between several servers")
    return text


def address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", text)
    if match is None or not 0 < int(match[2]) < 2**16:
        raise typer.BadParameter(f"{text!r} is not an address such as 127.0.0.1:9464")
    return match[1], int(match[2])


def _address(text: str | None) -> str | None:
    return text if text is None or address(text) else None


def object_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", text):
        raise typer.BadParameter(f"{text!r} is not a name that Kubernetes allows")
    return text


def _kubeconfig(text: str | None) -> str | None:
    return text or os.environ.get("KUBECONFIG") or None


def state_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "moorage"


def duration_option(flag: str, text: str, panel: str = "Tuning") -> Any:
    return option(flag, text, metavar="DURATION", callback=_duration, rich_help_panel=panel)


Kubeconfig = Annotated[
    str | None,
    option(
        "kubeconfig",
        "Default: $KUBECONFIG, the pod's service account, or ~/.kube/config.",
        metavar="FILE",
        callback=_kubeconfig,
    ),
]
Nats = Annotated[str, option("nats", "The NATS server that holds the log.", metavar="URL", callback=_nats_url)]
OwnNats = Annotated[
    str | None,
    option("nats", "Default: start a nats-server on loopback.", metavar="URL", callback=_nats_url),
]
FoundNats = Annotated[
    str | None,
    option(
        "nats",
        "Default: that of the demo or `moorage run` on this machine.",
        metavar="URL",
        callback=_nats_url,
    ),
]
DataDir = Annotated[
    Path | None,
    option("data-dir", "Where its own nats-server stores the log. Default: ~/.local/state/moorage/log."),
]
Shadow = Annotated[
    bool, option("shadow", "Write nothing to Kubernetes: follow the schedulers that are named, for `moorage shadow`.")
]
ShadowRacks = Annotated[
    str, option("rack-label", "With --shadow, the node label that names racks.", metavar="KEY", show_default=False)
]
InNamespace = Annotated[
    str,
    typer.Option(
        "--namespace", "-n", envvar="MOORAGE_NAMESPACE", help="For a name that has none.", callback=object_name
    ),
]
Json = Annotated[bool, option("json", "Print JSON.")]
ShowNetwork = Annotated[
    bool, option("network", "Show network QoS instead, on real traffic. Needs root or user namespaces.")
]
Once = Annotated[bool, option("once", "Exit after showing the result.")]
Config = Annotated[
    Path | None,
    option("config", "A YAML or JSON file, read again when it changes. Flags win over it.", metavar="FILE"),
]
Pool = Annotated[
    str | None, option("pool", "Plan only for this pool of the configuration, or `default`. Without it, for all.")
]
SchedulerName = Annotated[
    str | None, option("scheduler-name", "Place the pods whose spec.schedulerName is this. Default: moorage.")
]
Strategy = Annotated[
    NodeStrategy | None,
    option("node-strategy", "Spread (the default) or pack the pods that have no NUMA policy or pinned CPUs."),
]
_DEVICES = "Devices and gangs"
Dra = Annotated[
    bool,
    typer.Option(
        "--dra/--no-dra",
        envvar="MOORAGE_DRA",
        help="Without it, pods with claims stay Pending.",
        rich_help_panel=_DEVICES,
    ),
]
ZoneAttributes = Annotated[
    str | None,
    option(
        "zone-attributes",
        f"The first of these that a device has gives its NUMA zone. Default: {', '.join(ZONE_ATTRIBUTES)}.",
        metavar="NAME,...",
        rich_help_panel=_DEVICES,
    ),
]
AttachTimeout = Annotated[
    str | None,
    duration_option(
        "attach-timeout", "How long a placed pod waits for its devices' binding conditions. Default: 10m.", _DEVICES
    ),
]
GangTimeout = Annotated[
    str | None,
    duration_option(
        "gang-timeout", "How long a gang may stay partly bound, unless it says otherwise. Default: 10m.", _DEVICES
    ),
]
VolcanoQueues = Annotated[
    str | None,
    option(
        "volcano-queues",
        "Serve these queues, without their limits, and admit only their podless PodGroups.",
        metavar="NAME,...",
        rich_help_panel=_DEVICES,
    ),
]
_NETWORK = "Network QoS"
ConfigNamespace = Annotated[
    str, option("config-namespace", "Where the ConfigMap is.", callback=object_name, rich_help_panel=_NETWORK)
]
SloConfigName = Annotated[
    str, option("slo-config-name", "The ConfigMap's name.", callback=object_name, rich_help_panel=_NETWORK)
]
WriteNodeSlo = Annotated[
    bool,
    typer.Option(
        "--write-node-slo/--no-write-node-slo",
        envvar="MOORAGE_WRITE_NODE_SLO",
        help="Turn it off where Koordinator's controller keeps the NodeSLOs.",
        rich_help_panel=_NETWORK,
    ),
]
_DASHBOARD = "The dashboard"
Dashboard = Annotated[
    str | None,
    option(
        "dashboard",
        "Where to serve it, or `off`. Default: 127.0.0.1:8470, or any free port if that is taken.",
        metavar="HOST:PORT",
        rich_help_panel=_DASHBOARD,
    ),
]
DashboardToken = Annotated[
    str | None,
    option(
        "dashboard-token",
        "What its users must know; needed anywhere but on loopback. Prefer the variable, which `ps` does not show.",
        metavar="TOKEN",
        rich_help_panel=_DASHBOARD,
    ),
]
TopRows = Annotated[
    int | None, option("rows", "How many nodes and pending pods to list. Default: what fits the screen, or 20.", min=1)
]
NodeName = Annotated[str, option("node", "This node's name in Kubernetes.", metavar="NAME", callback=object_name)]
Interfaces = Annotated[
    list[str] | None,
    option("interface", "An uplink, or a pattern such as 'eth*'; may be repeated. Default: find them.", metavar="NAME"),
]
ReplaceQdisc = Annotated[bool, option("replace-qdisc", "Shape by tc, in place of mq or of someone else's root qdisc.")]
Ebpf = Annotated[
    bool, typer.Option("--ebpf/--no-ebpf", envvar="MOORAGE_EBPF", help="Without it, the tc back end shapes traffic.")
]
DryRun = Annotated[bool, option("dry-run", "Print the plan and exit.")]
_TELEMETRY = "Telemetry (traces are set up by the OTEL_* variables)"
Metrics = Annotated[
    str | None,
    option(
        "metrics",
        "Serve /metrics, /livez and /readyz there.",
        metavar="HOST:PORT",
        callback=_address,
        rich_help_panel=_TELEMETRY,
    ),
]
LogAs = Annotated[LogFormat, option("log-format", "With json, a line is an object.", rich_help_panel=_TELEMETRY)]
LogFrom = Annotated[
    LogLevel, option("log-level", "The least that is logged.", case_sensitive=False, rich_help_panel=_TELEMETRY)
]
TerwayDir = Annotated[Path, option("terway-dir", "The folder that terway-qos reads.")]
_PLACES = "Where things are"
HostRoot = Annotated[
    Path, option("host-root", "Where the node's /sys, /proc, /run and /var/lib are seen.", rich_help_panel=_PLACES)
]
CgroupRoot = Annotated[
    Path | None, option("cgroup-root", "Default: sys/fs/cgroup under the host's root.", rich_help_panel=_PLACES)
]
NriSocket = Annotated[
    Path | None, option("nri-socket", "Default: run/nri/nri.sock under the host's root.", rich_help_panel=_PLACES)
]
StateDir = Annotated[
    Path, option("state-dir", "Where it notes the cpusets that it has changed.", rich_help_panel=_PLACES)
]
Pinning = Annotated[
    bool, typer.Option("--pinning/--no-pinning", envvar="MOORAGE_PINNING", help="Without it, no cpuset is touched.")
]
BindMemory = Annotated[
    bool,
    typer.Option(
        "--bind-memory/--no-bind-memory",
        envvar="MOORAGE_BIND_MEMORY",
        help="Keep the memory of a pod under a NUMA policy in its zones.",
    ),
]
Part = Annotated[
    Checked | None,
    typer.Argument(metavar="[node|cluster]", help="Default: the cluster, and this machine too if it runs kubelet."),
]
EgressPercent = Annotated[
    int | None,
    option(
        "egress-percent",
        "How much of the bandwidth egress may use. Default: 97, or 95 by tc.",
        min=50,
        max=100,
        rich_help_panel="Tuning",
    ),
]
IngressPercent = Annotated[
    int | None,
    option(
        "ingress-percent",
        "How much of the bandwidth ingress may use. Default: 91, or 85 by tc.",
        min=50,
        max=100,
        rich_help_panel="Tuning",
    ),
]
CheckInterval = Annotated[str, duration_option("check-interval", "How often to read the counters and repair drift.")]
LeaseNamespace = Annotated[
    str, option("lease-namespace", "Where the leaders' Leases are kept.", rich_help_panel="Tuning")
]
LeaseDuration = Annotated[str, duration_option("lease-duration", "How long a standby waits for a silent leader.")]
ApiTimeout = Annotated[str, duration_option("api-timeout", "How long to wait for one answer of the API server.")]
ReissueAfter = Annotated[
    str | None,
    duration_option("reissue-after", "Send a decision again if it makes no progress for this long. Default: 15s."),
]
WatchTimeout = Annotated[
    str, duration_option("watch-timeout", "Renew each watch this often, which exposes a dead connection.")
]
CheckpointInterval = Annotated[
    str, duration_option("checkpoint-interval", "How often to see whether to checkpoint and trim.")
]
LogReplicas = Annotated[
    int, option("log-replicas", "On how many NATS servers to keep the log.", min=1, max=5, rich_help_panel="Tuning")
]
RetentionAge = Annotated[str, duration_option("retention", "Trim history older than this.")]
RetentionSize = Annotated[
    str,
    option(
        "retention-size",
        "Trim history when the log is larger.",
        metavar="SIZE",
        callback=_size,
        rich_help_panel="Tuning",
    ),
]
