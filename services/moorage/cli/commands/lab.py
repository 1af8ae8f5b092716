"""The command that runs the demo's cluster by itself."""

import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli._flags import options as o
from moorage.cli._flags.groups import TelemetryFlags
from moorage.cli.commands.base import command

commands = typer.Typer()


def _listen(text: str | None) -> str | None:
    try:
        return text if text is None or IPv4Address(o.address(text)[0]) else None
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not an IPv4 address with a port, such as 0.0.0.0:6443") from None


def _shares(texts: list[str] | None) -> list[str] | None:
    for text in texts or ():
        if not re.fullmatch(r"[^=]+=https://[^\s/]+/?", text):
            raise typer.BadParameter(f"{text!r} does not look like FILE=https://HOST:PORT")
    return texts


def _node(text: str | None) -> str | None:
    return text if text is None else o.object_name(text)


Listen = Annotated[
    str | None,
    o.option("listen", "The API server's. Default: a free port on loopback.", metavar="IP:PORT", callback=_listen),
]
Share = Annotated[
    list[str] | None,
    o.option("share", "Write a kubeconfig with this URL; may be repeated.", metavar="FILE=URL", callback=_shares),
]
RealNode = Annotated[
    str | None, o.option("real-node", "Add a tainted node for an enforcer to serve.", metavar="NAME", callback=_node)
]
Examples = Annotated[bool, o.option("examples", "Apply the examples, each when the last has its answer.")]
DataDir = Annotated[Path | None, o.option("data-dir", "Keep the cluster there. Default: throw it away at the end.")]
Programs = Annotated[
    Path | None, o.option("programs", "A folder with etcd and Kubernetes. Default: fetch them.", metavar="FOLDER")
]


@command(commands)
def lab(
    *,
    examples: Examples = False,
    data_dir: DataDir = None,
    listen: Listen = None,
    share: Share = None,
    real_node: RealNode = None,
    programs: Programs = None,
    telemetry: TelemetryFlags,
) -> None:
    """Run the demo's cluster with its simulated nodes, and no scheduler."""
    from moorage.cli._hosting.lab import LabSettings, run_lab

    kubeconfigs = {Path(file): url for file, _, url in (each.partition("=") for each in share or ())}
    settings = LabSettings(o.address(listen) if listen else None, kubeconfigs, real_node, examples)
    run_lab(settings, data_dir, programs, telemetry)
